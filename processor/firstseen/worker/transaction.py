"""One Kafka transaction. The order of the steps in `Transactor.transact` is the guarantee."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model.counts import Counts
from firstseen.ports import Clock, Judging, Writer, now_ms
from firstseen.signals import Redo, StoreFull
from firstseen.state.formats import Mark, Receipt
from firstseen.state.horizon import Horizon, progress_of
from firstseen.worker.assignment import Assignment
from firstseen.worker.batch import Batch
from firstseen.worker.journal import entries_for
from firstseen.worker.judge import Judged, judged
from firstseen.worker.member import Member
from firstseen.worker.pipeline import Pipeline
from firstseen.worker.publish import Publisher
from firstseen.worker.receipts import Receipts
from firstseen.worker.schedule import JournalEnd, Trims


class Transaction:
    """What has gone into one transaction so far."""

    def __init__(self, assignment: Assignment, corrections: Mapping[int, Mark] | None = None) -> None:
        self.assignment = assignment
        self.positions: dict[int, int] = {}
        self.marks = dict(corrections or {})
        """The marks that it commits. They are complete once it is closed."""
        self.closed = False
        self.refused = False
        """Whether it ends in front of a batch that a full Redis refused."""
        self.counts = Counts()
        self.timestamps = array("q")  # objects that outlive their batch would push the next ones out of the caches
        self.error: FirstseenError | None = None
        self._orphaned: int | None = None

    def add(self, batch: Batch, counts: Counts) -> None:
        self.positions |= batch.positions
        self.counts.add(counts)
        self.timestamps.fromlist(batch.records.timestamps)
        self.error, self._orphaned = batch.error, batch.orphaned

    def close(self, horizon: Horizon, receipt: Receipt | None) -> dict[int, Mark]:
        """Return the marks that have moved. With none, there is nothing to commit."""
        for source, mark in self.assignment.marks.items():
            offset = self.positions.get(source, mark.offset)
            caught_up = horizon.caught_up(source, offset)
            voids = self.assignment.epoch if source == self._orphaned else mark.voids
            lookback = self.assignment.lookbacks.close(source, caught_up)
            moved = msgspec.structs.replace(mark, offset=offset, caught_up=caught_up, voids=voids, lookback=lookback)
            if moved != mark:
                moved.totals = dict(Counter(mark.totals) + self.counts.totals_of(mark.topic, mark.partition))
                self.marks.setdefault(source, moved)
        self.marks = {
            at: msgspec.structs.replace(mark, receipt=receipt or msgspec.UNSET) for at, mark in self.marks.items()
        }
        self.closed = True
        return self.marks

    def shows_in(self, committed: Mapping[int, Mark]) -> bool:
        """Whether these marks show that it took effect."""
        return self.closed and bool(self.marks) and all(committed.get(at) == mark for at, mark in self.marks.items())


class Transactor:
    def __init__(
        self, pipeline: Pipeline, store: Judging, writer: Writer, publisher: Publisher, member: Member, clock: Clock
    ) -> None:
        self._pipeline, self._store, self._writer = pipeline, store, writer
        self._publisher, self._member, self._clock = publisher, member, clock
        self._trims, self._journal_end = Trims(pipeline, clock), JournalEnd(pipeline.ledger, clock)
        self._receipts = Receipts(pipeline.ledger, store)

    def transact(self, transaction: Transaction, batches: Iterable[Batch]) -> None:
        """Decide these batches, all or none. The records, their claims and the marks become true in one commit.

        A crash at any earlier line leaves the marks where they were, so the same records are read again. Each then
        meets its own claim in Redis, which keeps it. A crash at a later line only leaves Redis behind Kafka.
        """
        assignment, pipeline, writer = transaction.assignment, self._pipeline, self._writer
        self._receipts.take_over(assignment)

        for each in self._judged(transaction, batches):  # 1. judge: claim each key in Redis
            transaction.add(each.batch, self._publisher.publish(assignment, each.batch, each.verdicts))  # 2. publish
            self._journal(transaction, each)  # 3. journal the claims, to rebuild Redis from
        if not (marks := transaction.close(pipeline.horizon, self._store.receipt(assignment.epoch))):
            return
        trim, journal_end = self._trims.take(assignment), self._journal_end.recent()
        pipeline.ledger.write_marks(writer, [*marks.values(), *filter(None, [trim])], now_ms(self._clock))

        metadata = self._member.require_unchanged(assignment.membership_version)  # 4. fence: still our partitions
        writer.flush()  # 5. flush: from here on, a restore finds this transaction open and waits for it
        pipeline.require_newest(assignment.epoch)  # 6. confirm: and no restore began before that
        self._store.require_epoch(assignment.epoch)
        self._receipts.require_held(assignment.epoch)  # nor has a Redis that hides its identity lost claims
        pipeline.require_same_topics(assignment.catalog, marks)
        writer.commit({(mark.topic, mark.partition): mark.offset for mark in marks.values()}, metadata)  # 7. commit

        self._settle(assignment, marks, journal_end)
        if trim:
            pipeline.ledger.trim(trim)

    def abort(self) -> None:
        self._writer.abort()
        self._store.discard()

    def _judged(self, transaction: Transaction, batches: Iterable[Batch]) -> Iterator[Judged]:
        """A full Redis ends the transaction. To abort it would show its records twice to `read_uncommitted`."""
        assignment = transaction.assignment
        try:
            yield from judged(self._pipeline.settings, self._store, assignment, batches)
        except StoreFull:
            transaction.refused = True
            if assignment.changelogs or assignment.lookbacks.last_barriers():
                raise  # the lookbacks have moved on to records that would not be committed
            if self._store.status().epoch != assignment.epoch:  # which also writes off the calls that are unanswered
                raise Redo("Redis has lost the epoch") from None

    def _journal(self, transaction: Transaction, each: Judged) -> None:
        decided = self._pipeline.horizon.offsets(transaction.positions)
        for entry in entries_for(transaction.assignment.epoch, each.batch.candidates, each.claimed, decided):
            self._pipeline.ledger.write_entry(self._writer, entry)
        if each.barriers:
            self._pipeline.ledger.write_entry(self._writer, each.barriers)

    def _settle(self, assignment: Assignment, marks: Mapping[int, Mark], journal_end: int) -> None:
        """Copy committed marks to Redis, and extend the epoch's lease."""
        spans, progress = assignment.spans({source: mark.offset for source, mark in marks.items()}), progress_of(marks)
        assignment.advance(marks)
        self._pipeline.horizon.learn(progress)
        self._pipeline.horizon.prune(assignment.marks)
        lease = self._pipeline.lease(assignment.catalog.partitions)
        self._store.settle(assignment.epoch, spans, progress, lease, journal_end)
