"""Reading given ranges of offsets, with readers that are kept for the next read."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.reader import KafkaReader
from firstseen.stream.ports import Partition
from firstseen.stream.signals import Redo

_OPEN_TRANSACTION_PATIENCE_S = 60
_FEW_OFFSETS = 50


class RangeReaders:
    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._idle: dict[tuple[bool, bool], list[KafkaReader]] = defaultdict(list)

    def read(self, ranges: Mapping[Partition, tuple[int, int]], *, committed: bool = True) -> Iterator[Records]:
        """See `firstseen.stream.ports.Cluster.read_many`."""
        starts = {partition: start for partition, (start, end) in ranges.items() if start < end}
        if not starts:
            return
        # A look-up of a few records would wait for megabytes on a reader whose fetches have grown in a long read.
        idle = self._idle[committed, sum(end - start for start, end in ranges.values()) <= _FEW_OFFSETS]
        reader = idle.pop() if idle else KafkaReader(self._clients, fetch_wait_ms=10, reuse=True, committed=committed)
        try:
            reader.seek(starts)
            yield from _read_to(reader, starts, {partition: ranges[partition][1] for partition in starts})
        except Redo as moved_on:
            raise Unavailable(f"Records were deleted while they were being read: {moved_on}.") from None
        finally:
            reader.seek({})
            idle.append(reader)

    def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                idle.pop().close()


def _read_to(reader: KafkaReader, starts: Mapping[Partition, int], ends: Mapping[Partition, int]) -> Iterator[Records]:
    unfinished, moved = dict(starts), time.monotonic()
    while unfinished:
        reader.select(unfinished)
        fetched = reader.poll(0.1)
        records = fetched.records
        if any(position > ends[partition] for partition, position in fetched.positions.items()):
            places = enumerate(zip(zip(records.topics, records.partitions), records.offsets))
            records = records.take([index for index, (partition, offset) in places if offset < ends[partition]])
        yield records
        if advanced := {at: offset for at, offset in fetched.positions.items() if offset > unfinished.get(at, offset)}:
            unfinished = {at: position for at, position in (unfinished | advanced).items() if position < ends[at]}
            moved = time.monotonic()
        elif time.monotonic() - moved > _OPEN_TRANSACTION_PATIENCE_S:
            (topic, number), position = min(unfinished.items())
            raise Unavailable(
                f"Reading {topic}:{number} has stood at offset {position} for a minute. "
                "Its broker is down, or a transaction is open there."
            )
