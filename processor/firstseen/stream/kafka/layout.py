"""The topics that a pipeline needs, and their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from firstseen.model.headers import ADDED_BYTES_MAX
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import side_topics
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.ports import Limits

UNLIMITED = 2**63 - 1
AHEAD, BEHIND = "message.timestamp.after.max.ms", "message.timestamp.before.max.ms"
# The only limit before Kafka 3.6. Until 4.0, it applies wherever one of the other two is unlimited.
_EITHER_WAY = "message.timestamp.difference.max.ms"
CONFLICT_DAYS = 30
# Every known service allows these, and a later change of the broker's defaults must not reach them.
_ALWAYS_SET = ("cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes")


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    replicas: int
    """-1 leaves it to the broker."""

    config: Mapping[str, str]
    tuning: Mapping[str, str] = field(default_factory=dict)
    """Settings that help, and that the promise can do without where a cluster refuses them."""

    def broker_defaults(self) -> Mapping[str, str]:
        """What it shows of the settings that a topic gets unasked."""
        return {}


@dataclass(frozen=True)
class ExistingTopic(TopicSpec):
    """Its `config` has every setting in force."""

    overridden: frozenset[str] = frozenset()

    def broker_defaults(self) -> Mapping[str, str]:
        return {name: value for name, value in self.config.items() if name not in self.overridden}


def limits_of(config: Mapping[str, str]) -> Limits:
    policy = config.get("cleanup.policy", "delete")

    def timestamp_limit(name: str) -> int:
        own = int(config.get(name, UNLIMITED))
        return own if own < UNLIMITED else int(config.get(_EITHER_WAY, UNLIMITED))

    return Limits(
        max_bytes=int(config.get("max.message.bytes", 2**20)),
        ahead_ms=timestamp_limit(AHEAD),
        behind_ms=timestamp_limit(BEHIND),
        compacted="compact" in policy,
        log_append_time=config.get("message.timestamp.type") == "LogAppendTime",
        expires="delete" in policy and any(int(config.get(f"retention.{unit}", -1)) >= 0 for unit in ("ms", "bytes")),
    )


def needed_topics(settings: Settings, inputs: Sequence[TopicSpec]) -> list[TopicSpec]:
    """The outputs, the side topics and the internal topics, for inputs like these.

    Managed services forbid most topic settings, so none is set to what the broker would give it anyway.
    """
    feeding: dict[str, list[TopicSpec]] = {}
    for topic in inputs:
        feeding.setdefault(settings.output_for(topic.name), []).append(topic)
    added = ADDED_BYTES_MAX if settings.on_duplicate != "drop" else 0
    specs = [_taking(name, topics, added, _common_policy(topics)) for name, topics in feeding.items()]
    for name in side_topics(settings) if inputs else ():
        spec = _taking(name, inputs, 2 * ADDED_BYTES_MAX, "delete")
        specs.append(
            _keeping_conflicts(spec) if name in (settings.conflicts, settings.default_conflicts_topic) else spec
        )
    specs += _internal(InternalTopics.of(settings.pipeline), inputs)

    defaults = {name: value for topic in inputs for name, value in topic.broker_defaults().items()}

    def special(config: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in config.items() if name in _ALWAYS_SET or defaults.get(name) != value}

    return [replace(spec, config=special(spec.config), tuning=special(spec.tuning)) for spec in specs]


def conflicts_shortfall(topic: TopicSpec) -> str:
    """Say how a topic that someone else made could lose the conflicts in it sooner than its owner has chosen."""
    config, wanted = topic.config, _keeping_conflicts(topic).config
    chosen = {"retention.ms", "retention.bytes"} - topic.broker_defaults().keys()
    if changes := [f"{name}={to}" for name, to in wanted.items() if config.get(name, to) != to and name not in chosen]:
        return f"{topic.name} may delete a conflict before anyone has looked at it. Set {', '.join(changes)} on it."
    return ""


def _keeping_conflicts(topic: TopicSpec) -> TopicSpec:
    retention_ms = int(topic.config.get("retention.ms", 0))
    retention_ms = -1 if retention_ms < 0 else max(retention_ms, CONFLICT_DAYS * 86_400_000)
    keeping = {"cleanup.policy": "delete", "retention.ms": str(retention_ms), "retention.bytes": "-1"}
    return replace(topic, config={**topic.config, **keeping})


def _internal(names: InternalTopics, inputs: Sequence[TopicSpec]) -> list[TopicSpec]:
    replicas, config = _durability(inputs)
    config |= {"retention.ms": "-1", "retention.bytes": "-1", "message.timestamp.type": "CreateTime"}
    # Their timestamps come from Redis's clock, which may be far from the broker's.
    lenient = _any_timestamp(inputs)
    # Small segments get the marks compacted soon, and every worker reads them all when it starts.
    small = {"segment.bytes": str(4 * 2**20), "delete.retention.ms": "600000"}
    appended = config | {"cleanup.policy": "delete"}
    return [
        TopicSpec(names.journal, 1, replicas, appended | {"max.message.bytes": "1048588"}, lenient),
        TopicSpec(names.marks, 1, replicas, config | {"cleanup.policy": "compact"}, lenient | small),
        TopicSpec(names.epochs, 1, replicas, appended, lenient),
    ]


def _taking(name: str, inputs: Sequence[TopicSpec], added: int, policy: str) -> TopicSpec:
    """A topic that takes whatever these inputs took, and keeps it as long."""
    limits = [limits_of(topic.config) for topic in inputs]
    replicas, config = _durability(inputs)
    config |= {
        "cleanup.policy": policy,
        "max.message.bytes": str(min(max(each.max_bytes for each in limits) + added, 2**31 - 1)),
        "message.timestamp.type": "CreateTime",
    }
    # A broker that compressed otherwise than the worker could make a record too large.
    tuning = {"compression.type": "producer"}
    for setting in ("retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms"):
        if values := [int(topic.config[setting]) for topic in inputs if setting in topic.config]:
            config[setting] = str(-1 if min(values) < 0 else max(values))
    # A record grows older while it waits in the input, so no limit on age would take all that the input took.
    config |= _any_timestamp(inputs)
    if AHEAD in config:
        config[AHEAD] = str(max(each.ahead_ms for each in limits))
    return TopicSpec(name, max(topic.partitions for topic in inputs), replicas, config, tuning)


def _any_timestamp(inputs: Sequence[TopicSpec]) -> dict[str, str]:
    """Lifts each limit on timestamps that these topics' brokers know."""
    known = (name for name in (AHEAD, BEHIND, _EITHER_WAY) if all(name in topic.config for topic in inputs))
    return dict.fromkeys(known, str(UNLIMITED)) if inputs else {}


def _common_policy(inputs: Sequence[TopicSpec]) -> str:
    policies = {topic.config.get("cleanup.policy", "delete") for topic in inputs}
    return policies.pop() if len(policies) == 1 else "delete"


def _durability(inputs: Sequence[TopicSpec]) -> tuple[int, dict[str, str]]:
    if not inputs:
        return -1, {}
    safest = max(inputs, key=lambda topic: topic.replicas)
    return safest.replicas, {name: safest.config[name] for name in ("min.insync.replicas",) if name in safest.config}
