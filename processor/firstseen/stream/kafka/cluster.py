"""Kafka outside any group or transaction: topics, offsets, and the internal topics' records."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, ConfigSource, NewTopic, OffsetSpec, ResourceType

from firstseen.errors import FirstseenError, Unavailable
from firstseen.model.records import Records
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.kafka.clients import DENIED, Clients
from firstseen.stream.kafka.layout import ExistingTopic, TopicSpec, limits_of, needed_topics
from firstseen.stream.kafka.reader import KafkaReader
from firstseen.stream.ports import Limits, Partition, Topic
from firstseen.stream.signals import Redo

log = logging.getLogger("firstseen")

TIMEOUT_S = 10
_OPEN_TRANSACTION_PATIENCE_S = 60
_NO_COORDINATOR = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
)
_SETTING_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_NO_ID = "A" * 22  # all zeros, in base64
_SET_ON_TOPIC = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
_Key = TypeVar("_Key")


def results(futures: Mapping[_Key, "Future[Any]"], ignoring: Collection[int] = ()) -> dict[_Key, Any]:
    """Wait for an admin call's answers, leaving out those that failed with one of these codes."""
    found = {}
    for subject, future in futures.items():
        try:
            found[subject] = future.result(4 * TIMEOUT_S)
        except KafkaException as failure:
            if failure.args[0].code() not in ignoring:
                raise
    return found


def _values(entries: list[Any]) -> dict[str, str]:
    return {entry.name: entry.value for entry in entries if entry.value is not None}


class KafkaCluster:
    """See `firstseen.stream.ports.Cluster`."""

    def __init__(self, clients: Clients) -> None:
        self.clients, self.admin = clients, clients.admin()
        self._group = clients.settings.pipeline
        self._producer: Producer | None = None
        self._onlooker: Consumer | None = None
        self._coordinated = False
        self._idle_readers: dict[bool, list[KafkaReader]] = {True: [], False: []}  # by whether they read committed

    def connect(self) -> None:
        """Raise `Unavailable`, with the client's own reason, unless a broker answers within seconds."""
        for attempt in range(TIMEOUT_S):
            try:
                self.admin.describe_cluster(request_timeout=1).result(TIMEOUT_S)
                return
            except (KafkaException, TimeoutError):
                self.admin.poll(0)
            if self.clients.last_error and attempt >= 2:
                break
        error, brokers = self.clients.last_error, self.clients.settings.brokers
        if error and error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
            raise Unavailable(
                f"Cannot log in to Kafka at {brokers} ({self.clients.words(error)}). Check the -X properties."
            )
        said = self.clients.words(error) if error else "no answer"
        raise Unavailable(f"Cannot reach Kafka at {brokers} ({said}). Check --brokers and -X security.protocol.")

    def close(self) -> None:
        for idle in self._idle_readers.values():
            while idle:
                idle.pop().close()
        if self._onlooker is not None:
            self._onlooker.close()
        self._producer = self._onlooker = None

    def topic_names(self) -> list[str]:
        with self.clients.explaining("list the topics"):
            return sorted(self.admin.list_topics(timeout=TIMEOUT_S).topics)

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        topics = {name: Topic(name, str(it.topic_id), len(it.partitions)) for name, it in self._describe(names).items()}
        for topic in topics.values():
            if topic.id == _NO_ID:
                raise FirstseenError(
                    f"The brokers at {self.clients.settings.brokers} give {topic.name} no topic id. Without one, a "
                    "topic that was deleted and made again looks like the old one, and its records would be lost. "
                    "Use Kafka 2.8 or later, with inter.broker.protocol.version at least 2.8."
                )
        return topics

    def offline(self, partitions: Collection[Partition]) -> set[Partition]:
        described = self._describe({topic for topic, _ in partitions})
        leaderless = {(name, each.id) for name, it in described.items() for each in it.partitions if not each.leader}
        return leaderless.intersection(partitions)

    def specs(self, names: Collection[str]) -> list[TopicSpec]:
        """Those of the topics that exist, with all their settings."""
        described = self._describe(names)
        return [
            ExistingTopic(
                name,
                len(described[name].partitions),
                len(described[name].partitions[0].replicas),
                _values(entries),
                overridden=frozenset(each.name for each in entries if each.source == _SET_ON_TOPIC),
            )
            for name, entries in self._configs(described).items()
        ]

    def limits(self, names: Collection[str]) -> dict[str, Limits]:
        return {name: limits_of(_values(entries)) for name, entries in self._configs(names).items()}

    def provide(self, inputs: Collection[str]) -> None:
        needed = needed_topics(self.clients.settings, self.specs(inputs))
        existing = self.topics([spec.name for spec in needed])
        missing = [spec for spec in needed if spec.name not in existing]
        if not missing:
            return
        refusals = self.create(missing)
        for name, error in refusals.items():
            if error.code() < 0 or error.code() in (
                KafkaError.REQUEST_TIMED_OUT,
                KafkaError.INVALID_REPLICATION_FACTOR,
            ):
                raise self.clients.explain(error, f"create {name}")
            if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise FirstseenError(
                    f"Kafka refused to create {name} ({self.clients.words(error)}). "
                    "`firstseen plan` prints what someone who may create topics must set up."
                )
        if created := [spec.name for spec in missing if spec.name not in refusals]:
            log.info("Created %s.", ", ".join(created))
        self.ends([(spec.name, number) for spec in missing for number in range(spec.partitions)])  # waits for leaders

    def create(self, specs: Sequence[TopicSpec], *, validate_only: bool = False) -> dict[str, KafkaError]:
        """Create topics, without their tuning where that is refused. Return the error for each that was not made."""
        if not specs:
            return {}
        requests = [NewTopic(it.name, it.partitions, it.replicas, config={**it.config, **it.tuning}) for it in specs]
        futures = self.admin.create_topics(requests, validate_only=validate_only, request_timeout=3 * TIMEOUT_S)
        with self.clients.explaining(f"create {specs[0].name}"):
            failures = {name: future.exception(4 * TIMEOUT_S) for name, future in futures.items()}
        errors = {name: failure.args[0] for name, failure in failures.items() if failure}
        plainer = [
            replace(spec, tuning={})
            for spec in specs
            if spec.tuning and spec.name in errors and errors[spec.name].code() in _SETTING_REFUSED
        ]
        for spec in plainer:
            log.debug("Kafka refused to tune %s: %s.", spec.name, self.clients.words(errors.pop(spec.name)))
        return errors | self.create(plainer, validate_only=validate_only)

    def starts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())

    def stable_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """How far a reader of committed records can get: the start of the oldest open transaction, or else the end."""
        return self._offsets(partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        ends = self.ends(partitions)  # first, so that a record which arrives in between is not passed over
        found = self._offsets(partitions, OffsetSpec.for_timestamp(time_ms))
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def read(self, partition: Partition, start: int, end: int) -> Iterator[Records]:
        return self._read(partition, start, end, committed=True)

    def read_uncommitted(self, partition: Partition, start: int, end: int) -> Iterator[Records]:
        return self._read(partition, start, end, committed=False)

    def _read(self, partition: Partition, start: int, end: int, *, committed: bool) -> Iterator[Records]:
        if start >= end:
            return
        idle = self._idle_readers[committed]
        reader = idle.pop() if idle else KafkaReader(self.clients, fetch_wait_ms=10, reuse=True, committed=committed)
        try:
            reader.seek({partition: start})
            position, moved = start, time.monotonic()
            while position < end:
                fetched = reader.poll(0.1)
                records = fetched.records
                if records and records.offsets[-1] >= end:
                    records = records.take([index for index, offset in enumerate(records.offsets) if offset < end])
                yield records
                if fetched.positions.get(partition, position) > position:
                    position, moved = fetched.positions[partition], time.monotonic()
                elif time.monotonic() - moved > _OPEN_TRANSACTION_PATIENCE_S:
                    raise Unavailable(
                        f"Reading {partition[0]}:{partition[1]} has stood at offset {position} for a minute. "
                        "Its broker is down, or a transaction is open there."
                    )
        except Redo as moved_on:
            raise Unavailable(f"Records were deleted while they were being read: {moved_on}.") from None
        finally:
            reader.seek({})
            idle.append(reader)

    def append(self, topic: str, value: bytes, timestamp: int, key: bytes | None = None) -> int:
        reports: list[tuple[KafkaError | None, Any]] = []
        with self.clients.explaining(f"write to {topic}"):
            producer, self._producer = self._producer, None  # one that fails is not used again
            if producer is None:
                producer = self.clients.producer({}, {"message.timeout.ms": TIMEOUT_S * 1000, "linger.ms": 0})
                producer.list_topics(topic, TIMEOUT_S)
            producer.produce(
                topic, value, key, partition=0, timestamp=timestamp, on_delivery=lambda *r: reports.append(r)
            )
            producer.flush(TIMEOUT_S + 5)
            error, offset = (reports[0][0], reports[0][1].offset()) if reports else (None, None)
            if error or offset is None or offset < 0:  # a write that was retried may not learn its offset
                raise KafkaException(error or KafkaError(KafkaError._TIMED_OUT))
        self._producer = producer
        return int(offset)

    def trim(self, topic: str, offset: int) -> None:
        with self.clients.explaining(f"delete old records from {topic}"):
            results(self.admin.delete_records([TopicPartition(topic, 0, offset)], request_timeout=TIMEOUT_S))

    def describe_group(self, group: str | None = None) -> Any | None:
        group = group or self._group
        return self._ask_coordinator("describe", self.admin.describe_consumer_groups, group, group)

    def members(self, group: str | None = None) -> int:
        described = self.describe_group(group)
        return len(described.members) if described else 0

    def group_offsets(self, group: str | None = None) -> dict[Partition, int]:
        group = group or self._group
        request = ConsumerGroupTopicPartitions(group)
        answer = self._ask_coordinator("read the offsets of", self.admin.list_consumer_group_offsets, request, group)
        offsets = answer.topic_partitions if answer else ()
        return {(at.topic, at.partition): at.offset for at in offsets if at.offset >= 0}

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The group's offsets for these partitions, for a caller that asks again and again.

        It asks through a consumer, because the admin client can crash the process if the coordinator dies mid-call.
        """
        if not partitions:
            return {}
        if self._onlooker is None:
            self._onlooker = self.clients.consumer({}, {"isolation.level": "read_uncommitted"})  # waits for no commit
        with self.clients.explaining(f"read the offsets of the group {self._group}"):
            self._onlooker.poll(0)
            offsets = self._onlooker.committed([TopicPartition(*partition) for partition in partitions], TIMEOUT_S)
        return {(at.topic, at.partition): at.offset for at in offsets if at.offset >= 0}

    def delete(self, topics: Collection[str]) -> None:
        """Delete the pipeline's group and these topics. Kafka refuses if the group has members."""
        self._ask_coordinator("delete", self.admin.delete_consumer_groups, self._group, self._group)
        for topic in topics:
            with self.clients.explaining(f"delete {topic}"):
                futures = self.admin.delete_topics([topic], request_timeout=3 * TIMEOUT_S)
                results(futures, [KafkaError.UNKNOWN_TOPIC_OR_PART])

    def _ask_coordinator(self, verb: str, call: Callable[..., Any], request: object, group: str) -> Any | None:
        """Return the answer, or None if there is no such group. On a new cluster, asking creates the coordinator."""
        deadline = time.monotonic() + 3 * TIMEOUT_S
        with self.clients.explaining(f"{verb} the group {group}"):
            if not self._coordinated:
                self._wait_for_coordinator(deadline)
            while True:
                try:
                    futures = call([request], request_timeout=3 * TIMEOUT_S)
                    return results(futures, [KafkaError.GROUP_ID_NOT_FOUND]).get(group)
                except KafkaException as failure:
                    if failure.args[0].code() not in _NO_COORDINATOR or time.monotonic() > deadline:
                        raise
                time.sleep(0.2)

    def _wait_for_coordinator(self, deadline: float) -> None:
        """The admin client looks for it for a third of a second, and then waits in vain. A consumer keeps looking."""
        with closing(self.clients.consumer({}, {})) as consumer:
            while time.monotonic() < deadline:
                try:
                    consumer.committed([TopicPartition(InternalTopics.of(self._group).marks, 0)], 1)
                except KafkaException as failure:
                    if failure.args[0].code() in (KafkaError._TIMED_OUT, *_NO_COORDINATOR) and consumer.poll(0) is None:
                        continue
                self._coordinated = True  # or refused, which the admin client will say
                return
        raise Unavailable(
            f"Kafka at {self.clients.settings.brokers} has no coordinator for the group {self._group}. Check that "
            "its brokers are up, and are at least as many as offsets.topic.replication.factor."
        )

    def _describe(self, names: Collection[str]) -> dict[str, Any]:
        if not names:
            return {}
        self.admin.poll(0)  # or its reports of lost connections would pile up
        futures = self.admin.describe_topics(TopicCollection(sorted(names)), request_timeout=TIMEOUT_S)
        found: dict[str, Any] = {}
        for name, future in futures.items():
            with self.clients.explaining(f"describe the topic {name}"):
                found |= results({name: future}, [KafkaError.UNKNOWN_TOPIC_OR_PART])
        return found

    def _configs(self, names: Collection[str]) -> dict[str, list[Any]]:
        if not names:
            return {}
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in sorted(names)]
        found = {}
        for resource, future in self.admin.describe_configs(resources, request_timeout=TIMEOUT_S).items():
            with self.clients.explaining(f"read the settings of {resource.name}"):
                found[resource.name] = list(future.result(4 * TIMEOUT_S).values())
        return found

    def _offsets(
        self, partitions: Collection[Partition], which: Any, isolation: Any = IsolationLevel.READ_UNCOMMITTED
    ) -> dict[Partition, int]:
        if not partitions:
            return {}
        deadline = time.monotonic() + TIMEOUT_S
        topics = sorted({topic for topic, _ in partitions})
        with self.clients.explaining(f"find the offsets of {', '.join(topics[:3])}"):
            while True:
                request = {TopicPartition(*partition): which for partition in partitions}
                try:
                    futures = self.admin.list_offsets(request, isolation_level=isolation, request_timeout=TIMEOUT_S / 2)
                    return {(at.topic, at.partition): answer.offset for at, answer in results(futures).items()}
                except KafkaException as failure:
                    if failure.args[0].code() in DENIED or time.monotonic() > deadline:
                        raise
                time.sleep(0.05)
                for topic in topics:
                    self.admin.list_topics(topic, timeout=TIMEOUT_S)  # a leader has moved, or is not elected yet
