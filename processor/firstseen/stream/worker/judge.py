"""Having Redis judge batches, a few ahead of the one that is being published."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from firstseen.model.claims import Candidates, Verdicts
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


def judged(settings: Settings, store: Judging, assignment: Assignment, batches: Iterable[Batch]) -> Iterator[Judged]:
    """Yield each batch with its verdicts, in order."""
    sent: deque[Callable[[], Judged]] = deque()
    for batch in batches:
        # An answer may take another call, which would wait behind this batch and leave Redis idle afterwards.
        answered = sent.popleft()() if len(sent) == _MOST_AHEAD else None
        sent.append(_send(settings, store, assignment, batch))
        if answered:
            yield answered
    while sent:
        yield sent.popleft()()


def _send(settings: Settings, store: Judging, assignment: Assignment, batch: Batch) -> Callable[[], Judged]:
    def start(candidates: Candidates) -> Callable[[], Verdicts]:
        return (
            store.judge(assignment.epoch, candidates, assignment.spans(batch.positions)) if batch.judged else Verdicts
        )

    barriers = changelog.Barriers(store, assignment, batch)
    if not settings.mode.claims_keys:
        candidates, entry = changelog.with_barriers(settings, assignment, batch, barriers), barriers.save()
        states = start(candidates)
        return lambda: Judged(batch, verdicts := states(), verdicts, entry)

    receive = _best_first(store, assignment, batch, batch.best) if batch.best else start(batch.candidates)

    def answer() -> Judged:
        claimed = receive()
        return Judged(
            batch, changelog.past_barriers(settings, assignment, batch, claimed, barriers), claimed, barriers.save()
        )

    return answer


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
