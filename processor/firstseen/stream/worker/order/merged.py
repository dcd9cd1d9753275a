"""Merging a worker's partitions by stream time, as Kafka Streams does.

Rule *merge*: a record is judged only once every other partition has been fetched up to its stream time, or to its end.
So a partition with unread records is waited for, and an idle one is not.
"""

import math
from collections import Counter

import numpy as np

from firstseen.model.records import Records
from firstseen.stream.ports import Fetched, Partition, now_ms
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.order.fetched import AsFetched, OrderTools
from firstseen.stream.worker.order.patience import Patience
from firstseen.stream.worker.order.queue import NO_TIME, PartitionQueue, Times

MOST_BYTES = 64 * 2**20
"""The queues share this much. A full one is paused, and all that they hold beyond twice as much is dropped."""

_RECORD_BYTES = 200  # Python's objects for one record
_BATCH_RECORDS, _BATCH_BYTES = 3900, 8 * 2**20
_ENDS_LIFE_S = 1
_FETCH_WAIT_S = 0.05  # for records that Kafka is known to have


class Merged(AsFetched):
    def __init__(self, tools: OrderTools) -> None:
        super().__init__(tools)
        self._patience = Patience("a producer has left a transaction open")
        self._queues: dict[Partition, PartitionQueue] = {}

    def start(self, assignment: Assignment) -> None:
        super().start(assignment)
        partitions = assignment.catalog.partitions
        self._queues = {partitions[source]: PartitionQueue(mark.offset) for source, mark in assignment.marks.items()}
        self._selected = set(self._queues)
        self._merges = len(partitions) > 1
        self._idle_through, self._ends_read_at = NO_TIME, -math.inf
        self._oddities = Counter[str]()
        self._times: Times = np.empty(0, np.int64)
        """The stream times of the last poll's records."""

    def stop(self) -> None:
        self._queues = {}

    def poll(self, timeout_s: float) -> Fetched:
        if not (self._merges and self._queues):
            return super().poll(timeout_s)
        more = self._count_to(bound := self._bound()) >= self._batch_records()
        if not more:
            more = self._fetch(0)
            if not self._count_to(bound := self._bound()):
                more = self._wait(timeout_s)
                bound = self._bound()
        fetched = self._release(bound)
        fetched.more = more or self._count_to(bound) > 0
        self._pause_full_queues()
        return fetched

    @property
    def _idle_slack_ms(self) -> int:
        """How far stream time may move on before Kafka is asked again whether an idle partition still is."""
        return self._tools.pipeline.settings.window // 10

    def _bound(self) -> float:
        """The stream time up to which records may be judged now."""
        if (first := self._first_time()) is None or len(self._queues) == 1:
            return math.inf
        if self._tools.clock.monotonic() - self._ends_read_at > _ENDS_LIFE_S:
            self._idle_through = NO_TIME
        if any(queue.end is None or queue.is_at_end for queue in self._lagging(first).values()):
            self._read_ends()
        return min(map(self._complete_to, self._heeded().values()), default=math.inf)

    def _complete_to(self, queue: PartitionQueue) -> int:
        return max(queue.latest, self._idle_through) if queue.is_at_end else queue.latest

    def _heeded(self) -> dict[Partition, PartitionQueue]:
        """The queues, less those of partitions that have been waited for in vain."""
        return {at: queue for at, queue in self._queues.items() if not self._patience.has_run_out(at, queue.fetched_to)}

    def _lagging(self, time: int) -> dict[Partition, PartitionQueue]:
        return {at: queue for at, queue in self._heeded().items() if self._complete_to(queue) < time}

    def _first_time(self) -> int | None:
        return min((int(queue.times[0]) for queue in self._queues.values() if queue), default=None)

    def _last_time(self) -> int:
        return max(queue.latest for queue in self._queues.values())

    def _count_to(self, time: float) -> int:
        return sum(queue.count_to(time) for queue in self._queues.values() if queue)

    def _read_ends(self) -> None:
        """Whatever reached Kafka before the records in the queues did lies below these ends."""
        ends = self._within_goal(self._tools.pipeline.cluster.ends(self._queues))
        for partition, end in ends.items():
            self._queues[partition].end = end
        self._idle_through = self._last_time() + self._idle_slack_ms
        self._ends_read_at = self._tools.clock.monotonic()

    def _within_goal(self, offsets: dict[Partition, int]) -> dict[Partition, int]:
        return self._tools.goal.within(self._assignment.catalog, Fetched(positions=offsets)).positions

    def _wait(self, timeout_s: float) -> bool:
        """Wait for records when none may be judged. Returns whether the reader has more."""
        clock, first = self._tools.clock, self._first_time()
        awaited = {} if first is None else {at: queue.fetched_to for at, queue in self._lagging(first).items()}
        self._pause_full_queues()
        began = clock.monotonic()
        more = self._fetch(max(timeout_s, _FETCH_WAIT_S) if awaited else timeout_s)
        self._patience.note_wait(awaited, clock.monotonic() - began)
        return more

    def _fetch(self, timeout_s: float) -> bool:
        """Put what the reader has into the queues. Returns whether it has more."""
        fetched = super().poll(timeout_s)
        if fetched.records:
            self._enqueue(fetched.records)
        for partition, offset in fetched.positions.items():
            self._queues[partition].fetched_to = max(offset, self._queues[partition].fetched_to)
        self._oddities += fetched.oddities
        return fetched.more

    def _enqueue(self, records: Records) -> None:
        latest_believed = self._latest_believed()
        bytes_each = records.size() // len(records) + _RECORD_BYTES
        for partition, start, end in records.partition_stretches():
            self._queues[partition].add(records.part(slice(start, end)), (end - start) * bytes_each, latest_believed)

    def _latest_believed(self) -> int:
        return now_ms(self._tools.clock) + self._tools.pipeline.settings.grace

    def _batch_records(self) -> int:
        queues = self._queues.values()
        fitting = _BATCH_BYTES * sum(map(len, queues)) // max(sum(queue.bytes for queue in queues), 1)
        return max(min(fitting, _BATCH_RECORDS), 1)

    def _release(self, bound: float) -> Fetched:
        """Take the earliest records, up to the bound and the size of a batch."""
        most, queues = self._batch_records(), [queue for queue in self._queues.values() if queue]
        counts = [min(queue.count_to(bound), most) for queue in queues]
        if sum(counts) > most:
            earliest = _order_of([queue.times[:count] for queue, count in zip(queues, counts)])[:most]
            counts = np.bincount(np.repeat(range(len(queues)), counts)[earliest]).tolist()
        records, times = Records(), [self._times[:0]]
        for taken, own_times in (queue.pop(count) for queue, count in zip(queues, counts) if count):
            records.extend(taken)
            times.append(own_times)
        self._times = np.concatenate(times)
        if (self._times[1:] < self._times[:-1]).any():
            order = _order_of(times)
            records, self._times = records.take(order.tolist()), self._times[order]
        oddities, self._oddities = self._oddities, Counter()
        return Fetched(records, {at: queue.position for at, queue in self._queues.items()}, oddities=oddities)

    def _pause_full_queues(self, *, moved: bool = False) -> None:
        """Tell the reader which partitions to read. `moved` says that some must be read from other offsets."""
        queues, share = self._queues.values(), MOST_BYTES // len(self._queues)
        overfull = sum(queue.bytes for queue in queues) > 2 * MOST_BYTES
        for queue in queues:
            queue.paused = queue.bytes > (share // 2 if queue.paused else share)
            if overfull and queue.paused:
                queue.shorten(share)
        # In a backlog, idle partitions are left out too. A broker holds a fetch that finds nothing for a while, and a
        # partition that is resumed would have to wait for it. The next ends show whether they have records again.
        in_backlog = any(queue.paused for queue in queues)
        selected = {at for at, queue in self._queues.items() if not (queue.paused or (in_backlog and queue.is_at_end))}
        if moved or selected != self._selected:
            self._selected = selected
            self._tools.reader.select({at: self._queues[at].fetched_to for at in sorted(selected)})


def _order_of(times: list[Times]) -> Times:
    """The indexes that sort these times, laid end to end. Equal ones keep their order."""
    return np.argsort(np.concatenate(times), kind="stable")
