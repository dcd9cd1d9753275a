"""One worker's loop: transact, and start again from the marks whenever anything goes wrong."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from firstseen.errors import Unavailable
from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.settings import Settings
from firstseen.stream.ports import Clock, Cluster, Group, Reader, Store, Writer, now_ms
from firstseen.stream.signals import Redo, Stopping, StoreFull, Superseded, TopicError, Void
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch, Batcher
from firstseen.stream.worker.conflicts import ConflictWarnings
from firstseen.stream.worker.contents import Contents
from firstseen.stream.worker.epochs import Epochs
from firstseen.stream.worker.held_topics import HeldTopics
from firstseen.stream.worker.hold import Hold, NoHold
from firstseen.stream.worker.intake import Intake
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.shedder import Shedder
from firstseen.stream.worker.mode import WorkerMode
from firstseen.stream.worker.notices import Outage, StatusNotes, Warnings, log
from firstseen.stream.worker.order.fetched import OrderTools
from firstseen.stream.worker.outputs import Outputs
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.progress import FirstProgress
from firstseen.stream.worker.publish import Publisher
from firstseen.stream.worker.resume import resume
from firstseen.stream.worker.schedule import EndOffsets, Goal, Probes
from firstseen.stream.worker.standby import Standby
from firstseen.stream.worker.transaction import Transaction, Transactor

_LONGEST_BACK_OFF_S = 1
_FAILURES_BEFORE_CAUTION = 3
_QUIET_S = 2  # with no records to prove it, a failure counts as over after this long


class Worker:
    def __init__(
        self,
        settings: Settings,
        identity: Identity,
        mode: WorkerMode,
        *,
        cluster: Cluster,
        group: Group,
        reader: Reader,
        writer: Writer,
        store: Store,
        clock: Clock,
        stopping: Callable[[], bool],
        stats: Stats,
        goal: Mapping[int, int] | None = None,
        on_commit: Callable[[], None] = lambda: None,
        on_progress: Callable[[list[str] | None], None] = lambda places: None,
    ) -> None:
        """With a `goal`, an end offset for each source, the worker finishes when the whole pipeline has got there."""
        self._writer, self._clock, self._stats, self._on_commit = writer, clock, stats, on_commit
        self._first_progress = FirstProgress(cluster, on_progress)
        self._goal = Goal() if goal is None else EndOffsets(goal)
        self._warnings, self._outage = Warnings(), Outage(clock)
        self._held = HeldTopics(settings, stats)
        self._member = member = Member(group, clock, stopping)
        self._pipeline = pipeline = Pipeline(settings, cluster)
        self._shedder = shedder = Shedder(pipeline, mode, store, member, clock)
        self._standby: Standby | None = Standby(pipeline, identity, store, member, clock, stats)
        self._epochs = Epochs(pipeline, self._standby.agreement, store, shedder, member, clock, stats)
        self._probes = Probes(pipeline, store, clock, stats, self._warnings)
        contents = Contents(identity, cluster, member, clock)
        batcher = Batcher(settings, identity, contents, self._warnings)
        tools = OrderTools(pipeline, identity, reader, self._probes, self._goal, clock)
        self._order = mode.order(tools)
        hold = Hold(tools) if settings.hold else NoHold()
        self._intake = Intake(tools, self._order, batcher, hold, member, writer.timeout_s)
        conflict_warnings = ConflictWarnings(settings, identity, cluster, self._warnings)
        publisher = Publisher(settings, mode, writer, clock, self._warnings, contents, conflict_warnings)
        self._transactor = Transactor(pipeline, mode, store, writer, publisher, member, clock)
        self._in_doubt: Transaction | None = None  # it failed, and may have taken effect all the same
        self._status_notes = StatusNotes(pipeline.ledger, clock)
        self._failures = 0

    def run(self) -> bool:
        """Work until asked to stop, or until the goal is reached, and return whether it was.

        It also returns when other settings take over. Make a new worker then, which will stand by. Only an error that
        needs a person is raised.
        """
        reached = False
        try:
            with suppress(Stopping):
                while not reached:
                    reached = self._attempt()
        except Superseded as cause:
            log.debug("Leaving the group: %s.", cause)
        finally:
            self._abandon()
            self._stats.enter("caught_up" if reached else "stopped")
        self._status_notes.close()
        self._stats.held_topics = {}
        return reached

    def _attempt(self) -> bool:
        """Work from the marks until the goal is reached, or anything fails. Every failure has the same remedy."""
        try:
            self._work(self._resume())
            return True
        except (Redo, StoreFull) as redo:  # resuming finds a full Redis too, and says how much it needs
            log.debug("Resuming at the marks: %s.", redo)
            if isinstance(redo, Void):
                self._epochs.void(redo.epoch, redo.reason)
            free_retries = 2
        except TopicError as error:
            self._held.hold(error)
            free_retries = self._failures + 1
        except Unavailable as cause:
            self._stats.enter("waiting")
            self._outage.mention(cause)
            free_retries = 0
        self._abandon()
        self._failures += 1
        tries = self._failures - free_retries
        self._member.wait(min(0.05 * 2 ** min(tries, 10), _LONGEST_BACK_OFF_S) if tries > 0 else 0)
        return False

    def _resume(self) -> Assignment:
        pipeline = self._pipeline
        self._member.keep_alive()
        catalog = pipeline.checked_catalog(self._warnings)
        if self._standby:
            self._epochs.admit(self._standby.await_turn())
            self._standby = None
        self._member.subscribe(catalog.inputs)
        outputs = Outputs(pipeline.settings, catalog, pipeline.cluster, self._writer, self._clock)
        outputs.warn(self._warnings)
        self._held.review(catalog, outputs.limits)
        self._writer.ready([*catalog.outputs, *catalog.internal], outputs.smallest_bytes)  # aborts what a crash left
        self._status_notes.update(self._outage, self._stats.held_topics)
        try:
            assignment, corrections = resume(
                pipeline, self._member, self._epochs, self._shedder.shed_claims, catalog, outputs, self._clock,
                self._held.reasons,
            )  # fmt: skip
        finally:
            if self._in_doubt and self._in_doubt.shows_in(pipeline.ledger.marks):
                self._count(self._in_doubt)
            if pipeline.horizon.latest:  # by our own clock, since Redis may give no answer
                self._probes.report_horizon(now_ms(self._clock), catalog.partitions)
        self._in_doubt = None
        if corrections:
            self._stats.note_skipped(sum(mark.offset - assignment.marks[at].offset for at, mark in corrections.items()))
            self._transact(Transaction(assignment, corrections), ())
        self._first_progress.resumed(assignment)
        self._intake.start(assignment, keeps_failing=self._failures > _FAILURES_BEFORE_CAUTION)
        self._stats.enter("waiting" if self._outage else "running")
        return assignment

    def _work(self, assignment: Assignment) -> None:
        resumed = self._clock.monotonic()
        while True:
            transaction = Transaction(assignment)
            self._transact(transaction, self._shedder.while_judging(assignment, self._intake.batches(assignment)))
            if transaction.timestamps or self._clock.monotonic() - resumed > _QUIET_S:
                self._outage.end()
                self._stats.enter("running")
                self._failures = 0
            if transaction.has_moves:
                self._order.note_move()
            self._status_notes.update(self._outage, self._stats.held_topics)
            if transaction.refused:
                raise StoreFull("Redis has refused a batch.")
            if self._has_reached_goal(assignment):
                self._held.require_none()
                return
            if self._member.stopping():
                raise Stopping
            self._shedder.between_transactions(assignment)

    def _has_reached_goal(self, assignment: Assignment) -> bool:
        if assignment.held_topics:  # then the pipeline as a whole never will
            return self._goal.is_reached_at({source: mark.offset for source, mark in assignment.marks.items()})
        return self._goal.is_reached_by_all(assignment.catalog, self._pipeline.horizon)

    def _transact(self, transaction: Transaction, batches: Iterable[Batch]) -> None:
        assignment, self._in_doubt = transaction.assignment, transaction
        try:
            self._transactor.transact(transaction, batches)
        finally:
            if transaction.refused:
                self._shedder.note_refusal(assignment.epoch)
            if transaction.shows_in(assignment.marks):
                self._count(transaction)
            elif transaction.timestamps:
                self._stats.note_abort()
        if transaction.error:
            raise transaction.error
        if any(mark.void_epoch == assignment.epoch for mark in transaction.marks.values()):
            raise Redo("Redis may hold claims of records that were passed over")

    def _count(self, committed: Transaction) -> None:
        self._stats.note_commit(committed.counts, committed.timestamps, now_ms(self._clock))
        self._in_doubt = None
        self._first_progress.committed(committed.marks)
        self._on_commit()

    def _abandon(self) -> None:
        self._transactor.abort()
        self._intake.stop()
