"""Trying the key on the input's newest records, before anything is dropped by it."""

import math
import time
from collections.abc import Collection, Iterator

from firstseen.errors import Unavailable
from firstseen.identity import Identity
from firstseen.identity.differences import differing_fields, ways_on
from firstseen.model.records import Identities, Records
from firstseen.rules.window import within_window
from firstseen.settings import Settings
from firstseen.stream.journal.reading import Ranges, by_partition
from firstseen.stream.ports import Cluster, Partition

RECORDS_MIN = 200
_CONFLICTS_MIN = 5  # fewer may be a producer's slips, and say nothing of its retries
_PARTITIONS = 10
_PATIENCE_S = 3  # for each partition, where an open transaction or huge records may be in the way
_EXAMPLES = 20
_REMEMBERED_BYTES_MAX = 32 * 2**20


def newest_records(cluster: Cluster, partitions: Collection[Partition], count: int) -> Iterator[Records]:
    """Yield about `count` of the newest records, shared among up to ten of the partitions."""
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    # Sort by partition number before topic, so that the sample reaches as many topics as it can.
    chosen = sorted((each for each in partitions if starts[each] < ends[each]), key=lambda each: each[::-1])
    chosen = chosen[:_PARTITIONS]
    return read_briefly(cluster, {at: (max(starts[at], ends[at] - count // len(chosen)), ends[at]) for at in chosen})


def read_briefly(cluster: Cluster, ranges: Ranges) -> Iterator[Records]:
    """Yield as much of these ranges as arrives within a few seconds, in batches of one partition each."""
    deadline, given_up = math.inf, time.monotonic() + _PATIENCE_S * len(ranges)
    for records in cluster.read_many(ranges):
        if records:
            yield from (part for _, part in by_partition(records))
            deadline = math.inf
        deadline = min(deadline, time.monotonic() + _PATIENCE_S)
        if time.monotonic() > min(deadline, given_up):
            return


def is_alarming(conflicts: int, read: int) -> bool:
    """Whether so many conflicts show that the key names something other than an event."""
    return read >= RECORDS_MIN and conflicts * 4 > read


class ConflictSample:
    """Counts the records that would be conflicts, if the sample were the whole input."""

    RECORDS = 20_000  # the events of one order can lie far apart

    def __init__(self, settings: Settings, identity: Identity) -> None:
        self._settings, self._identity = settings, identity
        self._kept: dict[bytes, tuple[int, int, Records | None, int]] = {}
        self._pairs: list[tuple[Records, Records]] = []
        self._bytes_left = _REMEMBERED_BYTES_MAX
        self._read = self._conflicts = self._copies = 0

    def add(self, records: Records, found: Identities) -> None:
        self._read += len(records)
        self._bytes_left -= records.longest * len(records)
        remembered = records if self._bytes_left > 0 or not self._kept else None
        for index, (key, time_ms, fingerprint) in enumerate(zip(found.keys, found.times, found.fingerprints)):
            if key is None:
                continue
            kept = self._kept.get(key)
            if kept is None or not within_window(time_ms, kept[0], self._settings.window):
                self._kept[key] = time_ms, fingerprint, remembered, index
            elif fingerprint == kept[1]:
                self._copies += 1
            else:
                self._conflicts += 1
                if kept[2] and len(self._pairs) < _EXAMPLES:
                    self._pairs.append((kept[2].take([kept[3]]), records.take([index])))

    @property
    def is_alarming(self) -> bool:
        """Whether the key probably names something other than an event, and no setting says that this is meant."""
        return self._are_unexpected and is_alarming(self._conflicts, self._read)

    @property
    def catches_no_copy(self) -> bool:
        """Whether nearly every repeat of a key is a conflict, as when each retry has a new attempt number."""
        return self._are_unexpected and self._conflicts >= max(_CONFLICTS_MIN, 20 * self._copies)

    @property
    def _are_unexpected(self) -> bool:
        return self._settings.can_conflict and not self._settings.expects_conflicts

    def objection(self) -> str:
        documents = [[self._identity.documents(each)[0] for each in pair] for pair in self._pairs]
        fields = differing_fields(self._settings, ((one, other) for one, other in documents))
        return (
            f"{self._conflicts:,} of {self._read:,} sampled records have the key ({self._identity.key_names}) of an "
            "earlier record but other content, and would not be published. If that is meant, say what becomes of "
            f"them with --on-conflict set-aside or --on-conflict drop. {ways_on(self._settings, fields)}"
        )


def objection_to_key(settings: Settings, identity: Identity, cluster: Cluster, inputs: Collection[Partition]) -> str:
    """Say why the newest records show this key to be wrong. An empty string means that they do not."""
    if not settings.can_conflict or settings.expects_conflicts:
        return ""
    sample = ConflictSample(settings, identity)
    for records in newest_records(cluster, inputs, sample.RECORDS):
        try:
            sample.add(records, identity.identify(records))
        except Unavailable:  # the Schema Registry, which the workers wait for. They will set any conflicts aside.
            break
    return sample.objection() if sample.is_alarming else ""
