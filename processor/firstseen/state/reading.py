"""Reading a range of a partition while Kafka may be deleting from its start."""

from collections.abc import Iterator

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.ports import Cluster, Partition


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
