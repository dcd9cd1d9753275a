"""A Kafka cluster in memory: logs, transactions and one consumer group."""

from dataclasses import dataclass, field
from typing import NamedTuple

from firstseen.stream.ports import Limits
from tests.simulation.coordinator import Coordinator

ROOMY = Limits(max_bytes=2**20, ahead_ms=2**63 - 1, behind_ms=2**63 - 1)


class Message(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: list | None = None
    timestamp: int = 1


@dataclass(eq=False)
class Transaction:
    state: str = "open"
    unmarked: list = field(default_factory=list)
    """The logs, and perhaps the group's offsets, that its marker has yet to reach."""


class Log:
    """One partition. A marker takes an offset, and so does a record that was compacted away."""

    def __init__(self):
        self.start = 0
        self.slots = []  # a message and its transaction, or None
        self._open = {}  # each unmarked transaction's first offset

    @property
    def end(self):
        return len(self.slots)

    @property
    def stable_end(self):
        return min(self._open.values(), default=self.end)

    def append(self, message, transaction=None):
        if transaction and transaction not in self._open:
            self._open[transaction] = self.end
            transaction.unmarked.append(self)
        self.slots.append((message, transaction))
        return self.end - 1

    def mark(self, transaction):
        del self._open[transaction]
        self.slots.append(None)

    def committed(self, start, end):
        """The offsets and messages that a read_committed consumer gets."""
        return [
            (offset, slot[0])
            for offset in range(start, min(end, self.stable_end))
            if (slot := self.slots[offset]) and (slot[1] is None or slot[1].state == "committed")
        ]

    def offset_at(self, time_ms):
        later = (at for at in range(self.start, self.end) if self.slots[at] and self.slots[at][0].timestamp >= time_ms)
        return next(later, self.end)

    def compact(self):
        """Keep only each key's last record, and return the offsets of the others."""
        records = self.committed(self.start, self.end)
        last = {message.key: offset for offset, message in records}
        gone = [offset for offset, message in records if last[message.key] != offset]
        for offset in gone:
            self.slots[offset] = None
        return gone


@dataclass
class StoredTopic:
    id: str
    logs: list[Log]
    limits: Limits


class Broker:
    def __init__(self, scheduler, transaction_timeout_s=10, session_timeout_s=10):
        self.scheduler, self.transaction_timeout_s = scheduler, transaction_timeout_s
        self.topics = {}
        self.group = Coordinator(self, session_timeout_s)
        self.producers = {}  # by transactional id: the only writer that may use it
        self.transactions = {}  # by transactional id: its latest
        self.waiting = {}  # the processes that wait for input, as an ordered set
        self.down_until = 0.0
        self.replies_to_lose = 0
        self.fetch_sizes = (1, 3, 20)  # how many records of one partition a fetch may bring
        self.one_partition_at_a_time = False  # as a backlog tends to be read
        self.old_ends = {}  # by partition: what a deposed leader still answers

    def create(self, name, partitions=1, compacted=False):
        topic_id = f"{self.scheduler.rng.getrandbits(64):016x}"
        logs = [Log() for _ in range(partitions)]
        self.topics[name] = StoredTopic(topic_id, logs, ROOMY._replace(compacted=compacted))
        self.group.rebalance_soon()

    def grow(self, name, partitions):
        logs = self.topics[name].logs
        logs += [Log() for _ in range(partitions - len(logs))]
        self.group.rebalance_soon()

    def delete(self, name):
        del self.topics[name]
        self.group.offsets = {partition: at for partition, at in self.group.offsets.items() if partition[0] != name}
        self.group.rebalance_soon()

    def log(self, partition):
        name, number = partition
        topic = self.topics.get(name)
        return topic.logs[number] if topic and number < len(topic.logs) else None

    def wake_readers(self):
        for process in self.waiting:
            process.wake()

    def begin(self):
        transaction = Transaction()
        self.scheduler.after(self.transaction_timeout_s, self.decide, transaction, "aborted")
        return transaction

    def decide(self, transaction, state):
        """The outcome is fixed at once. The partitions hear of it one by one."""
        if transaction.state == "open":
            transaction.state = state
            for place in transaction.unmarked:
                self.scheduler.after(self.scheduler.latency(), self._mark, transaction, place)

    @staticmethod
    def _mark(transaction, place):
        transaction.unmarked.remove(place)
        place.mark(transaction)

    def loses_reply(self):
        lost = self.replies_to_lose > 0
        self.replies_to_lose -= lost
        return lost
