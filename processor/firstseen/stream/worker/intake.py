"""Reading the input, and deciding where one transaction ends and the next begins."""

from collections.abc import Iterator
from dataclasses import replace

from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch, Batcher
from firstseen.stream.worker.hold import NoHold
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.order.fetched import AsFetched, OrderTools

_PACE_S = 0.015  # a transaction ends as soon as the input runs dry, so they begin at least this far apart
_LONGEST_TRANSACTION_S = 1
_LONGEST_IN_A_BACKLOG_S = 3  # the worker and Redis stand still during a commit, which only delays the waiting records
_SHARE_OF_TIMEOUT = 0.3
_IDLE_POLL_S = 0.2


class Intake:
    def __init__(
        self, tools: OrderTools, order: AsFetched, batcher: Batcher, hold: NoHold, member: Member, timeout_s: float
    ) -> None:
        """`timeout_s` is Kafka's limit for a transaction."""
        self._allowed_s = min(timeout_s * _SHARE_OF_TIMEOUT, tools.probes.interval_s)
        self._longest_s: float = _LONGEST_TRANSACTION_S
        self._reader, self._order, self._batcher, self._member = tools.reader, order, batcher, member
        self._probes, self._goal, self._clock = tools.probes, tools.goal, tools.clock
        self._probed = self._last_began = float("-inf")
        self._hold = hold
        self._positions: dict[int, int] = {}  # how far the input is read, which with a hold is past the marks
        self._only: int | None = None  # a source that the hold waits for

    def start(self, assignment: Assignment, *, keeps_failing: bool) -> None:
        """Read on from the assignment's marks. After failures it begins with one batch, as Redis may hold no more."""
        self._probed, self._longest_s = float("-inf"), 0 if keeps_failing else _LONGEST_TRANSACTION_S
        self._positions = {source: mark.offset for source, mark in assignment.marks.items()}
        self._read(assignment, None)
        self._order.start(assignment)

    def _read(self, assignment: Assignment, only: int | None) -> None:
        """Read on in one source, or in all. Left alone, the client may stay in one partition for a whole backlog."""
        self._only, partitions = only, assignment.catalog.partitions
        self._reader.seek({partitions[at]: offset for at, offset in self._positions.items() if only in (at, None)})

    def stop(self) -> None:
        self._hold.clear()
        self._order.stop()
        self._reader.seek({})

    def batches(self, assignment: Assignment) -> Iterator[Batch]:
        """Yield one transaction's batches: until the input runs dry, or its time is up. An idle one ends at a probe."""
        clock, catalog = self._clock, assignment.catalog
        positions = self._positions
        longest_s = min(self._longest_s, self._allowed_s)
        began: float | None = None
        while True:
            probed, timeout_s = False, 0.0
            if began is None:
                probed = self._probe_if_due(assignment, self._goal.is_reached_at(positions))
                timeout_s = 0.0 if probed else min(_IDLE_POLL_S, self._probes.interval_s, self._hold.next_due_s())
                if (early := self._last_began + _PACE_S - clock.monotonic()) > 0:
                    clock.sleep(early)
                timeout_s = self._order.between_transactions(timeout_s)
            if (awaited := self._hold.awaited(catalog)) != self._only:
                self._read(assignment, awaited)
            fetched = self._order.poll(timeout_s)
            moved = {at: offset for at, offset in fetched.positions.items() if offset > positions[catalog.sources[at]]}
            batch = self._batcher.make(assignment, replace(fetched, positions=moved), positions)
            self._order.annotate(batch, positions)
            positions |= batch.positions
            if batch.records and began is None and not fetched.more:
                self._last_began = clock.monotonic()  # paces the reading of what is only held, too
            ends = batch.is_last or self._goal.is_reached_at(positions)
            for ready in self._hold.exchange(catalog, batch, everything=ends):
                if (ready.records or ready.candidates.keys) and began is None:
                    began = self._last_began = clock.monotonic()
                yield ready

            # At a stop, what is held stays unjudged, so that its next owner can wait for the better copies.
            if self._member.stopping() or batch.is_last or batch.alone:
                return
            if began is not None:
                if not fetched.more or clock.monotonic() - began >= longest_s:
                    in_backlog = fetched.more and longest_s
                    self._longest_s = _LONGEST_IN_A_BACKLOG_S if in_backlog else _LONGEST_TRANSACTION_S
                    return
            elif probed or (moved and (self._order.others_wait_for_marks or self._goal.is_reached_at(positions))):
                return
            else:
                self._member.require_unchanged(assignment.membership_version)

    def _probe_if_due(self, assignment: Assignment, waiting_for_others: bool) -> bool:
        interval_s = min(self._probes.interval_s, _IDLE_POLL_S) if waiting_for_others else self._probes.interval_s
        if self._clock.monotonic() - self._probed < interval_s:
            return False
        self._probed = self._clock.monotonic()
        self._probes.probe(assignment)
        return True
