"""Reading a range of a partition while Kafka may be deleting from its start."""

from collections.abc import Iterator, Sequence

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.stream.ports import Cluster, Partition

_READ_THROUGH = 2000  # offsets between two wanted records; past that, a new fetch is quicker


def scan(cluster: Cluster, partition: Partition, start: int, end: int) -> Iterator[Records | None]:
    """Yield the committed records between two offsets, and None wherever some have been deleted."""
    if (lowest := cluster.starts([partition])[partition]) > start:
        start = lowest
        yield None
    try:
        for records in filter(None, cluster.read(partition, start, end)):
            start = records.offsets[-1] + 1
            yield records
    except Unavailable:
        if cluster.starts([partition])[partition] <= start:
            raise
        yield from scan(cluster, partition, start, end)


def read_remaining(cluster: Cluster, partition: Partition, start: int, end: int) -> Iterator[Records]:
    """Yield what is left of the committed records between two offsets."""
    return filter(None, scan(cluster, partition, start, end))


def runs(offsets: Sequence[int]) -> list[tuple[int, int]]:
    """The start and end of each stretch of sorted offsets that is best read in one go."""
    found: list[tuple[int, int]] = []
    for offset in offsets:
        start = found.pop()[0] if found and offset - found[-1][1] < _READ_THROUGH else offset
        found.append((start, offset + 1))
    return found
