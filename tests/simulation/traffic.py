"""The records of a run. Few keys, close together and over several partitions, so that most verdicts are contested."""

import zlib

from tests.simulation.broker import Message, Transaction
from tests.simulation.sent import Sent

LARGE_BYTES = 400
FIVE_WINDOWS_BYTES = 24_000
"""Room for five windows of the busiest traffic: 24 keys in a window, at 200 bytes each."""

_STEPS_PER_WINDOW = 3


class Traffic:
    def __init__(self, world):
        self._world, self._rng = world, world.rng
        self.sent = []
        self.forgets = []
        self.keys = range(2)
        self._window_ms = world.shape.window_ms or 3000
        self._spread_ms = self._rng.choice((2, 2, 4)) * self._window_ms
        """How far records' times scatter, if they do."""
        self._first_partitions = world.partitions
        self._latest = {}
        self._base_ms = self._last_timestamp = world.scheduler.now_ms

    def next_keys(self):
        self.keys = range(self.keys.stop, self.keys.stop + self._rng.choice((2, 6, 16)))

    def burst(self):
        """Send records of the present keys, and a few of earlier ones."""
        rng = self._rng
        for _ in range(rng.randint(1, len(self.keys) + 1)):
            self._random_record(rng.choice(self.keys))
            if rng.random() < 0.3:
                self._random_record(rng.randrange(self.keys.stop))

    def short_stream(self):
        """A few fetches' worth of records and their copies. The first tombstone comes when batches are under way."""
        for number, (key, is_other) in enumerate(zip("abacdbea", (0, 0, 0, 1, 0, 0, 0, 1))):
            self.send(self._partition_for(key, number // 7), key, self._timestamp(), self._value(is_other))
        partition = self._partition_for("a", 0)
        self.send(partition, "before", self._timestamp(), self._value(False))
        self.send(partition, "a", self._timestamp(), None if self._world.shape.tombstones else self._value(False))
        self.send(partition, "after", self._timestamp(), self._value(False))
        self.send(partition, "a", self._timestamp(), self._value(True))

    def backlog(self, windows=None):
        """Let this many windows pass in steady traffic. By default, that is more than a small Redis can hold."""
        is_tight = self._world.shape.memory and self._world.shape.memory[1] < FIVE_WINDOWS_BYTES
        for step in range((windows or (12 if is_tight else 5)) * _STEPS_PER_WINDOW):
            self._steady(step, new_keys=6 if is_tight and not windows else 0)
            self._world.scheduler.run(self._window_ms / 1000 / _STEPS_PER_WINDOW)

    def _steady(self, step, new_keys):
        """One key keeps firing, a while in each partition by turns. Another changes back and forth."""
        self.send(self._partition_for("alert", step // 4), "alert", self._timestamp(), self._value(False))
        self.send(self._partition_for("price", step), "price", self._timestamp(), self._value(step % 2))
        for key in (f"new{step}.{number}" for number in range(new_keys)):
            self.send(self._partition_for(key), key, self._timestamp(), self._value(False))

    def echo(self, record):
        """Send a copy of a record, perhaps through another partition."""
        self.send(self._partition_for(record.key or "none"), record.key, record.message.timestamp)

    def contest(self):
        """Send a new key through one partition, a few times within the hold. Only its best copy may come out.

        That is promised only while the partition's latest timestamp follows the clock.
        """
        partition, scheduler, first = self._partition_for("contested"), self._world.scheduler, len(self.sent)
        for turn, rank in enumerate(self._rng.sample(range(4), 4)):
            slow_ms = self._rng.choice((0, 500)) if turn else 0  # a gateway whose clock is behind
            copy = self.send(partition, "contested", scheduler.now_ms - slow_ms, rank=rank)
            has_leapt = any(other.log is copy.log and other.time > other.arrived for other in self.sent[first:])
            copy.leads = rank == 3 and not (slow_ms and has_leapt)
            scheduler.run(self._rng.choice((0, 0.04)))

    def send(self, partition, key, timestamp, value=b"1", *, large=False, rank=None):
        headers = [("id", key and key.encode()), ("twice", None), ("twice", b"")]
        if self._world.shape.has("hold"):
            headers.append(("rank", b"%d" % (self._rng.randrange(5) if rank is None else rank)))
        headers += [("padding", bytes(LARGE_BYTES))] * large
        kafka_key = None if self._world.shape.kafka_keys == "null" else (key or "none").encode()
        return self._append(partition, key, Message(value, kafka_key, headers, timestamp))

    def _append(self, partition, key, message):
        world = self._world
        log = world.broker.log(partition)
        message = message._replace(headers=[*message.headers, ("serial", b"%d" % len(self.sent))])
        record = Sent(len(self.sent), key, message, log, log.append(message), world.scheduler.now_ms)
        record.behind = self._latest.get(log, 0)
        self._latest[log] = max(record.behind, message.timestamp)
        self.sent.append(record)
        world.scheduler.note(f"#{record.serial} {partition[0]}:{partition[1]}:{record.offset} {record}")
        world.broker.wake_readers()
        return record

    def hold_up(self, partition, seconds):
        """Write a record in an upstream transaction, which is aborted after this time."""
        broker, transaction = self._world.broker, Transaction()
        message = Message(b"1", b"aborted", [("id", b"k%d" % self.keys[0])], broker.scheduler.now_ms)
        broker.log(partition).append(message, transaction)
        broker.scheduler.after(seconds, broker.decide, transaction, "aborted")

    def _partition_for(self, key, turn=None):
        shape, partitions = self._world.shape, self._world.partitions
        # Readings with scattered times have no order but that of a partition, so each entity keeps to one.
        if shape.kafka_keys == "partitioned" or (shape.mode == "changes" and shape.scattered):
            topic, number = self._first_partitions[zlib.crc32(key.encode()) % len(self._first_partitions)]
            return topic, number % len(self._world.broker.topics[topic].logs)
        return self._rng.choice(partitions) if turn is None else partitions[turn % len(partitions)]

    def _timestamp(self):
        """The present time. Most readings get a millisecond each, or few of them would have an order."""
        step = self._world.shape.mode == "changes" and self._rng.random() < 0.95
        self._last_timestamp = max(self._world.scheduler.now_ms, self._last_timestamp + step)
        return self._last_timestamp

    def _value(self, is_other):
        if self._world.shape.has("tolerance"):
            volts = 3.32 if is_other else self._rng.choice((3.3, 3.304))
            return b'{"volts":%.3f,"temp":%.1f}' % (volts, self._rng.choice((20, 20.3, 20.6)))
        return b"2" if is_other else b"1"

    def _rival(self, partition, key, timestamp):
        if partition in self._world.partitions:
            self.send(partition, key, timestamp + 1 if self._world.shape.scattered else self._timestamp())

    def _random_record(self, number):
        shape, rng = self._world.shape, self._rng
        key = f"k{number}" if shape.mode == "first" else f"k{number % 5}"
        partition, timestamp = self._partition_for(key), self._timestamp()
        value = None if shape.tombstones and rng.random() < 0.05 else self._value(rng.random() < 0.35)
        if shape.scattered and shape.mode == "first":
            # Whole tenths of a window, so that records are often exactly one window apart.
            timestamp = self._base_ms + rng.randint(0, 10) * self._spread_ms // 10
        elif shape.scattered and rng.random() < 0.2:
            timestamp -= rng.randrange(self._spread_ms)
        if rng.random() < 0.03:
            self.send(partition, None, timestamp, value)
        elif shape.has("only") and rng.random() < 0.1:
            self.send(partition, key, timestamp, b'{"kind":"other"}').excluded = True
        elif rng.random() < 0.004:
            self.hold_up(partition, rng.random())
        else:
            self.send(partition, key, timestamp, value, large=shape.mode == "first" and rng.random() < 0.3)
            if shape.has("hold") and rng.random() < 0.6:
                self._world.scheduler.after(rng.random() * 0.15, self._rival, partition, key, timestamp)
