"""Asking a consumer group's coordinator, from outside the group.

librdkafka's admin client aborts its process if the coordinator dies during a call. So those calls are made in a child
process, and a call that ends the child is made again in a new one.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from firstseen.errors import Unavailable
from firstseen.stream.journal.ledger import InternalTopics
from firstseen.stream.kafka import coordinator_process
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.ports import Partition

_PATIENCE_S = coordinator_process.TIMEOUT_S
_NO_COORDINATOR = (
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError._TRANSPORT,
)
_NO_SUCH_PARTITION = 2**30


class GroupMember(msgspec.Struct):
    id: str
    client_id: str
    host: str
    partitions: list[Partition]


class Coordinator:
    """A group that does not exist has no members and no offsets."""

    def __init__(self, clients: Clients) -> None:
        self._clients, self._pipeline = clients, clients.settings.pipeline
        self._child: subprocess.Popen[str] | None = None
        self._consumer: Consumer | None = None
        self._has_answered = False

    def members(self, group: str) -> list[GroupMember]:
        with self._clients.explaining(f"describe the group {group}"):
            return msgspec.convert(self._ask("members", group), list[GroupMember])

    def offsets(self, group: str) -> dict[Partition, int]:
        with self._clients.explaining(f"read the offsets of the group {group}"):
            return {(topic, number): offset for topic, number, offset in self._ask("offsets", group)}

    def own_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The pipeline's offsets for these partitions. A consumer asks, so it takes no child process."""
        if not partitions:
            return {}
        with self._clients.explaining(f"read the offsets of the group {self._pipeline}"):
            self._onlooker().poll(0)
            found = self._onlooker().committed([TopicPartition(*partition) for partition in partitions], 10)
        return {(at.topic, at.partition): at.offset for at in found if at.offset >= 0}

    def may_commit(self) -> bool:
        """Commit an offset for a partition that cannot exist. Kafka checks the right first, and stores nothing."""
        with self._clients.explaining(f"find the group {self._pipeline}"):
            try:
                self._ask("commit", self._pipeline, InternalTopics.of(self._pipeline).marks, _NO_SUCH_PARTITION, 0)
            except KafkaException as failure:
                if failure.args[0].code() < 0:  # the client's own error, and no answer of the broker's
                    raise
                return bool(failure.args[0].code() != KafkaError.GROUP_AUTHORIZATION_FAILED)
        return True

    def delete(self) -> None:
        """Delete the pipeline's group. Kafka refuses if it has members."""
        with self._clients.explaining(f"delete the group {self._pipeline}"):
            self._ask("delete", self._pipeline)

    def close(self) -> None:
        self._end_child()
        consumer, self._consumer = self._consumer, None
        if consumer is not None:
            consumer.close()

    def _ask(self, call: str, *arguments: object) -> Any:
        deadline = time.monotonic() + _PATIENCE_S
        while True:
            self._wait_for_coordinator(deadline)
            reply = self._exchange({"call": call, "arguments": arguments} | self._clients.portable_admin())
            if "answer" in reply or reply["code"] == KafkaError.GROUP_ID_NOT_FOUND:
                return reply.get("answer", [])
            if reply["code"] not in _NO_COORDINATOR or time.monotonic() > deadline:
                raise KafkaException(KafkaError(reply["code"], reply["reason"]))
            self._has_answered = False
            self._end_child()  # its client would go on asking the broker that it knew as the coordinator
            time.sleep(0.2)

    def _exchange(self, request: dict[str, Any]) -> dict[str, Any]:
        """The request holds secrets, so it goes through a pipe and not on the command line."""
        if self._child is None:
            self._child = subprocess.Popen(
                [sys.executable, "-P", coordinator_process.__file__],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )  # fmt: skip
        assert self._child.stdin is not None
        assert self._child.stdout is not None
        with suppress(BrokenPipeError):
            print(json.dumps(request), file=self._child.stdin, flush=True)
        line = self._child.stdout.readline()
        return json.loads(line) if line else {"code": KafkaError._TRANSPORT, "reason": "the coordinator went away"}

    def _end_child(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with suppress(BrokenPipeError), child:
                child.kill()

    def _onlooker(self) -> Consumer:
        if self._consumer is None:
            self._consumer = self._clients.consumer({}, {"isolation.level": "read_uncommitted"})  # waits for no commit
        return self._consumer

    def _wait_for_coordinator(self, deadline: float) -> None:
        """The admin client looks for it for a third of a second, and then waits in vain. A consumer keeps looking.
        On a new cluster, looking is what creates the coordinator."""
        while not self._has_answered:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Kafka at {self._clients.settings.brokers} has no coordinator for the group {self._pipeline}. "
                    "Check that its brokers are up, and are at least as many as offsets.topic.replication.factor."
                )
            try:
                self._onlooker().committed([TopicPartition(InternalTopics.of(self._pipeline).marks, 0)], 1)
            except KafkaException as failure:
                absent = failure.args[0].code() in (KafkaError._TIMED_OUT, *_NO_COORDINATOR)
                if absent and self._onlooker().poll(0) is None:
                    continue
            self._has_answered = True  # perhaps with a refusal, which the admin client will put into words
