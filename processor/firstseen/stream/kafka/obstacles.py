"""What keeps a reader from the end of a partition."""

from collections.abc import Collection, Iterator

from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.ports import Partition

_NAMED_MAX = 5


def obstacles(cluster: KafkaCluster, partitions: Collection[Partition]) -> dict[Partition, str]:
    """Say what keeps a reader from the end of each partition where something does. The words change with the cause."""
    found = dict.fromkeys(cluster.offline(partitions), "has no leader. Bring one of its brokers back")
    online = [partition for partition in partitions if partition not in found]
    ends = cluster.ends(online)  # first, so that a record which arrives in between is no gap
    for partition, stable in cluster.stable_ends(online).items():
        if stable < ends[partition]:
            found[partition] = (
                f"is held at offset {stable} by a producer's open transaction. End that producer, or find it with "
                "`kafka-transactions.sh describe-producers`"
            )
    return found


def describe_stalls(stalls: dict[Partition, str]) -> Iterator[str]:
    for (topic, number), cause in sorted(stalls.items())[:_NAMED_MAX]:
        yield f"The input partition {topic}:{number} {cause}. Its records wait, and nothing is lost."
    if len(stalls) > _NAMED_MAX:
        yield f"{len(stalls) - _NAMED_MAX:,} more input partitions cannot be read."
