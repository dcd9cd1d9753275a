"""A steady stream into the input, and the record of all that was sent."""

import random
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Literal

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from testbed.process import Resource
from testbed.topics import TIMEOUT_S, Topics
from testbed.workload import events

NUMBER_HEADER = "n"
SILENCE_S = 4
Stream = Literal["orders", "readings", "alerts", "uplinks"]
_GATEWAYS = 3
_TICK_S = 0.05
_DEVICES_A_PARTITION = 50


@dataclass(slots=True)
class Sent:
    """One record. Its index among all that were sent goes with it as a header, so no two are alike."""

    id: bytes
    key: bytes
    value: bytes
    timestamp: int
    partition: int
    life: int
    """How many times the topic had been recreated."""

    offset: int | None = None


class Load(Resource):
    """Sends orders, a tenth of them retries, or `readings`, most of them unchanged, or `alerts` that fire and fall
    silent, or `uplinks` that several gateways hear.

    A retry goes to any partition, so that workers race for its key, unless `keyed` sends it after its original.
    """

    def __init__(self, topics: Topics, topic: str, rate: int, seed: int, *, stream: Stream, keyed: bool) -> None:
        self.sent: list[Sent] = []
        self.life = 0
        self._topics, self._topic, self._rate, self._keyed = topics, topic, rate, keyed
        self._chance = random.Random(seed)
        # Retries reach back five seconds, so that many have their original on the other side of a fault.
        self._orders = events(seed, reach=5 * rate)
        makers = {"orders": self._order, "readings": self._reading, "alerts": self._alert, "uplinks": self._uplink}
        self._next = makers[stream]
        self._strengths: list[int] = []
        self._states: dict[bytes, int] = {}
        self._lock = threading.Lock()
        self._done = threading.Event()
        self._error: Exception | None = None

    def _open(self) -> None:
        self._connect()
        self._thread = threading.Thread(target=self._stream, daemon=True)
        self._thread.start()
        self._cleanup.callback(self._done.set)

    def burst(self, count: int) -> None:
        with self._lock:
            for _ in range(count):
                identity, key, value, partition = self._next()
                sent = Sent(identity, key, value, int(time.time() * 1000), partition, self.life)
                options = {"timestamp": sent.timestamp, "headers": [(NUMBER_HEADER, b"%d" % len(self.sent))]}
                self._producer.produce(self._topic, value, key, partition, partial(self._delivered, sent), **options)
                self.sent.append(sent)
            self._producer.poll(0)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold the stream while the topic is changed, and then look at the topic afresh."""
        with self._lock:
            self._flush()
            yield
            self._connect()

    def finish(self) -> None:
        """Stop, with every record acknowledged."""
        self._done.set()
        self._thread.join()
        self._flush()

    def check(self) -> None:
        if self._error:
            raise RuntimeError(f"the load could not be sent: {self._error}")

    def _connect(self) -> None:
        self.partitions = len(self._topics.ends(self._topic))
        settings = {"enable.idempotence": True, "linger.ms": 20, "queue.buffering.max.messages": 0}
        self._producer = Producer(self._topics.config | settings)
        self._producer.list_topics(self._topic, timeout=TIMEOUT_S)

    def _flush(self) -> None:
        if unsent := self._producer.flush(TIMEOUT_S):
            raise TimeoutError(f"{unsent} records did not reach {self._topic}")
        self.check()

    def _stream(self) -> None:
        due = time.monotonic()
        try:
            while not self._done.wait(due - time.monotonic()):
                self.burst(max(round(self._rate * _TICK_S), 1))
                due = max(due + _TICK_S, time.monotonic())
        except KafkaException as error:
            self._error = error

    def _delivered(self, sent: Sent, error: KafkaError | None, message: Message) -> None:
        if error:
            self._error = KafkaException(error)
        # A batch that was sent again may be acknowledged without its offset.
        sent.offset = -1 if message.offset() is None else message.offset()

    def _order(self) -> tuple[bytes, bytes, bytes, int]:
        order = next(self._orders)
        place = zlib.crc32(order.id) if self._keyed else self._chance.getrandbits(32)
        return order.id, order.id, order.value, place % self.partitions

    def _alert(self) -> tuple[bytes, bytes, bytes, int]:
        """Each fires for twice as long as it is then silent. One record in ten strays to another partition."""
        number = (
            3 * self._chance.randrange(_DEVICES_A_PARTITION)
            + (int(time.time() / SILENCE_S) + self._chance.randrange(2)) % 3
        )
        name, strays = b"alert-%d" % number, not self._keyed and self._chance.random() < 0.1
        place = self._chance.getrandbits(32) if strays else zlib.crc32(name)
        key = b"%b/%d" % (name, len(self.sent) // 100)
        return name, key, b'{"id":"%b","n":%d}' % (name, len(self.sent)), place % self.partitions

    def _uplink(self) -> tuple[bytes, bytes, bytes, int]:
        self._strengths = self._strengths or self._chance.sample(range(100, 1000), _GATEWAYS)
        frame = b"frame-%d" % (len(self.sent) // _GATEWAYS)
        value = b'{"id":"%b","rssi":%d}' % (frame, self._strengths.pop())  # so the greatest value is the strongest
        return frame, frame, value, zlib.crc32(frame) % self.partitions

    def _reading(self) -> tuple[bytes, bytes, bytes, int]:
        partition = self._chance.randrange(self.partitions)
        device = b"device-%d-%d" % (partition, self._chance.randrange(_DEVICES_A_PARTITION))
        state = self._states[device] = self._states.get(device, 0) ^ (self._chance.random() < 0.3)
        # Under this Kafka key, compaction thins a device's readings out and leaves plenty to judge.
        key = b"%b/%d" % (device, len(self.sent) // 100)
        return device, key, b'{"id":"%b","on":%d}' % (device, state), partition
