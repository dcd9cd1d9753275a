"""Kafka outside any group or transaction: topics, offsets, and the internal topics' records."""

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import ConfigResource, ConfigSource, NewTopic, OffsetSpec, ResourceType

from firstseen.errors import FirstseenError, Unavailable
from firstseen.logs import a_few
from firstseen.model.records import Records
from firstseen.stream.kafka.clients import DENIED, Clients
from firstseen.stream.kafka.coordinator import Coordinator
from firstseen.stream.kafka.layout import ExistingTopic, TopicSpec, limits_of, needed_topics
from firstseen.stream.kafka.ranges import RangeReaders
from firstseen.stream.ports import Limits, Partition, Topic

log = logging.getLogger("firstseen")

TIMEOUT_S = 10
_MOST_IN_BACKGROUND = 4
_LEADER_PATIENCE_S = 120
_TOPICS_A_REQUEST = 25
_SETTING_REFUSED = (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST)
_NO_ID = "A" * 22  # all zeros, in base64
_SET_ON_TOPIC = ConfigSource.DYNAMIC_TOPIC_CONFIG.value
_Key = TypeVar("_Key")
_Answer = TypeVar("_Answer")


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
        self._producers: SimpleQueue[Producer] = SimpleQueue()  # the idle ones, since two threads may append at once
        self.coordinator = Coordinator(clients)
        self._ranges = RangeReaders(clients)
        self._threads = ThreadPoolExecutor(_MOST_IN_BACKGROUND)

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
        self._ranges.close()
        self.coordinator.close()
        self._producers = SimpleQueue()

    def in_background(self, call: Callable[[], _Answer]) -> Callable[[], _Answer]:
        return self._threads.submit(call).result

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
        refusals: dict[str, KafkaError] = {}
        for first in range(0, len(missing), _TOPICS_A_REQUEST):  # a slow controller must answer each request in time
            refusals |= self.create(missing[first : first + _TOPICS_A_REQUEST])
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
            log.info("Created %s.", a_few(created))
        partitions = [(spec.name, number) for spec in missing for number in range(spec.partitions)]
        self._offsets(partitions, OffsetSpec.latest(), patience_s=_LEADER_PATIENCE_S)  # waits for their leaders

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
        return self._ranges.read({partition: (start, end)})

    def read_many(self, ranges: Mapping[Partition, tuple[int, int]]) -> Iterator[Records]:
        return self._ranges.read(ranges)

    def read_uncommitted(self, partition: Partition, start: int, end: int) -> Iterator[Records]:
        return self._ranges.read({partition: (start, end)}, committed=False)

    def append(self, topic: str, value: bytes, timestamp: int, key: bytes | None = None) -> int:
        reports: list[tuple[KafkaError | None, Any]] = []
        with self.clients.explaining(f"write to {topic}"):
            try:
                producer = self._producers.get_nowait()  # one that fails is not used again
            except Empty:
                producer = self.clients.producer({}, {"message.timeout.ms": TIMEOUT_S * 1000, "linger.ms": 0})
                producer.list_topics(topic, TIMEOUT_S)
            producer.produce(
                topic, value, key, partition=0, timestamp=timestamp, on_delivery=lambda *r: reports.append(r)
            )
            producer.flush(TIMEOUT_S + 5)
            error, offset = (reports[0][0], reports[0][1].offset()) if reports else (None, None)
            if error or offset is None or offset < 0:  # a write that was retried may not learn its offset
                raise KafkaException(error or KafkaError(KafkaError._TIMED_OUT))
        self._producers.put(producer)
        return int(offset)

    def trim(self, topic: str, offset: int) -> None:
        with self.clients.explaining(f"delete old records from {topic}"):
            results(self.admin.delete_records([TopicPartition(topic, 0, offset)], request_timeout=TIMEOUT_S))

    def members(self, group: str | None = None) -> int:
        return len(self.coordinator.members(group or self._group))

    def group_offsets(self, group: str | None = None) -> dict[Partition, int]:
        return self.coordinator.offsets(group or self._group)

    def delete(self, topics: Collection[str]) -> None:
        """Delete the pipeline's group and these topics. Kafka refuses if the group has members."""
        self.coordinator.delete()
        for topic in topics:
            with self.clients.explaining(f"delete {topic}"):
                futures = self.admin.delete_topics([topic], request_timeout=3 * TIMEOUT_S)
                results(futures, [KafkaError.UNKNOWN_TOPIC_OR_PART])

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
        self,
        partitions: Collection[Partition],
        which: Any,
        isolation: Any = IsolationLevel.READ_UNCOMMITTED,
        patience_s: float = TIMEOUT_S,
    ) -> dict[Partition, int]:
        """It gives up once no further partition has answered for `patience_s`."""
        found: dict[Partition, int] = {}
        deadline = time.monotonic() + patience_s
        while request := {TopicPartition(*partition): which for partition in partitions if partition not in found}:
            topics = sorted({at.topic for at in request})
            with self.clients.explaining(f"find the offsets of {', '.join(topics[:3])}"):
                futures = self.admin.list_offsets(request, isolation_level=isolation, request_timeout=TIMEOUT_S / 2)
                failures = [failure for future in futures.values() if (failure := future.exception(4 * TIMEOUT_S))]
                if len(failures) < len(futures):
                    deadline = time.monotonic() + patience_s
                for failure in failures:
                    if failure.args[0].code() in DENIED or time.monotonic() > deadline:
                        raise failure
                answered = {at: future.result() for at, future in futures.items() if not future.exception()}
                found |= {(at.topic, at.partition): answer.offset for at, answer in answered.items()}
                if failures:  # a leader has moved, or is not elected yet
                    time.sleep(0.05)
                    self.admin.list_topics(topics[0] if len(topics) == 1 else None, timeout=TIMEOUT_S)
        return found
