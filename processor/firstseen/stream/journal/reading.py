"""Reading ranges of partitions while Kafka may be deleting from their starts."""

from collections.abc import Iterator, Mapping, Sequence

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.stream.ports import Cluster, Partition

_READ_THROUGH = 2000  # offsets between two wanted records; past that, a new fetch is quicker
_NEARBY_OFFSETS = 20  # enough to get past transaction markers

Ranges = Mapping[Partition, tuple[int, int]]
"""For each partition, the first offset to read and the one to stop before."""


def scan(cluster: Cluster, ranges: Ranges) -> Iterator[tuple[Partition, Records | None]]:
    """Yield the committed records in batches of one partition each, and None wherever some have been deleted.

    The partitions are fetched together, so their batches take turns.
    """
    positions = {partition: start for partition, (start, _) in ranges.items()}
    lowest = cluster.starts(positions) if positions else {}
    while True:
        for partition, start in lowest.items():
            if start > positions[partition]:
                positions[partition] = start
                yield partition, None
        try:
            for records in cluster.read_many({at: (positions[at], end) for at, (_, end) in ranges.items()}):
                for partition, part in by_partition(records):
                    positions[partition] = part.offsets[-1] + 1
                    yield partition, part
            return
        except Unavailable:
            lowest = cluster.starts(positions)
            if all(start <= positions[partition] for partition, start in lowest.items()):
                raise


def by_partition(records: Records) -> Iterator[tuple[Partition, Records]]:
    if len(records.topic_names) == 1 and records.partitions.count(records.partitions[0]) == len(records):
        yield (records.topics[0], records.partitions[0]), records
        return
    indexes: dict[Partition, list[int]] = {}
    for partition, start, end in records.partition_stretches():
        indexes.setdefault(partition, []).extend(range(start, end))
    yield from ((partition, records.take(own)) for partition, own in indexes.items())


def read_ranges(cluster: Cluster, ranges: Ranges) -> Iterator[Records]:
    """Yield what is left of the committed records, in batches of one partition each."""
    return (records for _, records in scan(cluster, ranges) if records)


def read_remaining(cluster: Cluster, partition: Partition, start: int, end: int) -> Iterator[Records]:
    return read_ranges(cluster, {partition: (start, end)})


def first_timestamps(cluster: Cluster, ranges: Ranges) -> dict[Partition, int]:
    """The timestamp of the first committed record in each range that has one."""
    found: dict[Partition, int] = {}
    step = _NEARBY_OFFSETS
    while ranges:
        for partition, records in scan(
            cluster, {at: (start, min(start + step, end)) for at, (start, end) in ranges.items()}
        ):
            if records:
                found.setdefault(partition, records.timestamps[0])
        ranges = {
            at: (start + step, end) for at, (start, end) in ranges.items() if at not in found and start + step < end
        }
        step *= 10
    return found


def last_timestamps(cluster: Cluster, ends: Mapping[Partition, int]) -> list[int]:
    """The timestamps of the few records in front of these offsets."""
    nearby = {partition: (max(end - _NEARBY_OFFSETS, 0), end) for partition, end in ends.items()}
    return [timestamp for records in read_ranges(cluster, nearby) for timestamp in records.timestamps]


def stretches(offsets: Sequence[int]) -> list[tuple[int, int]]:
    """The start and end of each stretch of sorted offsets that is best read in one go."""
    found: list[tuple[int, int]] = []
    for offset in offsets:
        start = found.pop()[0] if found and offset - found[-1][1] < _READ_THROUGH else offset
        found.append((start, offset + 1))
    return found
