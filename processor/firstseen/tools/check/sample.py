"""The check of the key, on the input's newest records."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from firstseen.identity import ODDITIES, Identity
from firstseen.model.records import Records
from firstseen.ports import Cluster, Partition
from firstseen.settings import FOREVER, Settings
from firstseen.tools.check.findings import Result, worst

_RECORDS = 1000
_PARTITIONS = 10
_PATIENCE_S = 3  # for each partition, where an open transaction or huge records may be in the way


class Sample:
    def __init__(self, settings: Settings, identity: Identity) -> None:
        self._settings, self._identity = settings, identity
        self._fingerprints: dict[bytes, int] = {}
        self._oddities: Counter[str] = Counter()
        self._read = self._conflicts = self._in_window = 0
        self._keyless: list[str] = []

    def window_estimate(self) -> tuple[int, int]:
        """About how many claims the last window would have made, and their keys' total size."""
        if not self._fingerprints:
            return 0, 0
        claims = len(self._fingerprints)
        if self._settings.mode == "first":  # entities do not multiply with their records
            claims = claims * self._in_window // self._read
        return claims, claims * sum(map(len, self._fingerprints)) // len(self._fingerprints)

    def judge(self, cluster: Cluster, partitions: Sequence[Partition]) -> Result:
        settings, key = self._settings, self._identity.key_names
        starts, ends = cluster.starts(partitions), cluster.ends(partitions)
        since = starts
        if settings.window != FOREVER:
            since = cluster.offsets_at(partitions, max(int(time.time() * 1000) - settings.window, 0))
        self._in_window = sum(max(ends[partition] - since[partition], 0) for partition in partitions)
        # By number first, so that the sample reaches as many topics as it can.
        chosen = sorted((each for each in partitions if starts[each] < ends[each]), key=lambda each: each[1])
        chosen = chosen[:_PARTITIONS]
        for records in chain.from_iterable(
            _read(cluster, each, max(starts[each], ends[each] - _RECORDS // len(chosen)), ends[each]) for each in chosen
        ):
            self._add(records)
        if not self._read:
            return "warning", f"The input has no records to try {key} on. Check again once it has."

        failures: list[str] = []
        warnings: list[str] = []
        of_all = f"of {self._read:,} sampled records"
        if keyless := len(self._keyless):
            fate = {"pass": "pass unchecked", "dead-letter": "become dead letters", "stop": "stop the worker"}
            unparsable = self._oddities["unparsable"]
            cause = f"{unparsable:,} are not {settings.format}: check --format." if unparsable else "Check --key."
            (failures if keyless * 2 > self._read or settings.on_missing_key == "stop" else warnings).append(
                f"{keyless:,} {of_all} have no usable {key}, such as {self._keyless[0]}, and would "
                f"{fate[settings.on_missing_key]}. {cause} `firstseen profile` with no key suggests some."
            )
        if count := self._oddities["time_fallback"]:
            (failures if count * 2 > self._read else warnings).append(
                f"{count:,} {of_all}: {ODDITIES['time_fallback']} Check --time."
            )
        if count := self._oddities["nothing_to_compare"]:
            warnings.append(f"{count:,} {of_all}: {ODDITIES['nothing_to_compare']} Check --compare.")
        if self._conflicts * 2 > self._read:
            warnings.append(
                f"{self._conflicts:,} {of_all} share their {key} with one whose payload differs, and within a window "
                "would count as its duplicates. If they are distinct events, add a --key part."
            )
        return worst(
            failures,
            warnings,
            f"All {self._read:,} sampled records have {key}, with {len(self._fingerprints):,} distinct values.",
        )

    def _add(self, records: Records) -> None:
        found = self._identity.identify(records)
        self._oddities += found.oddities
        for index, (key, fingerprint) in enumerate(zip(found.keys, found.fingerprints)):
            if records.values[index] is None:
                continue  # a tombstone passes whatever its key
            self._read += 1
            if key is None:
                self._keyless.append(records.place(index))
            else:
                self._conflicts += self._fingerprints.setdefault(key, fingerprint) != fingerprint


def _read(cluster: Cluster, partition: Partition, start: int, end: int) -> Iterator[Records]:
    deadline = time.monotonic() + 4 * _PATIENCE_S  # the first read also connects
    for records in cluster.read(partition, start, end):
        yield records
        if records:
            deadline = min(deadline, time.monotonic() + _PATIENCE_S)
        if time.monotonic() > deadline:
            return
