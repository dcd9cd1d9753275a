"""Having Redis judge batches, a few ahead of the one that is being published."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from firstseen.model.claims import Verdicts
from firstseen.ports import Judging
from firstseen.worker.assignment import Assignment
from firstseen.worker.batch import Batch

_MOST_AHEAD = 2  # with one, Redis would idle between batches, and each of its pauses would stop the worker


def judged(store: Judging, assignment: Assignment, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Verdicts]]:
    """Yield each batch with its verdicts, in order."""
    sent: deque[tuple[Batch, Callable[[], Verdicts]]] = deque()

    def answered(left: int) -> Iterator[tuple[Batch, Verdicts]]:
        while len(sent) > left:
            batch, verdicts = sent.popleft()
            yield batch, verdicts()

    for batch in batches:
        if batch.judged:
            sent.append((batch, store.judge(assignment.epoch, batch.candidates, assignment.spans(batch.positions))))
        else:
            sent.append((batch, Verdicts))
        yield from answered(_MOST_AHEAD)
    yield from answered(0)
