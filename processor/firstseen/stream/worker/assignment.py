"""What a worker may rely on from the moment it resumes at the marks until anything goes wrong."""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass

from firstseen.model.claims import Claim
from firstseen.rules.lookback import Delete
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Mark
from firstseen.stream.ports import OffsetRange, Partition
from firstseen.stream.signals import Redo
from firstseen.stream.worker.memory.shed_claims import ShedClaims
from firstseen.stream.worker.outputs import Outputs


@dataclass
class Assignment:
    """A worker's partitions, in one epoch and one version of the group. It is dropped whole on any failure."""

    epoch: int
    membership_version: int
    catalog: Catalog
    outputs: Outputs
    marks: dict[int, Mark]
    """The committed marks of the sources that it owns."""

    claimed_to: Mapping[int, int]
    """By source, the offset below which records may have held claims in Redis when the assignment began."""

    borrowed: Mapping[int, set[int]]
    """By source, the offsets whose claims a restore loaded while they were undecided."""

    shed: ShedClaims
    deletes: dict[int, Delete | None]
    """Each source's last Debezium delete event as far as the input is read, which is ahead of what is judged."""

    changelogs: Collection[str]
    """The inputs that readers fold into a table by Kafka key."""

    created_at: int
    topics: Mapping[int, tuple[str, str]]
    """By checksum, the name and id of every topic that the pipeline has read."""

    offline: Set[Partition] = frozenset()
    """Its partitions that had no leader when it began. It does not read them, and has no marks for them."""

    held_topics: Set[str] = frozenset()
    """On an event bus, the topics that wait for a person. It does not read their partitions either."""

    began_at: int = 0
    """By the worker's clock. Any restore of its epoch came before."""

    def ranges(self, ends: Mapping[int, int]) -> list[OffsetRange]:
        return [OffsetRange(source, self.marks[source].offset, end) for source, end in ends.items()]

    def arrived_after(self, source: int) -> int:
        """A time before the source's unread records reached Kafka, or 0 for those that may predate the pipeline."""
        caught_up = self.marks[source].caught_up
        return caught_up if caught_up > self.created_at else 0

    def topic_of(self, claim: Claim) -> tuple[str, str]:
        if claim.topic_checksum not in self.topics:
            # Another worker has seen a new topic first. If it is gone again, resuming starts an epoch without it.
            raise Redo("an original is in a topic that this worker has not seen yet")
        return self.topics[claim.topic_checksum]

    def advance(self, committed: Mapping[int, Mark]) -> None:
        self.marks |= committed
