"""One worker's loop: read, judge, publish, commit, and start again from the marks whenever anything goes wrong."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from firstseen.errors import Unavailable
from firstseen.ports import Fetched
from firstseen.settings import FOREVER
from firstseen.signals import Redo, Stopping, StoreFull, Void
from firstseen.state.catalog import Catalog
from firstseen.state.formats import Trim
from firstseen.state.horizon import needed_since
from firstseen.worker.assignment import resume
from firstseen.worker.batch import make_batch
from firstseen.worker.context import Context, log
from firstseen.worker.epochs import Recovery
from firstseen.worker.transaction import Assignment, Transaction

_PACE_S = 0.015  # a transaction ends as soon as the input runs dry, so they begin at least this far apart
_LONGEST_TRANSACTION_S = 1  # with records waiting, a commit only delays them
_IDLE_POLL_S = 0.2
_LONGEST_PROBE_INTERVAL_S = 5
_LONGEST_BACK_OFF_S = 2
_REMINDER_S = 30


class Worker:
    def __init__(self, context: Context, goal: Mapping[int, int] | None = None) -> None:
        """With a `goal`, an end offset for each source, the worker finishes when the whole pipeline has got there."""
        self.context = context
        self.finished = False
        self._goal = goal
        self._recovery = Recovery(context)
        self._assignment: Assignment | None = None
        self._transaction: Transaction | None = None
        self._probe_interval_s = min(context.settings.grace / 8000, _LONGEST_PROBE_INTERVAL_S)
        self._trim_interval_s = min(max(context.settings.window / 10_000, self._probe_interval_s), 60)
        self._probed = self._trimmed = self._last_began = float("-inf")
        self._outage: tuple[float, float] | None = None  # when it began, and when it was last mentioned
        self._failures = 0

    def run(self) -> None:
        """Work until asked to stop, or until the goal is reached. Only an error that needs a person ends it sooner."""
        try:
            with suppress(Stopping):
                while not self.finished:
                    self.step()
        finally:
            self._abandon()
            if self.context.stats.state != "caught_up":
                self.context.stats.state = "stopped"

    def step(self) -> None:
        context = self.context
        try:
            if self._assignment is None or self._transaction is None:
                context.keep_alive()
                self._assignment = resume(context, self._recovery, self._transaction)
                self._transaction = Transaction(context, self._assignment)
                self._probed = float("-inf")
                context.stats.state = "running"
            self._advance(self._assignment, self._transaction)
        except (Redo, StoreFull) as redo:  # resuming finds a full Redis too, and says how much it needs
            log.debug("Resuming at the marks: %s.", redo)
            if isinstance(redo, Void):
                self._recovery.void(redo.epoch, redo.reason)
            self._abandon()
            self._back_off(free=2)
        except Unavailable as outage:
            self._abandon()
            self._mention(outage)
            self._back_off(free=0)

    def _advance(self, assignment: Assignment, transaction: Transaction) -> None:
        context, clock = self.context, self.context.clock
        probed, timeout = False, 0.0
        if transaction.began is None:
            probed = self._probe_if_due(assignment)
            timeout = 0.0 if probed else min(_IDLE_POLL_S, self._probe_interval_s)
            if (early := self._last_began + _PACE_S - clock.monotonic()) > 0:
                clock.sleep(early)
        fetched = self._within_goal(assignment, context.reader.poll(timeout))
        batch = make_batch(context, assignment.catalog, assignment.outputs, fetched)
        transaction.add(batch)

        stopping = context.stopping()
        due = probed or (self._goal is not None and self._at_goal(assignment, transaction))
        if transaction.began is not None:
            longest = min(_LONGEST_TRANSACTION_S, self._probe_interval_s)
            due = not fetched.more or clock.monotonic() - transaction.began >= longest
            self._last_began = transaction.began
        ending = due or stopping or batch.error is not None
        if ending or not fetched.more:
            self._fence(assignment)
        if ending:
            self._commit(assignment, transaction)
        if batch.error:
            raise batch.error
        if self._goal_reached(assignment):
            context.stats.state = "caught_up"
        self.finished = stopping or context.stats.state == "caught_up"

    def _fence(self, assignment: Assignment) -> None:
        """Rule *fence*: the broker checks a member's generation, not what it owns, so fresh group metadata must never
        vouch for records that were read before a rebalance."""
        membership = self.context.group.poll()
        if membership.version != assignment.membership_version:
            raise Redo("the group has rebalanced")
        assignment.metadata = membership.metadata

    def _commit(self, assignment: Assignment, transaction: Transaction) -> None:
        context = self.context
        marks = {}
        for source, mark in assignment.marks.items():
            offset = transaction.position(source)
            caught_up = context.horizon.caught_up(source, offset)
            if (offset, caught_up) != (mark.offset, mark.caught_up):
                marks[source] = msgspec.structs.replace(mark, offset=offset, caught_up=caught_up)
        if marks:
            trim = self._trim_if_due(assignment)
            transaction.commit(marks, trim)
            self._transaction = Transaction(context, assignment)
            context.horizon.prune(assignment.marks)
            if trim:
                context.ledger.trimmed = trim.offset
                context.cluster.trim(context.ledger.names.journal, trim.offset)
        if self._outage:
            log.info("Working again, after %.0f s.", context.clock.monotonic() - self._outage[0])
        self._outage, self._failures = None, 0

    def _probe_if_due(self, assignment: Assignment) -> bool:
        """Rule *lease*: read Redis's clock, then the partitions and their ends. A mark that gets there is caught up."""
        context, catalog = self.context, assignment.catalog
        waiting_for_others = self._goal is not None and self._at_goal(assignment, None)
        interval = min(self._probe_interval_s, _IDLE_POLL_S) if waiting_for_others else self._probe_interval_s
        if context.clock.monotonic() - self._probed < interval:
            return False
        self._probed = context.clock.monotonic()
        status = context.store.status()
        if status.epoch != assignment.epoch:
            raise Redo("Redis has lost the epoch")
        if Catalog.fetch(context.settings, context.cluster) != catalog:
            raise Redo("a topic has changed")
        ends = context.cluster.ends([catalog.partitions[source] for source in assignment.marks])
        context.horizon.learn(status.progress)
        context.horizon.probe(status.now, {catalog.sources[at]: end for at, end in ends.items()}, catalog.partitions)
        context.note_horizon(status.now, catalog.partitions)
        if status.policy is not None:
            context.stats.redis_used_bytes, context.stats.redis_max_bytes = status.used_bytes, status.max_bytes
        return True

    def _trim_if_due(self, assignment: Assignment) -> Trim | None:
        """One worker trims the journal: the owner of the first source, whose transaction is fenced like any other."""
        context, sources = self.context, assignment.catalog.partitions
        if context.settings.window == FOREVER or context.clock.monotonic() - self._trimmed < self._trim_interval_s:
            return None
        self._trimmed = context.clock.monotonic()
        if min(sources) not in assignment.marks:
            return None
        offset = context.ledger.journal_offset(needed_since(context.settings, context.horizon.time(sources)))
        return Trim(offset=offset) if offset > context.ledger.trimmed else None

    def _within_goal(self, assignment: Assignment, fetched: Fetched) -> Fetched:
        """Leave out what arrived after the goal was set."""
        if self._goal is None:
            return fetched
        ends = {partition: self._goal.get(assignment.catalog.sources[partition], 0) for partition in fetched.positions}
        if all(offset <= ends[partition] for partition, offset in fetched.positions.items()):
            return fetched
        records = fetched.records
        places = zip(records.topics, records.partitions, records.offsets)
        fetched.records = records.take([i for i, (topic, number, at) in enumerate(places) if at < ends[topic, number]])
        fetched.positions = {partition: min(at, ends[partition]) for partition, at in fetched.positions.items()}
        return fetched

    def _at_goal(self, assignment: Assignment, transaction: Transaction | None) -> bool:
        """Whether this worker's own partitions are there: in the transaction, or else committed."""
        goal = self._goal or {}
        return all(
            (transaction.position(source) if transaction else mark.offset) >= goal.get(source, 0)
            for source, mark in assignment.marks.items()
        )

    def _goal_reached(self, assignment: Assignment) -> bool:
        known = self.context.horizon.progress
        return self._goal is not None and all(
            source in known and known[source].offset >= end
            for source, end in self._goal.items()
            if source in assignment.catalog.partitions
        )

    def _abandon(self) -> None:
        context = self.context
        if self._assignment and self._transaction and self._transaction.began is not None:
            context.stats.aborts += 1
        self._assignment = None
        context.writer.abort()
        context.reader.seek({})
        context.store.discard()

    def _back_off(self, free: int) -> None:
        self._failures += 1
        seconds = 0 if self._failures <= free else min(0.05 * 2 ** min(self._failures - free, 10), _LONGEST_BACK_OFF_S)
        try:
            self.context.wait(seconds)
        except Unavailable:  # waiting polls the group, and an outage must not end the worker
            self.context.clock.sleep(seconds)
            if self.context.stopping():
                raise Stopping from None

    def _mention(self, outage: Unavailable) -> None:
        now = self.context.clock.monotonic()
        self.context.stats.state = "waiting"
        if self._outage is None:
            log.warning("%s Waiting; nothing is lost.", outage)
            self._outage = now, now
        elif now - self._outage[1] >= _REMINDER_S:
            log.warning("%s Still waiting, after %.0f s; nothing is lost.", outage, now - self._outage[0])
            self._outage = self._outage[0], now
