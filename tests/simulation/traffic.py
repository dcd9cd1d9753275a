"""The records of a run. Few keys, close together and over several partitions, so that most verdicts are contested."""

from tests.simulation.broker import Message, Transaction
from tests.simulation.checker import Sent

LARGE_BYTES = 400


class Traffic:
    def __init__(self, world):
        self._world, self._rng = world, world.rng
        self.sent = []
        self.forgets = []
        self.keys = range(2)
        self._spread_ms = self._rng.choice((0, 2, 2, 4)) * (world.shape.window_ms or 3000)
        """How far records' times scatter. At 0 they are the times of arrival."""
        self._tombstones = self._rng.choice((0, 1))  # they excuse some repeats, so only half of the runs have any
        self._latest = {}
        self._base_ms = world.scheduler.now_ms

    def next_keys(self):
        self.keys = range(self.keys.stop, self.keys.stop + self._rng.choice((2, 6, 16)))

    def burst(self):
        """Send records of the present keys, and a few of earlier ones."""
        rng = self._rng
        for _ in range(rng.randint(1, len(self.keys) + 1)):
            self._random_record(rng.choice(self.keys))
            if rng.random() < 0.3:
                self._random_record(rng.randrange(self.keys.stop))

    def echo(self, record):
        """Send a copy of a record, perhaps through another partition."""
        self.send(self._rng.choice(self._world.partitions), record.key, record.message.timestamp)

    def contest(self):
        """Send a new key through one partition, a few times within the hold. Only its best copy may come out."""
        partition, scheduler = self._rng.choice(self._world.partitions), self._world.scheduler
        for rank in self._rng.sample(range(4), 4):
            self.send(partition, "contested", scheduler.now_ms, rank=rank).leads = rank == 3
            scheduler.run(self._rng.choice((0, 0.04)))

    def send(self, partition, key, timestamp, value=b"1", *, roams=True, large=False, rank=None):
        world = self._world
        log = world.broker.log(partition)
        headers = [("id", key and key.encode()), ("serial", b"%d" % len(self.sent)), ("twice", None), ("twice", b"")]
        if world.shape.has("hold"):
            headers.append(("rank", b"%d" % (self._rng.randrange(5) if rank is None else rank)))
        headers += [("padding", bytes(LARGE_BYTES))] * large
        message = Message(value, (key or "none").encode(), headers, timestamp)
        record = Sent(len(self.sent), key, message, log, log.append(message), world.scheduler.now_ms, roams)
        record.behind = self._latest.get(log, 0)
        self._latest[log] = max(record.behind, timestamp)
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

    def _rival(self, partition, key, timestamp):
        if partition in self._world.partitions:
            self.send(partition, key, timestamp)

    def _random_record(self, number):
        world, rng = self._world, self._rng
        partition, now = rng.choice(world.partitions), world.scheduler.now_ms
        value = rng.choices((b"1", b"2", None), (12, 7, self._tombstones))[0]
        if value and world.shape.has("tolerance"):
            value = b'{"volts":%.3f,"temp":%.1f}' % (rng.choice((3.3, 3.304, 3.32)), rng.choice((20, 20.3, 20.6)))
        if rng.random() < 0.03:
            self.send(partition, None, now, value)
        elif rng.random() < 0.004:
            self.hold_up(partition, rng.random())
        elif world.shape.mode == "first":
            # Whole tenths of a window, so that records are often exactly one window apart.
            timestamp = self._base_ms + rng.randint(0, 10) * self._spread_ms // 10 if self._spread_ms else now
            self.send(partition, f"k{number}", timestamp, value, large=rng.random() < 0.3)
            if world.shape.has("hold") and rng.random() < 0.6:
                world.scheduler.after(rng.random() * 0.15, self._rival, partition, f"k{number}", timestamp + 1)
        elif rng.random() < 0.1:
            self.send(partition, "roamer", now, value)
        else:
            entity = f"e{number % 3}@{world.broker.topics[partition[0]].id[:6]}:{partition[1]}"
            self.send(partition, entity, now, value, roams=False)
