"""Mode `changes` where an entity may use more than one partition, and so more than one worker.

Say a price is 10 in one partition, then 11 in another, and then 10 in the first again. The last reading must not be
dropped as unchanged, however far behind the other partition's worker is. Waiting for that worker before each record
would have the workers take turns, a commit at a time.

Rule *watch*: so a worker also reads the others' partitions, and merges them with its own. It publishes nothing from
them, but a record there ends its entity's state here. Every worker then reads everything, so this is done only for
the first records after a start, and for as long as there are null Kafka keys or entities that move.
"""

import math
import operator
from bisect import bisect_left
from collections.abc import Collection, Mapping
from itertools import compress, repeat
from typing import NamedTuple

import numpy as np

from firstseen.model.claims import Candidates, pack_claims
from firstseen.model.records import Records
from firstseen.rules.changes import ELSEWHERE
from firstseen.stream.ports import Fetched, Partition
from firstseen.stream.signals import Redo
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.order.fetched import OrderTools
from firstseen.stream.worker.order.merged import Merged
from firstseen.stream.worker.order.queue import PartitionQueue

FIRST_RECORDS = 20_000
RECORDS_AFTER_A_MOVE = 1_000_000
_MOST_TIED = 2000


class _Elsewhere(NamedTuple):
    """Other workers' records that have a key, in the order of their stream times."""

    keys: list[bytes]
    claims: list[bytes]
    times: list[int]


_NOTHING = _Elsewhere([], [], [])


class Watching(Merged):
    def __init__(self, tools: OrderTools) -> None:
        super().__init__(tools)
        self._records_to_watch = FIRST_RECORDS
        self._has_seen_moves = False

    def start(self, assignment: Assignment) -> None:
        super().start(assignment)
        self._own = set(self._queues)
        self._is_watching = False
        self._read_again: dict[Partition, int] = {}
        """For own partitions that are being read again, the offset below which their records are already decided."""
        self._offline: set[Partition] = set(assignment.offline)
        merged = [mark.merged_to for mark in assignment.marks.values()]
        self._merged_to = min(merged, default=0)
        """Every partition's records from before this stream time have been taken into account.

        It is 0 if a partition has never been merged, since that one's first record may be earlier than any.
        """
        self._earliest_merged = min(filter(None, merged), default=math.inf)
        self._own_times = self._times
        self._elsewhere = _NOTHING
        """What the last poll passed in other workers' partitions."""

    def note_move(self) -> None:
        self._records_to_watch, self._has_seen_moves = RECORDS_AFTER_A_MOVE, True

    def annotate(self, batch: Batch, starts: Mapping[int, int]) -> None:
        """Add the records from elsewhere behind the batch's own candidates, and say in which order to judge them."""
        if not (self._merges and self._queues):
            return
        own, batch.merged_to = batch.candidates, self._merged_to
        own.may_drop = not (self._has_seen_moves and (self._offline or len(self._heeded()) < len(self._queues)))
        keys, claims, times = self._elsewhere
        if not keys or not len(self._times):
            return
        # Equal timestamps have no order between partitions. With those from elsewhere last, no such state stays.
        order = np.argsort([*self._own_times[list(batch.judged)], *times], kind="stable").tolist()
        batch.candidates = Candidates(
            own.keys + keys, own.claims + claims, own.times + times, own.timestamps + times,
            own.readings + [ELSEWHERE] * len(keys), may_drop=own.may_drop, order=order,
        )  # fmt: skip
        # A record from elsewhere may end the state of any of this worker's sources. So Redis must check that it has the
        # latest states of them all, which it does for the sources that a batch names.
        batch.positions = {**starts, **batch.positions}

    @property
    def _idle_slack_ms(self) -> int:
        return 0 if self._records_to_watch > 0 else super()._idle_slack_ms

    def _enqueue(self, records: Records) -> None:
        if None in records.keys:  # a producer spreads such records over all partitions
            self.note_move()
        super()._enqueue(records)

    def _bound(self) -> float:
        if self._records_to_watch <= 0:
            self._has_seen_moves = False
            if self._is_watching:
                self._stop_watching()
        bound = super()._bound()
        if self._records_to_watch > 0 and not self._is_watching:
            first = self._first_time()
            if self._merged_to or (first is not None and first <= bound):
                self._watch(self._merged_to or int(min(first or 0, self._earliest_merged)))
                return super()._bound()
        return bound

    def _watch(self, since: int) -> None:
        """Read all partitions from this stream time on.

        That goes for this worker's own too, since another worker may have taken one of them far ahead of the rest.
        """
        cluster, sources = self._tools.pipeline.cluster, self._assignment.catalog.sources
        self._is_watching, self._offline = True, cluster.offline(sources.keys() - self._own)
        for partition, start in sorted(self._offsets_at(sources.keys() - self._offline, since).items()):
            if partition in self._own:
                if start >= (decided := self._queues[partition].position):
                    continue
                self._read_again[partition] = decided
            self._queues[partition] = PartitionQueue(start)
        self._pause_full_queues(moved=True)

    def _stop_watching(self) -> None:
        self._queues = {at: self._queues[at] for at in sorted(self._own)}
        self._queues |= {
            at: PartitionQueue(end) for at, end in self._read_again.items() if self._queues[at].position < end
        }
        self._is_watching, self._read_again = False, {}
        self._pause_full_queues(moved=True)

    def _offsets_at(self, partitions: Collection[Partition], time: int) -> dict[Partition, int]:
        """A timestamp from the far future hides where a partition gets to that time. Its mark then stands in."""
        pipeline, sources = self._tools.pipeline, self._assignment.catalog.sources
        offsets = pipeline.cluster.offsets_at(partitions, max(time, 0))
        decided = pipeline.horizon.offsets({})
        for partition, offset in pipeline.cluster.offsets_at(partitions, self._latest_believed() + 1).items():
            if offset == offsets[partition]:
                offsets[partition] = max(offset, decided.get(sources[partition], 0))
        return self._within_goal(offsets)

    def _read_ends(self) -> None:
        if self._offline and self._tools.pipeline.cluster.offline(self._offline) != self._offline:
            raise Redo("a partition has regained its leader")
        super()._read_ends()

    def _release(self, bound: float) -> Fetched:
        fetched = super()._release(bound)
        records = fetched.records
        self._records_to_watch -= len(records)
        if records and not self._offline:
            complete_to = min(map(self._complete_to, self._queues.values()))
            self._merged_to = max(self._merged_to, min(int(self._times[0]), complete_to))
        if len(self._queues) == len(self._own) and not self._read_again:
            self._elsewhere = _NOTHING
            return fetched
        firsts = dict.fromkeys(self._own, 0) | self._read_again
        first_own = map(firsts.get, zip(records.topics, records.partitions), repeat(math.inf))
        is_own = np.fromiter(map(operator.ge, records.offsets, first_own), bool, len(records))
        if records:
            self._note_elsewhere(records.take(np.flatnonzero(~is_own).tolist()), self._times[~is_own].tolist())
        fetched.records, self._own_times = records.take(np.flatnonzero(is_own).tolist()), self._times[is_own]
        fetched.positions = {at: offset for at, offset in fetched.positions.items() if at in self._own}
        return fetched

    def _note_elsewhere(self, records: Records, times: list[int]) -> None:
        """Those of the poll before stay if they have the time at which this one begins, and so still come last."""
        found, before = self._tools.identity.identify(records), self._elsewhere
        claims = pack_claims(records, found, self._assignment.catalog.checksums)
        tied = slice(max(bisect_left(before.times, int(self._times[0])), len(before.times) - _MOST_TIED), None)
        self._elsewhere = _Elsewhere(
            before.keys[tied] + list(filter(None, found.keys)),
            before.claims[tied] + list(compress(claims, found.keys)),
            before.times[tied] + list(compress(times, found.keys)),
        )
