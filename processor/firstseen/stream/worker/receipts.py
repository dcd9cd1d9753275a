"""Where Redis hides its identity, workers tell each other through Kafka what it must hold."""

from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.ports import Judging
from firstseen.stream.worker.assignment import Assignment


class Receipts:
    """Every mark carries a receipt for its worker's calls. With a server that says who it is, there are none."""

    def __init__(self, ledger: Ledger, store: Judging) -> None:
        self._ledger, self._store = ledger, store
        self._assignment: Assignment | None = None
        self._read_to = 0

    def require_earlier_calls(self, assignment: Assignment) -> None:
        """Before an assignment's first transaction, check that Redis has the calls of the marks it will replace."""
        if assignment is not self._assignment and self._store.receipt(assignment.epoch):
            self._store.require_calls(assignment.epoch, [m.receipt for m in self._ledger.marks.values() if m.receipt])
            self._assignment, self._read_to = assignment, self._ledger.marks_read_to

    def require_held(self, epoch: int) -> None:
        """Rule *cover*: a failover may lose only another worker's claims, and then this one has no gap of its own.

        Call it after the flush. Of two transactions on either side of a rollback, at least one then sees the other's
        marks, committed or not.
        """
        if self._store.receipt(epoch):
            marks, end = self._ledger.marks_in_flight(self._read_to)
            self._store.require_calls(epoch, [mark.receipt for mark in marks if mark.receipt])
            self._read_to = end
