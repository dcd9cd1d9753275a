"""The topics that a pipeline needs, and their settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from firstseen.model.headers import ROOM_BYTES
from firstseen.ports import Limits
from firstseen.settings import Settings
from firstseen.state.catalog import side_topics
from firstseen.state.ledger import InternalTopics

UNLIMITED = 2**63 - 1
AHEAD, BEHIND = "message.timestamp.after.max.ms", "message.timestamp.before.max.ms"
_EITHER_WAY = "message.timestamp.difference.max.ms"  # before Kafka 3.6


@dataclass(frozen=True)
class TopicSpec:
    name: str
    partitions: int
    replicas: int
    """-1 leaves it to the broker."""

    config: Mapping[str, str]


def limits_of(config: Mapping[str, str]) -> Limits:
    policy = config.get("cleanup.policy", "delete")
    either_way = config.get(_EITHER_WAY, UNLIMITED)
    return Limits(
        max_bytes=int(config.get("max.message.bytes", 2**20)),
        ahead_ms=int(config.get(AHEAD, either_way)),
        behind_ms=int(config.get(BEHIND, either_way)),
        compacted="compact" in policy,
        log_append_time=config.get("message.timestamp.type") == "LogAppendTime",
        expires="delete" in policy and any(int(config.get(f"retention.{unit}", -1)) >= 0 for unit in ("ms", "bytes")),
    )


def needed_topics(settings: Settings, inputs: Sequence[TopicSpec]) -> list[TopicSpec]:
    """The outputs, the side topics and the internal topics, for inputs like these."""
    feeding: dict[str, list[TopicSpec]] = {}
    for topic in inputs:
        feeding.setdefault(settings.output_for(topic.name), []).append(topic)
    room = ROOM_BYTES if settings.on_duplicate != "drop" else 0
    specs = [_taking(name, topics, room, _common_policy(topics)) for name, topics in feeding.items()]
    specs += [_taking(name, inputs, 2 * ROOM_BYTES, "delete") for name in side_topics(settings) if inputs]

    names = InternalTopics.of(settings.pipeline)
    replicas, common = _durability(inputs)
    common |= {"retention.ms": "-1", "retention.bytes": "-1", "message.timestamp.type": "CreateTime"}
    common |= {name: str(UNLIMITED) for name in (AHEAD, BEHIND) if all(name in topic.config for topic in inputs)}
    # Small segments get the marks compacted soon, and every worker reads them all when it starts.
    compacted = {"cleanup.policy": "compact", "segment.bytes": str(4 * 2**20), "delete.retention.ms": "600000"}
    return [
        *specs,
        TopicSpec(names.journal, 1, replicas, common | {"cleanup.policy": "delete", "max.message.bytes": "1048588"}),
        TopicSpec(names.marks, 1, replicas, common | compacted),
        TopicSpec(names.epochs, 1, replicas, common | {"cleanup.policy": "delete"}),
    ]


def _taking(name: str, inputs: Sequence[TopicSpec], room: int, policy: str) -> TopicSpec:
    """A topic that takes whatever these inputs took, and keeps it as long."""
    limits = [limits_of(topic.config) for topic in inputs]
    replicas, config = _durability(inputs)
    config |= {
        "cleanup.policy": policy,
        "max.message.bytes": str(min(max(each.max_bytes for each in limits) + room, 2**31 - 1)),
        "message.timestamp.type": "CreateTime",
        "compression.type": "producer",
    }
    for setting in ("retention.ms", "retention.bytes", "delete.retention.ms", "min.compaction.lag.ms"):
        if values := [int(topic.config[setting]) for topic in inputs if setting in topic.config]:
            config[setting] = str(-1 if min(values) < 0 else max(values))
    if all(AHEAD in topic.config for topic in inputs):
        # A record grows older while it waits in the input, so no limit on age would take all that the input took.
        config |= {AHEAD: str(max(each.ahead_ms for each in limits)), BEHIND: str(UNLIMITED)}
    return TopicSpec(name, max(topic.partitions for topic in inputs), replicas, config)


def _common_policy(inputs: Sequence[TopicSpec]) -> str:
    policies = {topic.config.get("cleanup.policy", "delete") for topic in inputs}
    return policies.pop() if len(policies) == 1 else "delete"


def _durability(inputs: Sequence[TopicSpec]) -> tuple[int, dict[str, str]]:
    if not inputs:
        return -1, {}
    safest = max(inputs, key=lambda topic: topic.replicas)
    return safest.replicas, {name: safest.config[name] for name in ("min.insync.replicas",) if name in safest.config}
