"""Having Redis judge batches, a few ahead of the one that is being published.

Rule *no-side-effects*: judging changes nothing that outlives it in the worker. All that a batch changes is returned in
its `Judged`, and counts only once a transaction has added that. So a transaction can end after any batch.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from firstseen.model.claims import Candidates, Verdicts
from firstseen.rules.lookback import Lookback
from firstseen.settings import Settings
from firstseen.stream.journal.formats import Entry
from firstseen.stream.ports import Judging
from firstseen.stream.worker import changelog
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch

_MOST_AHEAD = 2  # with one, Redis would idle between batches, and each of its pauses would stop the worker


class Judged(NamedTuple):
    batch: Batch
    verdicts: Verdicts
    """What becomes of each record."""

    claimed: Verdicts
    """What Redis said, which is what the journal needs. On a changelog, a barrier may overrule it in `verdicts`."""

    barriers: Entry | None
    lookbacks: dict[int, Lookback]
    """The lookbacks as they stand after the batch."""


def judged(settings: Settings, store: Judging, assignment: Assignment, batches: Iterable[Batch]) -> Iterator[Judged]:
    """Yield each of one transaction's batches with its verdicts, in order."""
    judge = _Judge(settings, store, assignment)
    sent: deque[Callable[[], Judged]] = deque()
    for batch in batches:
        # An answer may take another call, which would wait behind this batch and leave Redis idle afterwards.
        answered = sent.popleft()() if len(sent) == _MOST_AHEAD else None
        sent.append(judge.send(batch))
        if answered:
            yield answered
    while sent:
        yield sent.popleft()()


class _Judge:
    """Holds what each batch of a transaction must know of those before it. It starts from the committed marks."""

    def __init__(self, settings: Settings, store: Judging, assignment: Assignment) -> None:
        self._settings, self._store, self._assignment = settings, store, assignment
        self._lookbacks = {source: mark.lookback for source, mark in assignment.marks.items() if mark.lookback}
        self._states: dict[bytes, bytes] = {}

    def send(self, batch: Batch) -> Callable[[], Judged]:
        barriers = changelog.Barriers(self._settings, self._store, self._assignment, batch, self._lookbacks)
        return (self._send_claims if self._settings.mode.claims_keys else self._send_readings)(batch, barriers)

    def _send_readings(self, batch: Batch, barriers: changelog.Barriers) -> Callable[[], Judged]:
        candidates = replace(barriers.candidates(), known=self._states)
        entry, lookbacks = barriers.save(), dict(self._lookbacks)
        receive = self._start(batch, candidates)

        def answer() -> Judged:
            verdicts = receive()
            self._states |= verdicts.known
            return Judged(batch, verdicts, verdicts, entry, lookbacks)

        return answer

    def _send_claims(self, batch: Batch, barriers: changelog.Barriers) -> Callable[[], Judged]:
        store, assignment = self._store, self._assignment
        receive = (
            _best_first(store, assignment, batch, batch.best) if batch.best else self._start(batch, batch.candidates)
        )

        def answer() -> Judged:
            claimed = receive()
            verdicts = barriers.overrule(claimed)
            return Judged(batch, verdicts, claimed, barriers.save(), dict(self._lookbacks))

        return answer

    def _start(self, batch: Batch, candidates: Candidates) -> Callable[[], Verdicts]:
        if not candidates.keys:
            return Verdicts
        return self._store.judge(self._assignment.epoch, candidates, self._assignment.spans(batch.positions))


def _best_first(store: Judging, assignment: Assignment, batch: Batch, best: Candidates) -> Callable[[], Verdicts]:
    """Have these claim first. Each is judged again in its own place, where it meets its claim and is kept."""
    own, count = batch.candidates, len(best.keys)
    both = Candidates(best.keys + own.keys, best.rows + own.rows, best.times + own.times)
    receive = store.judge(assignment.epoch, both, assignment.spans(batch.claims_to or batch.positions))

    def verdicts() -> Verdicts:
        answer = receive()
        answer.originals = {index - count: row for index, row in answer.originals.items() if index >= count}
        return answer

    return verdicts
