"""One deduplicator at work under load, with the means to harm it and to see it recover."""

import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
from confluent_kafka import Consumer, ConsumerGroupState, KafkaException, TopicPartition

from chaos.load import SILENCE_S, Load, Stream
from chaos.oracle import Waivers
from testbed.command import Command
from testbed.kafka import Kafka
from testbed.pipeline import Pipeline
from testbed.process import Resource
from testbed.proxy import Proxy
from testbed.topics import TIMEOUT_S, results
from testbed.waiting import wait_until
from testbed.workload import KEY_FIELD

T = TypeVar("T")
PATIENCE_S = 180
_POLL_S = 0.1
_BURST = 1500


class Failure(Exception):
    """A fault did not bite, or the pipeline did not get over it."""


@dataclass(frozen=True)
class Variant:
    """What is under test: a mode, a store and a server for firstseen, or the textbook recipe."""

    name: str
    mode: str = "first"
    store: str = "exact"
    textbook: bool = False
    kvrocks: bool = False
    sliding: bool = False
    best: bool = False

    @property
    def stream(self) -> Stream:
        return (
            "alerts" if self.sliding else "uplinks" if self.best else "readings" if self.mode == "changes" else "orders"
        )

    def window_s(self, usual_s: int) -> int:
        """A window slides only if it is shorter than the run."""
        return min(usual_s, SILENCE_S - 1) if self.sliding else usual_s

    @property
    def flags(self) -> list[str]:
        sizing = ["--expected-keys", "1000000"] if self.store == "bloom" else []
        rule = ["--sliding"] if self.sliding else ["--keep", "max:rssi", "--hold", "200ms"] if self.best else []
        return ["--key", KEY_FIELD, "--mode", self.mode, "--store", self.store, *sizing, *rule]


@dataclass
class Stage(Resource):
    pipeline: Pipeline
    variant: Variant
    flags: list[str]
    sizes: tuple[int, ...]
    """How many workers each machine's command runs."""

    load: Load
    redis: Any
    """A server, a Sentinel or a Cluster."""

    proxy: Proxy | None
    kafka: Kafka | None
    """Only where the brokers are this stage's own to harm."""

    def __post_init__(self) -> None:
        self.topics = self.pipeline.topics
        if self.variant.textbook:
            self.sizes = (1,) * sum(self.sizes)
        self.machines: dict[int, Command] = {}
        self.waivers = Waivers()
        self.recoveries_s: list[float] = []
        self._commands: list[Command] = []

    def _open(self) -> None:
        self.topics.wait_for_coordinator(self.pipeline.name, self.pipeline.input)
        config = self.topics.config | {"group.id": self.pipeline.name, "isolation.level": "read_uncommitted"}
        self._onlooker = self._cleanup.enter_context(closing(Consumer(config)))
        self.start_all()

    @property
    def log(self) -> str:
        return "".join(command.output for command in self._commands)

    def start(self, machine: int) -> None:
        if self.variant.textbook:
            command = Command(*self.pipeline.args(), module="testbed.textbook")
        else:
            command = Command("run", *self.pipeline.args(*self.flags, "--workers", self.sizes[machine]))
        self.machines[machine] = self._cleanup.enter_context(command)
        self._commands.append(command)

    def start_all(self) -> None:
        for machine in range(len(self.sizes)):
            self.start(machine)

    def stop(self, machine: int) -> None:
        if status := self.machines.pop(machine).stop().returncode:
            raise Failure(f"a command ended with status {status} on SIGTERM")

    def stop_all(self) -> None:
        for machine in list(self.machines):
            self.stop(machine)

    def kill(self, machine: int) -> None:
        """Kill a supervisor and its workers at once."""
        self.require(self.machines.pop(machine).kill().returncode == -signal.SIGKILL, "the command had ended already")

    def kill_all(self) -> None:
        for machine in list(self.machines):
            self.kill(machine)

    def workers(self) -> list[psutil.Process]:
        """Oldest first."""
        return [psutil.Process(pid) for command in self.machines.values() for pid in command.workers()]

    def require(self, condition: object, otherwise: str) -> None:
        if not condition:
            raise Failure(f"the fault did not bite: {otherwise}")

    def wait(self, condition: Callable[[], T | None], what: str) -> T:
        def check() -> T | None:
            if ended := [command for command in self.machines.values() if not command.running]:
                raise Failure(f"a command ended with status {ended[0].wait().returncode} before {what}")
            self.load.check()
            return condition() or time.sleep(_POLL_S)

        return wait_until(check, PATIENCE_S, what, ignoring=(KafkaException, TimeoutError))

    @contextmanager
    def noticed(self, pattern: str) -> Iterator[None]:
        """Require firstseen to log one more line like this, in the block or after it. The textbook notices nothing."""
        before = len(re.findall(pattern, self.log))
        yield
        if not self.variant.textbook:
            self.wait(lambda: len(re.findall(pattern, self.log)) > before, f"the log line {pattern!r}")

    def committed(self) -> dict[int, int]:
        """Through a consumer, since the admin client crashes the process if the coordinator dies during its call."""
        partitions = [TopicPartition(self.pipeline.input, number) for number in range(self.load.partitions)]
        return {at.partition: at.offset for at in self._onlooker.committed(partitions, TIMEOUT_S) if at.offset >= 0}

    def wait_for_members(self, count: int | None = None) -> None:
        """Wait until the group has so many workers, by default all, each with some partitions."""
        count, name = sum(self.sizes) if count is None else count, self.pipeline.name

        def settled() -> bool:
            group = results(self.topics.admin.describe_consumer_groups([name]))[name]
            stable = group.state == (ConsumerGroupState.STABLE if count else ConsumerGroupState.EMPTY)
            return stable and len(group.members) == count and all(m.assignment.topic_partitions for m in group.members)

        self.wait(settled, f"the group to have {count} workers")

    def flow(self) -> None:
        """Wait until every partition has committed a record that is sent from now on."""
        first, sent = len(self.load.sent), self.load.sent
        goals: dict[int, int] = {}

        def reached() -> bool:
            nonlocal first
            while first < len(sent) and len(goals) < self.load.partitions and sent[first].offset is not None:
                if sent[first].offset >= 0:
                    goals.setdefault(sent[first].partition, sent[first].offset)
                first += 1
            committed = self.committed()
            return len(goals) == self.load.partitions and all(committed.get(at, 0) > goals[at] for at in goals)

        self.wait(reached, "every partition to flow")

    @contextmanager
    def recovering(self) -> Iterator[None]:
        """Count the seconds from the start of the block until, after its end, every partition flows."""
        began = time.monotonic()
        yield
        self.flow()
        self.recoveries_s.append(time.monotonic() - began)

    def mid_batch(self, server: Any = None) -> None:
        """Send a burst, and return as soon as Redis is at work on it: keys are claimed, and not yet published."""
        with (server or self.redis).client() as client:

            def received() -> int:
                return client.info("stats")["total_net_input_bytes"]

            self.load.burst(_BURST)
            goal = received() + 20 * _BURST
            with suppress(TimeoutError):  # it was quicker than we were, and the steady stream must do
                wait_until(lambda: received() > goal, 2)

    def waive(self, gaps: dict[int, range]) -> int:
        """Note offsets that will never be read, by partition, and return the number of records there."""
        for number, sent in enumerate(self.load.sent):
            if sent.offset is not None and sent.offset in gaps[sent.partition]:
                self.waivers.removed.add(number)
            elif sent.offset is not None and sent.offset < gaps[sent.partition].start:
                self.waivers.decided_before.add(number)
        return len(self.waivers.removed)
