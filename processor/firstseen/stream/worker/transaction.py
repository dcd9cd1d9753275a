"""One Kafka transaction. The order of the steps in `Transactor.transact` is the guarantee."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model.claims import Deferred
from firstseen.model.counts import Counts
from firstseen.model.stores import STORES
from firstseen.rules.lookback import Lookback, expired
from firstseen.stream.journal.formats import Mark
from firstseen.stream.journal.horizon import Horizon, progress_of
from firstseen.stream.ports import Clock, Judging, Receipt, Writer, now_ms
from firstseen.stream.signals import Redo, StoreFull
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.judge import Judged
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.mode import WorkerMode
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.publish import Publisher
from firstseen.stream.worker.receipts import Receipts
from firstseen.stream.worker.schedule import JournalEnd, Trims


class Transaction:
    """What has gone into one transaction so far."""

    def __init__(self, assignment: Assignment, corrections: Mapping[int, Mark] | None = None) -> None:
        self.assignment = assignment
        self.positions: dict[int, int] = {}
        self.marks = dict(corrections or {})
        """The marks that it commits. They are complete once it is sealed."""
        self.sealed = False
        self.refused = False
        """Whether it ends in front of a batch that a full Redis refused."""
        self.counts = Counts()
        self.timestamps = array("q")  # objects that outlive their batch would push the next ones out of the caches
        self.error: FirstseenError | None = None
        self.deferred: list[Deferred] = []
        self._lookbacks: dict[int, Lookback] = {}
        self.has_moves = False
        """Mode `changes`: whether an entity has used another partition than its state's."""
        self._merged_to = 0
        self._orphaned: int | None = None

    def add(self, each: Judged, counts: Counts) -> None:
        """Take in a published batch. This is the only way for a batch to reach the marks, or Redis after the commit."""
        batch = each.batch
        self._lookbacks |= each.lookbacks
        if each.claimed.deferred:
            self.deferred.append(each.claimed.deferred)
        self.has_moves |= bool(each.claimed.moved)
        # Only the first batch's value is kept, since this transaction's own states may never reach Redis.
        self._merged_to = self._merged_to or batch.merged_to
        self.positions |= batch.positions
        self.counts.add(counts)
        self.timestamps.fromlist(batch.records.timestamps)
        self.error, self._orphaned = batch.error, batch.orphaned

    def seal(self, horizon: Horizon, claim_life_ms: int, receipt: Receipt | None) -> dict[int, Mark]:
        """Take no more batches, and return the marks that have moved. With none, there is nothing to commit."""
        # A restore loads claims from before the horizon too, and gives them a whole life again.
        oldest = horizon.time(self.assignment.catalog.partitions) - claim_life_ms
        claims_gone_before = oldest if oldest > self.assignment.began_at else 0
        for source, mark in self.assignment.marks.items():
            offset = self.positions.get(source, mark.offset)
            caught_up = horizon.caught_up(source, offset)
            void_epoch = self.assignment.epoch if source == self._orphaned else mark.void_epoch
            lookback = expired(self._lookbacks.get(source, mark.lookback), claims_gone_before)
            moved = msgspec.structs.replace(
                mark, offset=offset, caught_up=caught_up, void_epoch=void_epoch, lookback=lookback
            )
            if moved != mark or (self.has_moves and not self.marks):  # then states may have changed by themselves
                moved.merged_to = max(mark.merged_to, self._merged_to)
                moved.totals = dict(Counter(mark.totals) + self.counts.totals_of(mark.topic, mark.partition))
                moved.last_keyless = self.counts.last_keyless.get((mark.topic, mark.partition), mark.last_keyless)
                self.marks.setdefault(source, moved)
        self.marks = {
            at: msgspec.structs.replace(mark, receipt=receipt or msgspec.UNSET) for at, mark in self.marks.items()
        }
        self.sealed = True
        return self.marks

    def shows_in(self, committed: Mapping[int, Mark]) -> bool:
        """Whether these marks show that it took effect."""
        return self.sealed and bool(self.marks) and all(committed.get(at) == mark for at, mark in self.marks.items())


class Transactor:
    def __init__(
        self,
        pipeline: Pipeline,
        mode: WorkerMode,
        store: Judging,
        writer: Writer,
        publisher: Publisher,
        member: Member,
        clock: Clock,
    ) -> None:
        self._pipeline, self._mode, self._store, self._writer = pipeline, mode, store, writer
        self._publisher, self._member, self._clock = publisher, member, clock
        self._trims = Trims(pipeline, clock, snapshots=mode.takes_snapshots)
        self._journal_end = JournalEnd(pipeline.ledger, clock)
        self._receipts = Receipts(pipeline.ledger, store)

    def transact(self, transaction: Transaction, batches: Iterable[Batch]) -> None:
        """Decide these batches, all or none. The records, their claims and the marks become true in one commit.

        After a crash before step 7, Kafka aborts what was written and the marks stay, so the same records are read
        again. Redis has no rollback, and needs none: a claim names its record's offset, and a record that meets its
        own claim is kept again. So a copy that was dropped against that claim meanwhile is no loss either. Where the
        record will never be published, the epoch is voided: see `resume`.

        A crash after step 7 only leaves Redis behind Kafka.
        """
        assignment, pipeline, writer = transaction.assignment, self._pipeline, self._writer
        self._receipts.require_earlier_calls(assignment)  # only for a Redis that does not report its failovers

        for each in self._judged(transaction, batches):  # 1. judge: claim each key in Redis
            counts = self._publisher.publish(assignment, each.batch, each.verdicts)  # 2. publish, uncommitted
            transaction.add(each, counts)
            self._journal(transaction, each)  # 3. journal the claims, to rebuild Redis from
        settings = pipeline.settings
        claim_life_ms = (settings.window + settings.grace) * STORES[settings.store].barrier_lives
        if not (marks := transaction.seal(pipeline.horizon, claim_life_ms, self._store.receipt(assignment.epoch))):
            return  # nothing was read, so nothing was written, and it is the first write that opens the transaction
        trim = self._trims.take(assignment)
        pipeline.ledger.write_marks(writer, [*marks.values(), *filter(None, [trim])], now_ms(self._clock))

        metadata = self._member.require_unchanged(assignment.membership_version)  # 4. fence: still our partitions
        fenced = assignment.marks | marks if trim else marks  # whoever trims next must wait for this cut
        writer.send_offsets({(mark.topic, mark.partition): mark.offset for mark in fenced.values()}, metadata)
        writer.flush_internal()  # 5. flush: from here on, a restore finds this transaction open and waits for it
        journal_end = self._confirm(assignment, marks)  # 6. confirm: and no restore began before that
        writer.commit()  # 7. commit

        self._settle(transaction, journal_end)
        if trim:
            pipeline.ledger.trim(trim)

    def abort(self) -> None:
        self._writer.abort()

    def _judged(self, transaction: Transaction, batches: Iterable[Batch]) -> Iterator[Judged]:
        """A full Redis ends the transaction. To abort it would show its records twice to `read_uncommitted`."""
        assignment = transaction.assignment
        try:
            yield from self._mode.judge(self._pipeline.settings, self._store, assignment).judged(batches)
        except StoreFull:
            transaction.refused = True
            if self._store.status().epoch != assignment.epoch:  # which also writes off the calls that are unanswered
                raise Redo("Redis has lost the epoch") from None

    def _confirm(self, assignment: Assignment, marks: Mapping[int, Mark]) -> int:
        """Raise `Redo` unless the verdicts still count. Everything is asked at once, so this takes one round trip.

        Returns the journal's end, which `_settle` needs from before the commit.
        """
        pipeline, epoch = self._pipeline, assignment.epoch
        require_same_redis = self._store.confirm(epoch)
        require_newest = pipeline.cluster.in_background(partial(pipeline.require_newest, epoch))
        journal_end = pipeline.cluster.in_background(self._journal_end.recent)
        pipeline.require_same_topics(assignment.catalog, marks)  # no topic has been made anew
        require_newest()  # no restore has begun
        require_same_redis()  # Redis has not been flushed or replaced
        self._receipts.require_held(epoch)  # a Redis that hides its identity has lost no claims
        return journal_end()

    def _journal(self, transaction: Transaction, each: Judged) -> None:
        decided = self._pipeline.horizon.offsets(transaction.positions)
        for entry in self._mode.journal(transaction.assignment.epoch, each.batch.candidates, each.claimed, decided):
            self._pipeline.ledger.write_entry(self._writer, entry)
        if each.barriers:
            self._pipeline.ledger.write_entry(self._writer, each.barriers)

    def _settle(self, transaction: Transaction, journal_end: int) -> None:
        """Copy committed marks to Redis, with what the verdicts deferred, and extend the epoch's lease."""
        assignment, marks = transaction.assignment, transaction.marks
        ranges = assignment.ranges({source: mark.offset for source, mark in marks.items()})
        progress = progress_of(marks)
        assignment.advance(marks)
        self._pipeline.horizon.learn(progress)
        self._pipeline.horizon.prune(assignment.marks)
        lease = self._pipeline.lease(assignment.catalog.partitions)
        self._store.settle(assignment.epoch, ranges, progress, lease, journal_end, transaction.deferred)
