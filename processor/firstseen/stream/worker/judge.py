"""Having Redis judge batches, a few ahead of the one that is being published.

Rule *no-side-effects*: judging changes nothing that outlives it in the worker. All that a batch changes is returned in
its `Judged`, and counts only once a transaction has added that. So a transaction can end after any batch.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from firstseen.model.claims import Candidates, Verdicts
from firstseen.rules.lookback import Lookback
from firstseen.settings import Settings
from firstseen.stream.entries import Entry
from firstseen.stream.ports import Judging
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.changelog import BatchBarriers

MOST_AHEAD = 2  # with one, Redis would idle between batches, and each of its pauses would stop the worker


class Judged(NamedTuple):
    batch: Batch
    verdicts: Verdicts
    """What becomes of each record."""

    claimed: Verdicts
    """What Redis said, which is what the journal needs. On a changelog, a barrier may overrule it in `verdicts`."""

    barriers: Entry | None
    lookbacks: dict[int, Lookback]
    """The lookbacks as they stand after the batch."""


class Judge(ABC):
    """Judges one transaction's batches. It starts from the committed marks, and is dropped with the transaction."""

    def __init__(self, settings: Settings, store: Judging, assignment: Assignment) -> None:
        self._settings, self._store, self._assignment = settings, store, assignment
        self._lookbacks = {source: mark.lookback for source, mark in assignment.marks.items() if mark.lookback}

    def judged(self, batches: Iterable[Batch]) -> Iterator[Judged]:
        """Yield each batch with its verdicts, in order."""
        sent: deque[Callable[[], Judged]] = deque()
        for batch in batches:
            # An answer may take another call, which would wait behind this batch and leave Redis idle afterwards.
            answered = sent.popleft()() if len(sent) == MOST_AHEAD else None
            barriers = BatchBarriers(self._settings, self._store, self._assignment, batch, self._lookbacks)
            sent.append(self._send(batch, barriers))
            if answered:
                yield answered
        while sent:
            yield sent.popleft()()

    @abstractmethod
    def _send(self, batch: Batch, barriers: BatchBarriers) -> Callable[[], Judged]:
        """Start judging a batch, and return a function that waits for the result."""

    def _start(self, batch: Batch, candidates: Candidates) -> Callable[[], Verdicts]:
        if not candidates.keys:
            return Verdicts
        return self._store.judge(self._assignment.epoch, candidates, self._assignment.ranges(batch.positions))


class ReadingsJudge(Judge):
    """Each reading is compared with its entity's state, which an earlier batch of the transaction may have changed."""

    def __init__(self, settings: Settings, store: Judging, assignment: Assignment) -> None:
        super().__init__(settings, store, assignment)
        self._states: dict[bytes, bytes] = {}

    def _send(self, batch: Batch, barriers: BatchBarriers) -> Callable[[], Judged]:
        candidates = replace(barriers.candidates(), known=self._states)
        entry, lookbacks = barriers.save(), dict(self._lookbacks)
        receive = self._start(batch, candidates)

        def answer() -> Judged:
            verdicts = receive()
            return Judged(batch, verdicts, verdicts, entry, lookbacks)

        return answer


class ClaimsJudge(Judge):
    """Each record claims its key in Redis. A barrier may then let a copy through."""

    claims_slide = False

    def _send(self, batch: Batch, barriers: BatchBarriers) -> Callable[[], Judged]:
        store, assignment = self._store, self._assignment
        receive = (
            _best_first(store, assignment, batch, batch.best) if batch.best else self._start(batch, batch.candidates)
        )

        def answer() -> Judged:
            claimed = receive()
            verdicts = barriers.overrule(claimed, claims_slide=self.claims_slide)
            return Judged(batch, verdicts, claimed, barriers.save(), dict(self._lookbacks))

        return answer


class SlidingJudge(ClaimsJudge):
    """A claim lasts for as long as copies keep coming, so a barrier bears on copies at any distance from it."""

    claims_slide = True


def _best_first(store: Judging, assignment: Assignment, batch: Batch, best: Candidates) -> Callable[[], Verdicts]:
    """Have these claim first. Each is judged again in its own place, where it meets its claim and is kept."""
    own, count = batch.candidates, len(best.keys)
    both = Candidates(best.keys + own.keys, best.claims + own.claims, best.times + own.times)
    receive = store.judge(assignment.epoch, both, assignment.ranges(batch.claims_to or batch.positions))

    def verdicts() -> Verdicts:
        answer = receive()
        answer.originals = {index - count: claim for index, claim in answer.originals.items() if index >= count}
        return answer

    return verdicts
