"""The consumer group: who may own which partition, and its offsets."""

from dataclasses import dataclass, field

from firstseen.errors import Unavailable
from firstseen.stream.ports import Membership
from tests.simulation.scheduler import REFUSED


@dataclass(eq=False)
class Member:
    process: object
    topics: list[str]
    due: set = field(default_factory=set)
    owned: set = field(default_factory=set)


class Coordinator:
    """Rebalances are cooperative: a partition moves once its owner has given it up, or has been put out."""

    def __init__(self, broker, session_timeout_s):
        self._broker, self._scheduler = broker, broker.scheduler
        self.session_timeout_s = session_timeout_s
        self.members = []
        self.generation = 0
        self.offsets = {}
        self.pending = {}  # by transaction

    def join(self, member):
        self.members.append(member)
        self.rebalance_soon()

    def expel(self, process):
        if any(member.process is process for member in self.members):
            self.members = [member for member in self.members if member.process is not process]
            self.rebalance_soon()

    def rebalance_soon(self):
        self._scheduler.after(self._scheduler.rng.uniform(0, 0.1), self._rebalance)

    def _rebalance(self):
        rng = self._scheduler.rng
        self.generation += 1
        members = rng.sample(self.members, len(self.members))
        for member in members:
            member.due = set()
        for name, topic in self._broker.topics.items():
            if readers := [member for member in members if name in member.topics]:
                for number in range(len(topic.logs)):
                    min(readers, key=lambda member: len(member.due)).due.add((name, number))

    def accepts(self, metadata):
        """Like Kafka, it checks the member and the generation, and not whose partitions the offsets are for."""
        member, generation = metadata
        return member in self.members and generation == self.generation

    def add_offsets(self, transaction, offsets):
        self.pending[transaction] = dict(offsets)
        transaction.unmarked.append(self)

    def mark(self, transaction):
        offsets = self.pending.pop(transaction)
        if transaction.state == "committed":
            self.offsets |= offsets


class FakeGroup:
    """See `firstseen.stream.ports.Group`."""

    def __init__(self, broker, process):
        self._broker, self._group, self._process = broker, broker.group, process
        self._member = Member(process, [])
        self._version = 0

    def subscribe(self, topics):
        self._process.call("subscribe")
        if sorted(topics) != self._member.topics:
            self._member.topics = sorted(topics)
            self._group.rebalance_soon()

    def poll(self):
        self._process.call("group poll")
        group, member, scheduler = self._group, self._member, self._broker.scheduler
        if scheduler.now < self._broker.down_until and scheduler.rng.random() < 0.1:
            raise Unavailable("Kafka could not keep this worker in its group.")
        if member.topics and member not in group.members:
            self._version += bool(member.owned)
            self._member = member = Member(self._process, member.topics)
            group.join(member)
        if member.owned != member.due:
            owned = member.due.difference(*(other.owned for other in group.members if other is not member))
            group.generation += not member.owned <= owned
            self._version += owned != member.owned
            member.owned = owned
        return Membership(self._version, frozenset(member.owned), (member, group.generation))

    def committed(self, partitions):
        down = self._process.call("committed", (REFUSED,)) or self._broker.scheduler.now < self._broker.down_until
        if down or any(partition in offsets for offsets in self._group.pending.values() for partition in partitions):
            self._process.sleep(0.2)
            return None
        return {partition: at for partition, at in self._group.offsets.items() if partition in partitions}

    def close(self):
        self._process.call("leave")
        self._group.expel(self._process)
