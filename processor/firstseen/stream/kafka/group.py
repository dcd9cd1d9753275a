"""A worker's place in the consumer group."""

import logging
import time
from collections.abc import Collection
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from firstseen.errors import FirstseenError
from firstseen.stream.kafka.clients import DENIED, Clients
from firstseen.stream.ports import Membership, Partition

log = logging.getLogger("firstseen")

RELEASE_PATIENCE_S = 65.0  # longer than the longest session that brokers allow by default
_REJOIN_PAUSE_S = 1
_CLASSIC = {
    "partition.assignment.strategy": "cooperative-sticky",
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,
}


class KafkaGroup:
    """See `firstseen.stream.ports.Group`. Its consumer keeps every partition paused: a `KafkaReader` reads them."""

    def __init__(self, clients: Clients, instance_id: str | None) -> None:
        self._clients = clients
        defaults: dict[str, Any] = {"group.protocol": "classic", "fetch.max.bytes": 2**20, "fetch.message.max.bytes": 1}
        if clients.given.get("group.protocol", "classic").lower() == "classic":
            defaults |= _CLASSIC
        # The group's leader finds new partitions by this refresh.
        defaults["topic.metadata.refresh.interval.ms"] = min(max(clients.settings.grace // 8, 1000), 5000)
        self._config = defaults, ({"group.instance.id": instance_id} if instance_id else {})
        self._consumer = clients.consumer(*self._config)
        self._refused_since: float | None = None
        self._rejoin_at: float | None = None
        self._topics: list[str] = []
        self._version = 0
        self._owned: frozenset[Partition] = frozenset()

    def subscribe(self, topics: Collection[str]) -> None:
        if sorted(topics) == self._topics:
            return
        self._topics = sorted(topics)
        if self._rejoin_at is None:
            self._join()

    def _join(self) -> None:
        with self._clients.explaining("join the group"):
            if self._topics:
                self._consumer.subscribe(self._topics, on_assign=self._gain, on_revoke=self._lose, on_lost=self._lose)
            else:
                self._consumer.unsubscribe()

    def poll(self) -> Membership:
        version = self._version
        if self._rejoin_at is not None and time.monotonic() > self._rejoin_at:
            self._rejoin_at = None
            self._join()
        try:
            for event in self._consumer.consume(1000, 0):
                error = event.error()
                if error and _is_unreleased(error):
                    self._await_release()
                    break
                if error:
                    self._check(error)
            if self._version != version:
                self._consumer.pause(self._consumer.assignment())
            return Membership(self._version, self._owned, self._consumer.consumer_group_metadata())
        except KafkaException as failure:
            self._check(failure.args[0])
            raise self._clients.explain(failure.args[0], "keep this worker in its group") from None

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int] | None:
        if not partitions:
            return {}
        try:
            offsets = self._consumer.committed([TopicPartition(*partition) for partition in partitions], 2)
        except KafkaException as failure:
            if failure.args[0].code() in (KafkaError._TIMED_OUT, KafkaError.UNSTABLE_OFFSET_COMMIT):
                return None
            raise self._clients.explain(failure.args[0], "read the group's offsets") from None
        if any(offset.error for offset in offsets):
            return None
        return {(offset.topic, offset.partition): offset.offset for offset in offsets if offset.offset >= 0}

    def close(self) -> None:
        self._consumer.close()

    def _gain(self, _: object, partitions: list[TopicPartition]) -> None:
        self._refused_since = None
        if partitions:
            self._owned |= {(each.topic, each.partition) for each in partitions}
            self._version += 1

    def _lose(self, _: object, partitions: list[TopicPartition]) -> None:
        if partitions:
            self._owned -= {(each.topic, each.partition) for each in partitions}
            self._version += 1

    def _await_release(self) -> None:
        """Under KIP-848 a killed member keeps its id until its session ends. Only time tells it from a twin."""
        now, settings = time.monotonic(), self._clients.settings
        taken = f"Another member of the group {settings.pipeline} has --instance-id {settings.instance_id}"
        if self._refused_since is None:
            self._refused_since = now
            log.warning("%s. If it was killed, Kafka will release the id. Waiting; nothing is lost.", taken)
        if now - self._refused_since > RELEASE_PATIENCE_S:
            raise FirstseenError(f"{taken}, and is still there. Give each machine its own --instance-id.")
        refused, self._consumer = self._consumer, self._clients.consumer(*self._config)
        refused.close()
        self._owned, self._version = frozenset(), self._version + bool(self._owned)
        self._rejoin_at = now + _REJOIN_PAUSE_S

    def _check(self, error: KafkaError) -> None:
        """The client gets over any other error by itself."""
        words, name = self._clients.words(error), self._clients.settings.pipeline
        if error.code() in DENIED:
            raise self._clients.explain(error, f"read as the group {name}")
        if error.code() in (KafkaError.INCONSISTENT_GROUP_PROTOCOL, KafkaError.INVALID_SESSION_TIMEOUT):
            raise FirstseenError(
                f"Kafka refused this worker a place in the group {name} ({words}). Check -X and --name."
            )
        if error.fatal() or error.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
            advice = " Give each machine its own --instance-id." if self._clients.settings.instance_id else ""
            raise FirstseenError(f"Kafka has put this worker out of the group {name} ({words}).{advice}")


def _is_unreleased(error: KafkaError) -> bool:
    """The client reports it as `_FATAL`, with the broker's code only in the words."""
    return error.code() == KafkaError.UNRELEASED_INSTANCE_ID or "instance ID is still used" in error.str()
