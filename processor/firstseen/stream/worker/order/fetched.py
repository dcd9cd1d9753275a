"""Judging records in whatever order Kafka delivers them. The other orders build on this one."""

from collections.abc import Mapping
from dataclasses import dataclass

from firstseen.identity import Identity
from firstseen.stream.ports import Clock, Fetched, Reader
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.schedule import Goal, Probes


@dataclass(frozen=True)
class OrderTools:
    """The parts of a worker that an order may use."""

    pipeline: Pipeline
    identity: Identity
    reader: Reader
    probes: Probes
    goal: Goal
    clock: Clock


class AsFetched:
    others_wait_for_marks = False
    """Whether a mark must be committed at once, even if it has only moved past a transaction marker."""

    def __init__(self, tools: OrderTools) -> None:
        self._tools = tools

    def start(self, assignment: Assignment) -> None:
        """The reader has just been put at this assignment's marks."""
        self._assignment = assignment

    def stop(self) -> None:
        """Forget what was read ahead, which will be read again."""

    def between_transactions(self, timeout_s: float) -> float:
        """Called while no batch is being judged. Returns how long the next poll may wait, which is at most as given."""
        return timeout_s

    def poll(self, timeout_s: float) -> Fetched:
        """Return the next records to judge."""
        return self._tools.goal.within(self._assignment.catalog, self._tools.reader.poll(timeout_s))

    def annotate(self, batch: Batch, starts: Mapping[int, int]) -> None:
        """Add to the batch of the last poll whatever else its verdicts depend on.

        `starts` says where each source stood before the batch.
        """

    def note_move(self) -> None:
        """A committed batch had an entity that has used more than one partition."""
