"""Batches on their way through Redis and into one Kafka transaction. The order of the steps here is the guarantee."""

from array import array
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Literal

from firstseen.model.claims import OFFSET_BITS, OFFSET_MASK, PARTITION_BITS, ROW, Verdicts
from firstseen.model.counts import Counts
from firstseen.ports import Span
from firstseen.signals import Redo, Void
from firstseen.state.catalog import Catalog
from firstseen.state.formats import Entry, Mark, Trim
from firstseen.state.horizon import progress_of
from firstseen.worker.batch import Batch
from firstseen.worker.context import Context
from firstseen.worker.outputs import Outputs
from firstseen.worker.publish import Publisher

_MOST_IN_FLIGHT = 2  # with one, Redis would idle between batches, and each of its pauses would stop the worker


@dataclass
class Assignment:
    """What holds from the moment a worker resumes at the marks until anything goes wrong."""

    epoch: int
    membership_version: int
    metadata: object
    catalog: Catalog
    outputs: Outputs
    publisher: Publisher
    marks: dict[int, Mark]
    """The committed marks of the sources that it owns."""

    judged_before: Mapping[int, int]
    """How far each source had been judged in this epoch when it began."""


class Transaction:
    def __init__(self, context: Context, assignment: Assignment) -> None:
        self._context, self._assignment = context, assignment
        self.began: float | None = None
        self.counts = Counts()
        self.sent: dict[int, Mark] = {}
        """The marks that a commit was asked for."""
        self._positions: dict[int, int] = {}
        self._in_flight: deque[tuple[Batch, Callable[[], Verdicts]]] = deque()
        # Objects that outlive their batch make the next batches work in memory that no cache holds. So keep few.
        self._entries: list[Entry] = []
        self._timestamps = array("q")

    def position(self, source: int) -> int:
        return self._positions.get(source, self._assignment.marks[source].offset)

    def add(self, batch: Batch) -> None:
        """Send a batch to Redis, and publish an earlier one while Redis works."""
        if batch.records and self.began is None:
            self.began = self._context.clock.monotonic()
        self._check_refusals(batch)
        moved = {self._assignment.catalog.sources[partition]: offset for partition, offset in batch.positions.items()}
        moved = {source: offset for source, offset in moved.items() if offset > self.position(source)}
        self._positions |= moved
        if not batch.records:
            return
        verdicts: Callable[[], Verdicts] = Verdicts
        if batch.judged:
            verdicts = self._context.store.judge(self._assignment.epoch, batch.candidates, self._spans(moved))
        self._in_flight.append((batch, verdicts))
        self._drain(_MOST_IN_FLIGHT)

    def commit(self, marks: dict[int, Mark], trim: Trim | None = None) -> None:
        """Commit everything added, with these marks."""
        context, assignment = self._context, self._assignment
        self._drain(0)
        context.ledger.write_marks(context.writer, [*marks.values(), *([trim] if trim else [])], context.now_ms())
        context.writer.flush()
        # Confirm only after the flush: a restore that starts later finds this transaction open, and waits for it.
        self._confirm_epoch()
        self._confirm_topics(marks)
        self.sent = marks
        context.writer.commit(
            {(mark.topic, mark.partition): mark.offset for mark in marks.values()}, assignment.metadata
        )

        self.count()
        spans, progress = self._spans({source: mark.offset for source, mark in marks.items()}), progress_of(marks)
        assignment.marks |= marks
        context.horizon.learn(progress)
        lease = context.horizon.time(assignment.catalog.partitions) + context.settings.grace
        context.store.settle(assignment.epoch, spans, progress, lease, self._entries)

    def count(self) -> None:
        """Add a committed transaction to the worker's tally."""
        stats = self._context.stats
        stats.add(self.counts)
        stats.commits += 1
        stats.observe_latency(self._timestamps, self._context.now_ms())
        self.began, self.sent = None, {}

    def _spans(self, ends: Mapping[int, int]) -> list[Span]:
        return [Span(source, self._assignment.marks[source].offset, end) for source, end in ends.items()]

    def _check_refusals(self, batch: Batch) -> None:
        """A record that the output would have taken earlier may hold a claim."""
        records, assignment = batch.records, self._assignment
        for index in batch.refused:
            source = assignment.catalog.sources[records.topics[index], records.partitions[index]]
            if records.offsets[index] < assignment.judged_before.get(source, 0):
                raise Void(assignment.epoch, "orphaned")

    def _drain(self, left: int) -> None:
        while len(self._in_flight) > left:
            batch, verdicts = self._in_flight.popleft()
            self._publish(batch, verdicts())

    def _publish(self, batch: Batch, verdicts: Verdicts) -> None:
        self._assignment.publisher.publish(batch, verdicts)
        self.counts.add(batch.counts)
        self._timestamps.fromlist(batch.records.timestamps)
        keys, rows = batch.candidates.keys, batch.candidates.rows
        if self._context.settings.mode == "changes":
            self._journal("states", verdicts.at, list(verdicts.states), list(verdicts.states.values()))
            return
        kept = [True] * len(keys)
        for index in verdicts.originals:
            kept[index] = False
        self._journal("claims", verdicts.at, list(compress(keys, kept)), list(compress(rows, kept)))
        borrowed = self._borrowed(keys, verdicts)
        self._journal("claims", verdicts.at, list(borrowed.values()), list(borrowed), borrowed=True)

    def _borrowed(self, keys: list[bytes], verdicts: Verdicts) -> dict[bytes, bytes]:
        """Rule *borrow*: the claims, by row, that records were dropped against and whose owners may not have committed.

        Were Redis lost before such an owner commits, another record could take the key from it, and that record
        need not be within a window of the ones dropped here.
        """
        borrowed = {}
        known, mine = self._context.horizon.progress, self._positions
        for index, row in verdicts.originals.items():
            if row:
                checksum, place, _, _ = ROW.unpack(row)
                source, offset = checksum << PARTITION_BITS | place >> OFFSET_BITS, place & OFFSET_MASK
                if offset >= (mine.get(source) or (known[source].offset if source in known else 0)):
                    borrowed[row] = keys[index]
        return borrowed

    def _journal(
        self, kind: Literal["claims", "states"], at: int, keys: list[bytes], rows: list[bytes], borrowed: bool = False
    ) -> None:
        if keys:
            entry = Entry(kind=kind, epoch=self._assignment.epoch, at=at, keys=keys, rows=rows, borrowed=borrowed)
            self._context.ledger.write_entry(self._context.writer, entry)
            if self._context.store.needs_entries:
                self._entries.append(entry)

    def _confirm_epoch(self) -> None:
        """Rule *confirm*: verdicts count only if no restore has begun since they were given."""
        if self._context.ledger.newest_epoch() != self._assignment.epoch:
            raise Redo("a new epoch has begun")

    def _confirm_topics(self, marks: Mapping[int, Mark]) -> None:
        """Records are fetched by topic name, so they may have come from a new topic of that name."""
        catalog = self._assignment.catalog
        expected = {mark.topic: catalog.inputs[mark.topic] for mark in marks.values()} | catalog.internal
        if self._context.cluster.topics(expected) != expected:
            raise Redo("a topic has changed")
