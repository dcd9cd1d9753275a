"""The check of the key, on the input's newest records."""

import time
from collections import Counter
from collections.abc import Sequence

from firstseen.identity import ODDITIES, Identity
from firstseen.model.records import Records
from firstseen.settings import FOREVER, Settings
from firstseen.stream.admin.check.findings import Result, worst
from firstseen.stream.ports import Cluster, Partition
from firstseen.stream.setup.clocks import Clocks
from firstseen.stream.setup.sampling import ConflictSample, newest_records


class Sample:
    def __init__(self, settings: Settings, identity: Identity) -> None:
        self._settings, self._identity = settings, identity
        self._keys: set[bytes] = set()
        self._conflicts = ConflictSample(settings, identity)
        self._clocks = Clocks(settings)
        self._oddities: Counter[str] = Counter()
        self._read = self._in_window = 0
        self._keyless: list[str] = []
        self._why_no_key = ""
        self._warnings: dict[str, str] = {}

    def window_estimate(self) -> tuple[int, int]:
        """About how many claims the last window would have made, and their keys' total size."""
        if not self._keys:
            return 0, 0
        claims = len(self._keys)
        if self._settings.mode.claims_keys:  # entities do not multiply with their records
            claims = claims * self._in_window // self._read
        return claims, claims * sum(map(len, self._keys)) // len(self._keys)

    def judge(self, cluster: Cluster, partitions: Sequence[Partition]) -> Result:
        settings, key = self._settings, self._identity.key_names
        starts, ends = cluster.starts(partitions), cluster.ends(partitions)
        since = starts
        if settings.window != FOREVER:
            since = cluster.offsets_at(partitions, max(int(time.time() * 1000) - settings.window, 0))
        self._in_window = sum(max(ends[partition] - since[partition], 0) for partition in partitions)
        for records in newest_records(cluster, partitions, ConflictSample.RECORDS):
            self._add(records)
        if not self._read and "--only" in self._warnings:
            return "warning", self._warnings["--only"]
        if not self._read:
            return "warning", f"The input has no records to try {key} on. Check again once it has."

        failures: list[str] = []
        warnings = [*self._warnings.values(), *self._clocks.warnings()]
        of_all = f"of {self._read:,} sampled records"
        if keyless := len(self._keyless):
            outcome = {"pass": "pass unchecked", "dead-letter": "become dead letters", "stop": "stop the worker"}
            (failures if keyless * 2 > self._read or settings.on_missing_key == "stop" else warnings).append(
                f"{keyless:,} {of_all} have no usable {key}, such as {self._keyless[0]}, and would "
                f"{outcome[settings.on_missing_key]}. {self._why_no_key}. "
                "`firstseen profile` with no key suggests some."
            )
        if count := self._oddities["time_fallback"]:
            (failures if count * 2 > self._read else warnings).append(
                f"{count:,} {of_all}: {ODDITIES['time_fallback']} Check --time."
            )
        if count := self._oddities["nothing_to_compare"]:
            warnings.append(f"{count:,} {of_all}: {ODDITIES['nothing_to_compare']} Check --compare.")
        if self._conflicts.catches_no_copy:
            failures.append(f"Hardly a record that repeats a key is an exact copy. {self._conflicts.objection()}")
        elif self._conflicts.is_alarming:
            warnings.append(self._conflicts.objection())
        return worst(
            failures,
            warnings,
            f"All {self._read:,} sampled records have {key}, with {len(self._keys):,} distinct values.",
        )

    def _add(self, records: Records) -> None:
        found = self._identity.identify(records)
        self._oddities += found.oddities
        if found.keys:
            self._warnings = found.warnings  # A later batch may have the field that an earlier one lacked.
        self._conflicts.add(records, found)
        self._clocks.add_timestamps(records)
        self._clocks.add_keys(records, self._identity.documents(records), found.fingerprints)
        for index, key in enumerate(found.keys):
            if records.values[index] is None or index in found.excluded:
                continue  # these pass whatever their keys
            self._read += 1
            if key is None:
                self._why_no_key = self._why_no_key or self._identity.why_no_key(records, index)
                self._keyless.append(records.place(index))
            else:
                self._keys.add(key)
