"""Reading the newest committed records of some topics, in no group."""

import time
from collections.abc import Iterator
from typing import Any

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.model.records import Records
from firstseen.profile.inputs import Advance, Chunk, Scope
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog, input_names
from firstseen.stream.journal.reading import first_timestamps, last_timestamps, scan
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.ports import Partition
from firstseen.stream.setup.creation import require_inputs

_CLOCK_SLACK_MS = 86_400_000


class TopicInput:
    """At most `limit` offsets, up to the ends that the topics have now."""

    def __init__(self, settings: Settings, cluster: KafkaCluster, limit: int | None) -> None:
        self.settings, self.identity, self._cluster = settings, Identity(settings), cluster
        cluster.connect()
        names = input_names(settings, cluster)
        topics = cluster.topics(names)
        if not names:
            raise FirstseenError(f"No topic matches {settings.input_regex}. The pattern must match a whole name.")
        require_inputs(settings, cluster, Catalog(topics, {}, {}, complete=False))
        partitions = [(name, number) for name in names for number in range(topics[name].partitions)]
        self.scope = Scope("topics", names, len(partitions))
        self._starts = self._earliest = cluster.starts(partitions)
        self._ends = cluster.stable_ends(partitions)  # so that reading never waits for an open transaction
        self.total: int | None = self._count_from(self._earliest)
        if limit is not None:
            self.narrow(limit)

    def narrow(self, limit: int) -> bool:
        held = self._count_from(self._earliest)
        if held > limit:
            self._starts = self._newest(limit, held)
        self.total = self._count_from(self._starts)
        self.scope.records, self.scope.bytes, self.scope.unread = 0, 0, held - self.total
        return True

    def _count_from(self, starts: dict[Partition, int]) -> int:
        return sum(max(0, end - starts[partition]) for partition, end in self._ends.items())

    def _newest(self, limit: int, held: int) -> dict[Partition, int]:
        """Cut every partition at one time: cut at different times, copies would be parted from their originals."""
        # Each step of the search is a round trip, so it begins with the times that the records really have.
        oldest = first_timestamps(self._cluster, {at: (self._earliest[at], end) for at, end in self._ends.items()})
        early = max(min(oldest.values(), default=0), 0)
        late = min(
            max(last_timestamps(self._cluster, self._ends), default=0) + 1, time.time_ns() // 10**6 + _CLOCK_SLACK_MS
        )
        starts = self._ends
        while late - early > 1 and self._count_from(starts) < 0.95 * limit:
            middle = (early + late) // 2
            found = self._cluster.offsets_at(self._ends, middle)
            if self._count_from(found) > limit:
                early = middle
            else:
                late, starts = middle, found
        if self._count_from(starts) >= limit / 2:
            self.scope.cut, self.scope.since = "time", late
            return starts
        # No time divides these records: they share one, or an old record is dated in the future.
        self.scope.cut, self.scope.since = "share", None
        return {at: end - -(-max(0, end - self._earliest[at]) * limit // held) for at, end in self._ends.items()}

    def chunks(self, advance: Advance) -> Iterator[Chunk]:
        for records in self._read(advance):
            sizes = _sizes(records)
            self.scope.records += len(records)
            self.scope.bytes += sum(sizes)
            yield Chunk(records, self.identity.identify(records), sizes)

    def documents(self, chunk: Chunk) -> list[Any]:
        return self.identity.documents(chunk.records)

    def _read(self, advance: Advance) -> Iterator[Records]:
        positions = dict(self._starts)
        for partition, records in scan(self._cluster, {at: (start, self._ends[at]) for at, start in positions.items()}):
            if records:
                yield records
                advance(records.offsets[-1] + 1 - positions[partition])
                positions[partition] = records.offsets[-1] + 1
        advance(self._count_from(positions))


def _sizes(records: Records) -> list[int]:
    sizes = [len(value or b"") + len(key or b"") for value, key in zip(records.values, records.keys)]
    if not any(records.headers):
        return sizes
    return [
        size + sum(len(name) + len(value or b"") for name, value in headers or ())
        for size, headers in zip(sizes, records.headers)
    ]
