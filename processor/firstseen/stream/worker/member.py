"""A worker's place in the consumer group, which it must keep up through every long wait."""

from collections.abc import Callable, Collection

from firstseen.errors import Unavailable
from firstseen.stream.ports import Clock, Group, Membership, Partition
from firstseen.stream.signals import Redo, Stopping


class Member:
    def __init__(self, group: Group, clock: Clock, stopping: Callable[[], bool]) -> None:
        self._group, self._clock = group, clock
        self.stopping = stopping
        """Asked often, by the working and the waiting worker alike, so it is also a sign of life."""

    def subscribe(self, topics: Collection[str]) -> None:
        self._group.subscribe(topics)

    def membership(self) -> Membership:
        return self._group.poll()

    def require_unchanged(self, version: int) -> object:
        """Return the group metadata to commit with, unless partitions have moved since that version.

        Rule *fence*: the broker checks a member's generation, not what it owns, so fresh metadata must never vouch
        for records that were read before a rebalance.
        """
        membership = self._group.poll()
        if membership.version != version:
            raise Redo("the group has rebalanced")
        return membership.metadata

    def committed(self, membership: Membership) -> dict[Partition, int]:
        """The group's offsets for these partitions, once no open transaction can move them."""
        while (offsets := self._group.committed(membership.partitions)) is None:
            self.keep_alive()
            self.require_unchanged(membership.version)
        return offsets

    def keep_alive(self) -> None:
        """Stay in the group during a long wait, and give the wait up if asked to stop."""
        self._group.poll()
        self._stop_if_asked()

    def wait(self, seconds: float) -> None:
        """Wait in the group. An outage of Kafka does not cut the wait short."""
        deadline = self._clock.monotonic() + seconds
        while True:
            try:
                self.keep_alive()
            except Unavailable:
                self._stop_if_asked()
            if (left := deadline - self._clock.monotonic()) <= 0:
                return
            self._clock.sleep(min(left, 0.1))

    def _stop_if_asked(self) -> None:
        if self.stopping():
            raise Stopping
