"""The checks of Kafka: connection, inputs, permissions, transactions and topic settings."""

import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from confluent_kafka import KafkaError, KafkaException, TopicCollection

from firstseen.errors import FirstseenError, Unavailable
from firstseen.logs import a_few
from firstseen.model.records import Records
from firstseen.settings import Settings
from firstseen.stream.admin.check.findings import Result, first_lines, worst
from firstseen.stream.admin.plan import awaited_inputs, worker_acls
from firstseen.stream.journal.catalog import Catalog, input_names, side_topics
from firstseen.stream.journal.ledger import PREFIX, InternalTopics, Ledger
from firstseen.stream.kafka.clients import DENIED, SEE_PLAN, Clients
from firstseen.stream.kafka.cluster import TIMEOUT_S, KafkaCluster
from firstseen.stream.kafka.layout import AHEAD, BEHIND, TopicSpec, conflicts_shortfall, limits_of, needed_topics
from firstseen.stream.kafka.writer import KafkaWriter
from firstseen.stream.ports import Partition, Topic
from firstseen.stream.setup.creation import check_internal
from firstseen.stream.signals import Redo


class KafkaChecks:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._internal = InternalTopics.of(settings.pipeline)
        self._names = list(settings.input)
        self._writable: set[str] = set()
        self.inputs: dict[str, Topic] = {}

    @cached_property
    def cluster(self) -> KafkaCluster:
        return KafkaCluster(Clients(self._settings))

    @property
    def partitions(self) -> list[Partition]:
        return [(name, number) for name, topic in self.inputs.items() for number in range(topic.partitions)]

    def close(self) -> None:
        if "cluster" in vars(self):
            self.cluster.close()

    def connect(self) -> Result:
        self.cluster.connect()
        return "ok", f"{self._settings.brokers} answers."

    def find_inputs(self, coming: Collection[str]) -> Result:
        self._names = input_names(self._settings, self.cluster)
        self.inputs = self.cluster.topics(self._names)
        if awaited := awaited_inputs(self._settings, self.cluster, self.inputs, coming):
            return "ok", f"An earlier pipeline of this file will create {a_few(awaited)}. Check again then."
        if not self.inputs:
            return "failed", "No topic that this user can see matches --input-regex, which must match a whole name."
        what = self._names[0] if len(self._names) == 1 else f"{len(self._names):,} topics"
        held = [
            f"{name} would be held. {why}" for name, why in Catalog.fetch(self._settings, self.cluster).unusable.items()
        ]
        return worst([], held, f"{what}, with {len(self.partitions):,} partition(s).")

    def permissions(self) -> Result:
        settings, cluster = self._settings, self.cluster
        acls = worker_acls(settings, self._names)
        names = {*self._names, *map(settings.output_for, self._names), *side_topics(settings), *self._internal}
        futures = cluster.admin.describe_topics(
            TopicCollection(sorted(names)), include_authorized_operations=True, request_timeout=TIMEOUT_S
        )
        lacking, absent = [], 0
        for name, future in futures.items():
            needed = {operation for acl in acls if acl.covers(name) for operation in acl.operations} - {"Create"}
            with cluster.clients.explaining(f"describe the topic {name}"):
                try:
                    granted = future.result(4 * TIMEOUT_S).authorized_operations
                except KafkaException as failure:
                    if failure.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                        absent += 1
                        continue
                    if failure.args[0].code() not in DENIED:
                        raise
                    lacking.append(f"Describe on the topic {name}, where it needs {', '.join(sorted(needed))}")
                    continue
            if granted is None:
                return "warning", "This broker does not say what a user may do, so the ACLs are untried."
            held = {operation.name.title().replace("_", "") for operation in granted}
            if needed - held:
                lacking.append(f"{', '.join(sorted(needed - held))} on the topic {name}")
            if "Write" in held:
                self._writable.add(name)
        if not self.cluster.coordinator.may_commit():
            lacking.append(f"Read on the group {settings.pipeline}")
        if lacking:
            return "failed", "\n".join([*first_lines([f"This user lacks {right}." for right in lacking]), SEE_PLAN])
        untried = f" Those on the {absent} topic(s) that do not exist yet are untried." if absent else ""
        return "ok", f"This user has the rights that workers need.{untried}"

    def transactions(self) -> Result:
        """Only the marks get a record. In an output, a careless reader would see it; in the epochs, it would count."""
        marks, own_id = self._internal.marks, f"{PREFIX}{self._settings.pipeline}.check-{uuid.uuid4().hex[:8]}"
        with closing(KafkaWriter(self.cluster.clients, own_id)) as writer:  # closing aborts
            try:
                writer.ready([marks], 2**20)
                if marks not in self._writable:
                    return "ok", "The transaction coordinator accepts this user."
                record = Records([b""], [b"check"], [None], [int(time.time() * 1000)], [marks], [0], [])
                writer.write(record)
                writer.flush()
                writer.write(record)  # raises if the broker refused the first, as only a commit would otherwise
            except (Unavailable, Redo) as error:
                return "failed", (
                    f"{str(error).rstrip('.')}. The cluster needs as many brokers as its "
                    "transaction.state.log.replication.factor, and min.insync.replicas of them in sync."
                )
        return "ok", f"Wrote to {marks} in a transaction, and aborted it."

    def topic_settings(self) -> Result:
        settings, cluster = self._settings, self.cluster
        inputs = cluster.specs(self.inputs)
        needed = needed_topics(settings, inputs)
        defaults = {name: value for topic in inputs for name, value in topic.broker_defaults().items()}
        existing = {spec.name: spec for spec in cluster.specs([spec.name for spec in needed])}
        missing = [spec for spec in needed if spec.name not in existing]
        failures = list(self._uncreatable(missing))
        warnings: list[str] = []
        for spec in needed:
            if spec.name in existing and spec.name not in self._internal:
                warnings += _shortfalls(
                    settings, replace(spec, config={**defaults, **spec.config}), existing[spec.name]
                )
            if spec.name in existing and existing[spec.name].replicas < spec.replicas:
                warnings.append(f"{spec.name} has fewer replicas than the input. Give it {spec.replicas}.")
        if (own := existing.get(settings.default_conflicts_topic)) and limits_of(own.config).compacted:
            failures.append(f"{own.name} is compacted, which `run` refuses.")
        if existing.keys() >= set(self._internal):
            try:
                check_internal(Ledger(cluster, settings.pipeline), cluster, Catalog.fetch(settings, cluster))
            except FirstseenError as error:
                failures.append(str(error))
        names = a_few([spec.name for spec in missing])
        return worst(failures, warnings, f"The first run will create {names}." if missing else "All topics are fit.")

    def _uncreatable(self, missing: list[TopicSpec]) -> Iterator[str]:
        refused: dict[str, list[str]] = {}
        for name, error in self.cluster.create(missing, validate_only=True).items():
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                refused.setdefault(self.cluster.clients.words(error), []).append(name)
        for words, names in refused.items():
            yield (
                f"Kafka would refuse to create {a_few(names)} ({words}). "
                "`firstseen plan` prints what someone who may create topics must set up."
            )


def _shortfalls(settings: Settings, wanted: TopicSpec, found: TopicSpec) -> Iterator[str]:
    """How a topic that someone else made is stricter than the one that firstseen would make."""
    ideal, real = limits_of(wanted.config), limits_of(found.config)
    stricter = {
        "max.message.bytes": real.max_bytes < ideal.max_bytes,
        AHEAD: AHEAD in wanted.config and real.ahead_ms < ideal.ahead_ms,
        BEHIND: BEHIND in wanted.config and real.behind_ms < ideal.behind_ms,
        "cleanup.policy": real.compacted and not ideal.compacted,
    }
    if changes := ", ".join(f"{name}={wanted.config[name]}" for name, so in stricter.items() if so):
        spared = settings.dead_letters and found.name not in side_topics(settings)
        outcome = f"go to {settings.dead_letters}" if spared else "stop the worker"
        yield f"{found.name} may refuse a record that the input took, which would {outcome}. Set {changes} on it."
    if found.name in (settings.conflicts, settings.default_conflicts_topic) and (risk := conflicts_shortfall(found)):
        yield risk
    if real.log_append_time:
        yield f"Kafka replaces the timestamps in {found.name}. Set message.timestamp.type=CreateTime on it."
