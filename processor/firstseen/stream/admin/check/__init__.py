"""Trying a pipeline's servers and settings. It creates nothing, commits nothing and is safe beside running workers."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.admin.check.findings import Finding, attempt
from firstseen.stream.admin.check.kafka import KafkaChecks
from firstseen.stream.admin.check.pipeline import check_pipeline
from firstseen.stream.admin.check.redis import RedisChecks
from firstseen.stream.admin.check.sample import Sample
from firstseen.stream.journal.catalog import side_topics

__all__ = ["Finding", "check", "require_workable"]

_NEEDED_TO_WORK = ("Input", "Kafka permissions", "Transactions", "Redis permissions")


def check(settings: Settings, identity: Identity, earlier: Sequence[Settings] = ()) -> Iterator[Finding]:
    """Run every check that can be run, whichever others fail. The `earlier` pipelines may create its inputs."""
    coming = {topic for each in earlier for topic in (*map(each.output_for, each.input), *side_topics(each))}
    with closing(KafkaChecks(settings)) as kafka, closing(RedisChecks(settings, identity)) as redis:
        yield (connection := attempt("Kafka connection", kafka.connect))
        no_kafka = "a connection to Kafka" if connection.outcome == "failed" else ""
        yield attempt("Input", lambda: kafka.find_inputs(coming), no_kafka)
        yield attempt("Kafka permissions", kafka.permissions, no_kafka)
        yield attempt("Transactions", kafka.transactions, no_kafka)
        no_input = no_kafka or ("" if kafka.inputs else "an input")
        yield attempt("Topic settings", kafka.topic_settings, no_input)
        sample = Sample(settings, identity)
        yield attempt("Key", lambda: sample.judge(kafka.cluster, kafka.partitions), no_input)

        yield attempt("Redis connection", redis.connect)
        no_redis = "" if redis.connected else "a connection to Redis"
        yield attempt("Redis permissions", redis.permissions, no_redis)
        no_status = no_redis or ("" if redis.status else "the Redis permissions")
        yield attempt("Eviction", redis.eviction, no_status)
        yield attempt("Memory", lambda: redis.memory(sample, None if no_kafka else kafka.cluster), no_status)
        yield attempt("Pipeline", lambda: check_pipeline(settings, identity, kafka.cluster, redis.link), no_kafka)


def require_workable(settings: Settings, identity: Identity) -> None:
    """Raise if the servers would keep a worker with these settings from working."""
    failed = [it.detail for it in check(settings, identity) if it.outcome == "failed" and it.check in _NEEDED_TO_WORK]
    if failed:
        raise FirstseenError("\n".join(["These settings would not work, so the running workers go on.", *failed]))
