"""Creating, filling and reading topics, with plain clients that share no code with the product."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from testbed.kafka import QUIET
from testbed.waiting import wait_until

TIMEOUT_S = 60
RECORD_BYTES_MAX = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Record:
    """A record to send, or one that was read.

    To send, a key or value is bytes, text, None, or anything else, which goes as JSON. As read, it is bytes or None.
    """

    value: Any = None
    key: Any = None
    headers: Sequence[tuple[str, bytes | str | None]] | None = None
    partition: int | None = None
    timestamp: int | None = None
    """In milliseconds. None means now, and so does 0 to librdkafka."""
    offset: int | None = None

    @property
    def json(self) -> Any:
        return json.loads(self.value)


class Topics:
    """`Topics(kafka.config)` works on the topics of one cluster."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = {"logger": QUIET, **config}
        self._coordinated = False
        self.admin = AdminClient(self.config)

    def names(self) -> set[str]:
        return set(self.admin.list_topics(timeout=TIMEOUT_S).topics)

    def create(self, topic: str, partitions: int = 1, config: Mapping[str, object] | None = None) -> None:
        """Create a topic and wait until every partition answers.

        Unless `config` says otherwise it keeps records for ever: the broker would delete ones with old timestamps.
        """
        settings = {"retention.ms": "-1"} | {name: str(value) for name, value in (config or {}).items()}
        results(self.admin.create_topics([NewTopic(topic, partitions, config=settings)]))
        self._wait_for(topic, partitions)

    def alter(self, topic: str, config: Mapping[str, object]) -> None:
        """Change some settings of a topic, and wait until the broker has them."""
        wanted = {name: str(value) for name, value in config.items()}
        changes = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in wanted.items()]
        results(self.admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=changes)]))

        def applied() -> bool:
            (found,) = results(self.admin.describe_configs([ConfigResource("topic", topic)])).values()
            return all(found[name].value == value for name, value in wanted.items())

        wait_until(applied, TIMEOUT_S, f"the settings of {topic}")

    def grow(self, topic: str, partitions: int) -> None:
        """Add partitions, up to this many in all."""
        results(self.admin.create_partitions([NewPartitions(topic, partitions)]))
        self._wait_for(topic, partitions)

    def _wait_for(self, topic: str, partitions: int) -> None:
        wait_until(lambda: len(self.ends(topic)) == partitions, TIMEOUT_S, f"the partitions of {topic}")

    def wait_in_sync(self, topic: str) -> None:
        """Wait until every replica has caught up, as it must between the kills of two brokers."""

        def in_sync() -> bool:
            partitions = self.admin.list_topics(topic, timeout=TIMEOUT_S).topics[topic].partitions.values()
            return bool(partitions) and all(len(each.isrs) == len(each.replicas) for each in partitions)

        wait_until(in_sync, TIMEOUT_S, f"the replicas of {topic}", ignoring=(KafkaException,))

    def delete(self, *topics: str) -> None:
        if topics:
            results(self.admin.delete_topics(list(topics)))
            wait_until(lambda: self.names().isdisjoint(topics), TIMEOUT_S, f"the deletion of {topics}")

    def ends(self, topic: str) -> dict[int, int]:
        """Each partition's true end, past any open transaction. Waits for the topic and its leaders."""

        def ask() -> dict[int, int]:
            partitions = self.admin.list_topics(topic, timeout=TIMEOUT_S).topics[topic].partitions
            if not partitions:
                return {}
            request = {TopicPartition(topic, number): OffsetSpec.latest() for number in partitions}
            futures = self.admin.list_offsets(request, isolation_level=IsolationLevel.READ_UNCOMMITTED)
            return {place.partition: answer.offset for place, answer in results(futures).items()}

        return wait_until(ask, TIMEOUT_S, f"the topic {topic}", ignoring=(KafkaException,))

    def committed(self, group: str, topic: str) -> dict[int, int]:
        """A group's committed offsets, for the partitions that have one."""
        self.wait_for_coordinator(group, topic)
        answer = results(self.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))[group]
        return {at.partition: at.offset for at in answer.topic_partitions if at.topic == topic and at.offset >= 0}

    def members(self, group: str, topic: str) -> list[Any]:
        self.wait_for_coordinator(group, topic)
        return results(self.admin.describe_consumer_groups([group]))[group].members

    def wait_for_coordinator(self, group: str, topic: str) -> None:
        """An admin client that asks about a group before a new cluster has its coordinator may never get an answer."""
        if self._coordinated:
            return
        with closing(Consumer(self.config | {"group.id": group, "isolation.level": "read_uncommitted"})) as consumer:
            ask = partial(consumer.committed, [TopicPartition(topic, 0)], 5)
            wait_until(ask, TIMEOUT_S, "a group coordinator", ignoring=(KafkaException,))
        self._coordinated = True

    def move_group(self, group: str, topic: str, offsets: Mapping[int, int]) -> None:
        """Set the committed offsets of a group that has no members."""
        self.wait_for_coordinator(group, topic)
        places = [TopicPartition(topic, number, offset) for number, offset in offsets.items()]
        answer = results(self.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, places)]))[group]
        if refused := [place.error for place in answer.topic_partitions if place.error]:
            raise KafkaException(refused[0])

    def trim(self, topic: str, starts: Mapping[int, int]) -> None:
        """Delete the records below these offsets, as retention would."""
        results(self.admin.delete_records([TopicPartition(topic, number, offset) for number, offset in starts.items()]))

    def send(self, topic: str, records: Iterable[Any], config: Mapping[str, Any] | None = None) -> None:
        """Produce `Record`s or bare values in order, and wait until the broker has them all.

        A record with a key and no partition goes where a Java producer would put it.
        """
        failures: list[KafkaError] = []
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.max.bytes": RECORD_BYTES_MAX,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        producer = Producer(self.config | settings | dict(config or {}))
        producer.list_topics(topic, timeout=TIMEOUT_S)  # Or it may learn of the topic only at its next scan, in 1 s.
        for record in records:
            _produce(producer, topic, record if isinstance(record, Record) else Record(record))
        if unsent := producer.flush(TIMEOUT_S):
            raise TimeoutError(f"{unsent} records did not reach {topic} in {TIMEOUT_S} s")
        if failures:
            raise KafkaException(failures[0])

    def read(self, topic: str, timeout: float = TIMEOUT_S) -> list[Record]:
        """Every committed record, by partition and then offset."""
        records = [
            Record(each.value(), each.key(), each.headers(), each.partition(), each.timestamp()[1], each.offset())
            for each in self.scan(topic, timeout)
        ]
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def scan(self, topic: str, timeout: float = TIMEOUT_S, isolation: str = "read_committed") -> Iterator[Message]:
        """Stream the committed records up to the topic's present end, waiting for transactions that are open now.

        Raises TimeoutError after `timeout` seconds without a record.
        """
        ends = self.ends(topic)
        unread = {number for number, end in ends.items() if end > 0}
        settings = {
            "group.id": "testbed",
            "enable.auto.commit": False,
            "isolation.level": isolation,
            "auto.offset.reset": "earliest",
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
        }
        consumer = Consumer(self.config | settings)
        try:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in unread])
            deadline = time.monotonic() + timeout
            while unread:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"Waited {timeout:g} s for the end of {topic}. Is a transaction still open?")
                for message in consumer.consume(10_000, 0.02):
                    error = message.error()
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        raise KafkaException(error)
                    # An EOF also comes in front of an open transaction, so only its offset can tell the end.
                    if message.offset() >= ends[message.partition()]:
                        unread.discard(message.partition())
                    elif error is None:
                        yield message
                        deadline = time.monotonic() + timeout
        finally:
            consumer.close()


def results(futures: Mapping[Any, Any]) -> dict[Any, Any]:
    return {subject: future.result(TIMEOUT_S) for subject, future in futures.items()}


def _encoded(data: Any) -> bytes | str | None:
    return data if data is None or isinstance(data, bytes | str) else json.dumps(data)


def _produce(producer: Producer, topic: str, record: Record) -> None:
    partition = -1 if record.partition is None else record.partition
    options = {"partition": partition, "timestamp": record.timestamp or 0, "headers": list(record.headers or ())}
    while True:
        try:
            producer.produce(topic, _encoded(record.value), _encoded(record.key), **options)
        except BufferError:
            producer.poll(0.05)
        else:
            return
