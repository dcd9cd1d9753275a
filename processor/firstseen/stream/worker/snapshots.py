"""Mode `changes` with the window `forever`: replacing the journal's history by each entity's last state.

The states below a cut are written again at the journal's end, as a snapshot. It counts only once a fenced transaction
has committed the trim that names it, and a replay then reads it first. So work goes on meanwhile, and wins.
"""

import secrets
from collections.abc import Generator, Iterator

import msgspec

from firstseen.errors import FirstseenError, Unavailable
from firstseen.stream.entries import Entry
from firstseen.stream.journal.compaction import compacted
from firstseen.stream.journal.formats import Trim
from firstseen.stream.journal.ledger import idle
from firstseen.stream.ports import Clock, now_ms
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline

LEAST_KEYS = 20_000
_MOST_NEW_KEYS = 5_000_000  # beyond twice the last snapshot; a longer history is taken in several goes
_KEYS_FOR_AN_ENTRY = 5  # what reading one costs, besides its own keys
_STEP_S = (0.01, 0.5)
_REFUSED_S = 3600

_Steps = Generator[None, None, Trim | None]


class Snapshots:
    """Works a little in each transaction of the worker that trims, for at most a third of its time."""

    def __init__(self, pipeline: Pipeline, clock: Clock) -> None:
        self._pipeline, self._clock = pipeline, clock
        self._assignment: Assignment | None = None
        self._steps: _Steps | None = None
        self._stepped = self._rests_until = float("-inf")

    def step(self, assignment: Assignment, interval_s: float) -> Trim | None:
        """The cut to make with the open transaction, once its snapshot is written."""
        if self._steps is None or assignment is not self._assignment:  # another worker may have cut meanwhile
            self._assignment, self._steps = assignment, self._take(assignment.epoch, interval_s)
        clock = self._clock
        deadline = clock.monotonic() + min(max((clock.monotonic() - self._stepped) / 2, _STEP_S[0]), _STEP_S[1])
        try:
            while self._rests_until <= clock.monotonic() < deadline:
                next(self._steps)
        except StopIteration as done:
            self._steps = None
            trim: Trim | None = done.value
            return trim
        finally:
            self._stepped = clock.monotonic()
        return None

    def _take(self, epoch: int, interval_s: float) -> _Steps:
        ledger = self._pipeline.ledger
        if ledger.journal_start() > ledger.trimmed:  # a deposed leader may have hidden the last cut from this worker
            ledger.pin_marks(now_ms(self._clock))
            ledger.read_marks()
        cut = yield from self._await_history(interval_s)
        try:
            self._pipeline.cluster.trim(ledger.names.journal, ledger.trimmed)  # deletes nothing, but tests the ACL
        except Unavailable:
            raise
        except FirstseenError as refusal:  # nothing is wrong without the right, so the pipeline goes on
            log.warning("%s Until it may, the journal keeps every old state, and restores grow longer.", refusal)
            self._rests_until = self._clock.monotonic() + _REFUSED_S
            return None
        name, made, count = secrets.token_hex(8), 0, 0

        def below_the_cut() -> Iterator[Entry]:
            nonlocal made
            for _, entry in ledger.placed_entries(0, idle, 0, cut):
                made = max(made, entry.at)
                yield entry

        for entry in compacted(below_the_cut, epoch):
            if entry:
                ledger.append_entry(msgspec.structs.replace(entry, snapshot=name, attempt=""))
                count += len(entry.values)
            yield
        return Trim(offset=cut, snapshot=name, snapshot_end=ledger.journal_end(), snapshot_at=made, snapshot_keys=count)

    def _await_history(self, interval_s: float) -> Generator[None, None, int]:
        """Return a cut once as many keys lie below it as the last snapshot has, so that each is written about twice."""
        pipeline, last = self._pipeline, self._pipeline.ledger.last_trim
        counted_to, keys = last.offset, 0  # from there on, the last snapshot is left out
        while True:
            # Old enough that reading does not wait for an open transaction, this worker's least of all.
            end = pipeline.ledger.journal_offset(pipeline.horizon.latest - pipeline.settings.grace)
            for offset, entry in pipeline.ledger.placed_entries(0, idle, counted_to, end):
                keys += len(entry.keys) + _KEYS_FOR_AN_ENTRY
                if keys > 2 * last.snapshot_keys + _MOST_NEW_KEYS:
                    return offset + 1
                yield
            counted_to = max(counted_to, end)
            if keys >= max(last.snapshot_keys, LEAST_KEYS):
                return counted_to
            self._rests_until = self._clock.monotonic() + interval_s
            yield
