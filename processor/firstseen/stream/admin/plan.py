"""What a pipeline needs from the people who run its servers: topics, Kafka ACLs and Redis permissions."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

from firstseen.errors import FirstseenError
from firstseen.settings import FOREVER, Settings
from firstseen.settings.topic_names import merges_topics
from firstseen.stream.journal.catalog import Catalog, input_names, side_topics
from firstseen.stream.journal.ledger import PREFIX, InternalTopics
from firstseen.stream.kafka.clients import SEE_PLAN, Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.kafka.layout import ExistingTopic, TopicSpec, needed_topics
from firstseen.stream.ports import Cluster, Topic
from firstseen.stream.redis.address import parse_address
from firstseen.stream.redis.scripts import script_commands
from firstseen.stream.setup.creation import require_inputs
from firstseen.stream.setup.starting import start_group

DEFAULT_USER = "firstseen"
_DIRECT_COMMANDS = ("cluster|countkeysinslot", "cluster|nodes", "cluster|slots", "eval", "info", "scan")
_OPERATOR_COMMANDS = ("mget", "unlink")
FOR_REBUILDS = "to rebuild the window when a setting changes"
_OUTPUTS = _ONE_OUTPUT, _ALL_OUTPUTS = "an output", "the outputs, new ones too"
_BROKER_DEFAULTS = {"max.message.bytes": "1048588", "compression.type": "producer"}

Resource = Literal["topic", "group", "transactional_id"]


@dataclass(frozen=True)
class Acl:
    resource: Resource
    name: str
    prefixed: bool
    operations: tuple[str, ...]
    purpose: str

    def covers(self, topic: str) -> bool:
        return self.resource == "topic" and (topic.startswith(self.name) if self.prefixed else topic == self.name)


@dataclass(frozen=True)
class Plan:
    pipeline: str
    topics: list[TopicSpec]
    principal: str
    acls: list[Acl]
    """All that workers and `check` need, once the topics exist."""

    create_acls: list[Acl]
    """Instead of creating the topics: these let the first worker do it."""

    operator_acls: list[Acl]
    redis_user: str
    redis_rules: list[str]
    operator_redis_rules: list[str]
    notes: list[str]


def make_plans(pipelines: Iterable[Settings], partitions: int | None, principal: str | None) -> list[Plan]:
    """With `partitions`, Kafka is not asked. A pipeline may read a topic that an earlier one is yet to create."""
    plans: list[Plan] = []
    for settings in pipelines:
        coming = {topic.name: topic for plan in plans for topic in plan.topics}
        inputs = assume_inputs(settings, partitions) if partitions else describe_inputs(settings, coming)
        plans.append(make_plan(settings, inputs, principal))
    return plans


def awaited_inputs(settings: Settings, cluster: Cluster, found: dict[str, Topic], coming: Collection[str]) -> list[str]:
    """The inputs that are not found yet, but coming. Raises if any other is missing."""
    awaited = sorted(name for name in set(settings.input) if name not in found and name in coming)
    due = settings.model_copy(update={"input": tuple(name for name in settings.input if name not in awaited)})
    require_inputs(due, cluster, Catalog(found, {}, {}, complete=False))
    return awaited


def describe_inputs(settings: Settings, coming: Mapping[str, TopicSpec]) -> list[TopicSpec]:
    """Ask Kafka about the inputs, and about nothing else: the user may have no other rights yet."""
    try:
        with closing(KafkaCluster(Clients(settings))) as cluster:
            cluster.connect()
            found = cluster.topics(input_names(settings, cluster))
            awaited = awaited_inputs(settings, cluster, found, coming)
            return [*cluster.specs(sorted(found)), *(coming[name] for name in awaited)]
    except FirstseenError as error:
        said = str(error).removesuffix(f" {SEE_PLAN}")
        raise type(error)(f"{said} To plan without asking Kafka, give the input's --partitions.") from None


def assume_inputs(settings: Settings, partitions: int) -> list[TopicSpec]:
    return [ExistingTopic(name, partitions, -1, _BROKER_DEFAULTS) for name in settings.input]


def make_plan(settings: Settings, inputs: Sequence[TopicSpec], principal: str | None = None) -> Plan:
    topics = needed_topics(settings, inputs)
    acls = worker_acls(settings, [topic.name for topic in inputs])
    creatable = [acl for acl in acls if "Create" in acl.operations]
    if not principal:
        given = settings.kafka.get("sasl.username")
        principal = f"User:{given.get_secret_value() if given else DEFAULT_USER}"
    options = parse_address(settings.redis.get_secret_value()).options
    commands = {*script_commands(), *_DIRECT_COMMANDS, *(["select"] if options.get("db") else [])}
    return Plan(
        pipeline=settings.pipeline,
        topics=topics,
        principal=principal if ":" in principal else f"User:{principal}",
        acls=[
            *acls,
            *(replace(acl, operations=("Read",), purpose=FOR_REBUILDS) for acl in acls if acl.purpose in _OUTPUTS),
        ],
        create_acls=[
            Acl("topic", topic.name, False, ("Create",), "to create it")
            for topic in topics
            if not any(acl.covers(topic.name) for acl in creatable)
        ],
        operator_acls=_operator_acls(settings, acls),
        redis_user=options.get("username", DEFAULT_USER),
        redis_rules=[f"~{settings.pipeline}:*", *_granting(commands)],
        operator_redis_rules=_granting(set(_OPERATOR_COMMANDS) - commands),
        notes=[*_notes(settings, inputs), _eviction_note(settings)],
    )


def worker_acls(settings: Settings, inputs: Sequence[str]) -> list[Acl]:
    """Kafka implies Describe wherever Read, Write or Delete is granted."""
    reading, writing = ("Read", "DescribeConfigs"), ("Write", "DescribeConfigs")
    if prefix := _input_prefix(settings):
        acls = [
            Acl("topic", prefix, True, reading, "the inputs"),
            Acl("topic", _output_prefix(settings, prefix), True, (*writing, "Create"), _ALL_OUTPUTS),
        ]
    else:
        acls = [Acl("topic", name, False, reading, "an input") for name in inputs]
        acls += [
            Acl("topic", name, False, writing, _ONE_OUTPUT) for name in sorted({*map(settings.output_for, inputs)})
        ]
    names, both = InternalTopics.of(settings.pipeline), ("Read", *writing)
    trimming = () if settings.window == FOREVER and settings.mode.claims_keys else ("Delete",)
    return [
        *acls,
        *(
            Acl("topic", name, False, writing, "the conflicts" if name == settings.conflicts_topic else "a side topic")
            for name in side_topics(settings)
        ),
        Acl("topic", names.journal, False, both + trimming, "the journal" + ", which workers trim" * len(trimming)),
        Acl("topic", names.marks, False, both, "the marks"),
        Acl("topic", names.epochs, False, both, "the epochs"),
        Acl("group", settings.pipeline, False, ("Read",), "the consumer group"),
        *(Acl("group", name, False, ("Describe",), "where to start") for name in filter(None, [start_group(settings)])),
        Acl("transactional_id", f"{PREFIX}{settings.pipeline}.", True, ("Write",), "each worker's transactions"),
    ]


def literal_start(pattern: str) -> str:
    """Text that every match of a regular expression begins with. It may be shorter than the longest such text."""
    outline = re.sub(r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]", "x", pattern)
    while (flatter := re.sub(r"\([^()]*\)", "x", outline)) != outline:
        outline = flatter
    start = re.match(r"\^?((?:(?:[A-Za-z0-9_-]|\\[.-]|\[\.\])(?![?*{]))*)", pattern)
    return re.sub(r"[\\\[\]]", "", start[1]) if start and "|" not in outline else ""


def _input_prefix(settings: Settings) -> str:
    """The outputs of merged topics are named after a part of the input's name, so they share no such start."""
    return "" if merges_topics(settings.input_regex) else literal_start(settings.input_regex or "")


def _output_prefix(settings: Settings, input_prefix: str) -> str:
    return (settings.output or "").partition("{topic}")[0] + input_prefix


def _operator_acls(settings: Settings, acls: list[Acl]) -> list[Acl]:
    names = InternalTopics.of(settings.pipeline)
    written = [acl for acl in acls if acl.resource == "topic" and "Read" not in acl.operations]
    undeletable = [acl for acl in acls if acl.name in names and "Delete" not in acl.operations]
    return [
        *(
            Acl("topic", acl.name, acl.prefixed, ("Read",), "for verify, explain, expand, rekey and recover")
            for acl in written
        ),
        *(Acl("topic", acl.name, False, ("Delete",), "for reset") for acl in undeletable),
        Acl("group", settings.pipeline, False, ("Delete",), "for reset"),
    ]


def _granting(commands: Iterable[str]) -> list[str]:
    return [f"+{command}" for command in sorted(commands)]


def _eviction_note(settings: Settings) -> str:
    advice = "Set maxmemory-policy to noeviction on every Redis server."
    if settings.redis_never_evicts:
        return f"{advice} With --redis-never-evicts, workers take that on trust wherever INFO does not show evictions."
    return f"{advice} Without +info, workers cannot see evictions, and start only with --redis-never-evicts."


def _notes(settings: Settings, inputs: Sequence[TopicSpec]) -> list[str]:
    notes = []
    if any(topic.replicas < 0 for topic in inputs):
        notes.append(
            "Kafka was not asked. Give each output its input's replication factor, retention and limits on size and "
            "timestamps, where those are not the broker's defaults."
        )
    if not settings.input_regex:
        return notes
    if not inputs:
        notes.append("No topic is known to match --input-regex, so no output or side topic is listed.")
    prefix = _input_prefix(settings)
    if not prefix:
        notes.append(
            "--input-regex begins with no fixed text, or merges topics, so the ACLs name today's topics. Kafka hides a "
            "new topic from workers until it has ACLs too: run plan again then, as a user who can see it."
        )
    elif _output_prefix(settings, prefix) == prefix:
        notes.append(
            "Outputs begin like the inputs, so the right to write covers both. To keep them apart, put text before "
            "{topic} in --output, as in 'clean.{topic}'."
        )
    return notes
