"""Reading the newest committed records of some topics, in no group."""

import time
from collections.abc import Collection, Iterator
from typing import Any

from confluent_kafka import IsolationLevel, TopicPartition
from confluent_kafka.admin import OffsetSpec

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.model.records import Records
from firstseen.profile.inputs import Advance, Chunk, Scope
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog, input_names
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.kafka.cluster import TIMEOUT_S, KafkaCluster, results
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
        self._ends = self._committed_ends(partitions)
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

    def _committed_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The ends in front of any open transaction, so that reading never waits for one."""
        request = {TopicPartition(*partition): OffsetSpec.latest() for partition in partitions}
        with self._cluster.clients.explaining("find the ends of the input"):
            futures = self._cluster.admin.list_offsets(
                request, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=TIMEOUT_S
            )
            return {(at.topic, at.partition): answer.offset for at, answer in results(futures).items()}

    def _count_from(self, starts: dict[Partition, int]) -> int:
        return sum(max(0, end - starts[partition]) for partition, end in self._ends.items())

    def _newest(self, limit: int, held: int) -> dict[Partition, int]:
        """Cut every partition at one time: cut at different times, copies would be parted from their originals."""
        early, late = 0, time.time_ns() // 1_000_000 + _CLOCK_SLACK_MS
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
        for partition, position in self._starts.items():
            end = self._ends[partition]
            for records in read_remaining(self._cluster, partition, position, end):
                yield records
                advance(records.offsets[-1] + 1 - position)
                position = records.offsets[-1] + 1
            advance(max(end - position, 0))


def _sizes(records: Records) -> list[int]:
    sizes = [len(value or b"") + len(key or b"") for value, key in zip(records.values, records.keys)]
    if not any(records.headers):
        return sizes
    return [
        size + sum(len(name) + len(value or b"") for name, value in headers or ())
        for size, headers in zip(sizes, records.headers)
    ]
