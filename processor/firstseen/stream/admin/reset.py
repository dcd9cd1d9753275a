"""Clearing a stopped pipeline's state."""

from contextlib import closing

from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import require_redis, require_stopped, unknown_pipeline
from firstseen.stream.journal.ledger import InternalTopics, Ledger
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.shards import namespace


def internal_topics(settings: Settings, cluster: KafkaCluster) -> list[str]:
    """The internal topics that a reset would delete. Raises unless the pipeline exists and is stopped."""
    ledger = Ledger(cluster, settings.pipeline)
    existing = cluster.topics(ledger.names)
    if not existing:
        raise unknown_pipeline(settings, cluster)
    require_stopped(settings, cluster)
    # With --redis no epoch is read, so that a pipeline whose epochs are damaged can still be reset.
    may_be_elsewhere = "redis" not in settings.model_fields_set and ledger.names.epochs in existing
    if may_be_elsewhere and (newest := ledger.newest_epoch()) >= 0:
        require_redis(settings, ledger.epochs(newest, newest)[0])
    return list(existing)


def reset(settings: Settings, cluster: KafkaCluster) -> int:
    """Delete the pipeline's group, Redis keys and internal topics, and return the number of keys."""
    names, deleted = InternalTopics.of(settings.pipeline), 0
    with closing(Link(settings.redis.get_secret_value())) as link:
        nodes = link.nodes
        # The epochs topic goes last: its id is what finds the keys, if this is cut short and run again.
        cluster.delete([names.journal, names.marks])
        for epochs in cluster.topics([names.epochs]).values():
            pattern = namespace(settings.pipeline, epochs.id) + b"*"
            for node in nodes:
                for keys in link.scan(node, pattern):
                    deleted += sum(link.call_each([(key, ("UNLINK", key)) for key in keys]))
    cluster.delete([names.epochs])
    return deleted
