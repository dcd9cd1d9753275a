"""Keeping workers in step under --sliding.

Rule *pace*: a worker judges a record only if the other workers' partitions are decided up to a little before it. If it
ran further ahead, it could find a silence where another worker has yet to read the copies that fill it.
"""

import math
from functools import partial

from firstseen.stream.ports import Partition
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.order.fetched import OrderTools
from firstseen.stream.worker.order.merged import Merged
from firstseen.stream.worker.order.patience import Patience

_LEAST_LEAD_MS = 1000  # each step takes a commit, so with smaller steps a worker could not keep up with live traffic
_LOOK_AGAIN_S = 0.01


class Paced(Merged):
    """The worker with the earliest record can always go on, so workers never wait for each other in a circle."""

    others_wait_for_marks = True

    def __init__(self, tools: OrderTools) -> None:
        super().__init__(tools)
        self._lead_ms = max(tools.pipeline.settings.window // 10, _LEAST_LEAD_MS)
        """How far ahead of the others a worker may be."""
        self._patience_with_others = Patience("its worker is stuck")

    def start(self, assignment: Assignment) -> None:
        super().start(assignment)
        others = assignment.catalog.sources.keys() - self._queues.keys() - assignment.offline
        self._others = {partition for partition in others if partition[0] not in assignment.held_topics}
        self._limit = -math.inf if self._others else math.inf
        self._targets: dict[int, dict[Partition, int]] = {}
        """For a stream time, the offsets at which the others' partitions get there."""
        self._looked_at = 0.0

    def between_transactions(self, timeout_s: float) -> float:
        if (first := self._held_back()) is None:
            return timeout_s
        now = self._tools.clock.monotonic()
        if (needed := first - self._lead_ms // 5) not in self._targets:
            # The later time saves steps where the others are idle or ahead. The earlier one lets workers that are
            # about level take their steps at the same time.
            self._targets, self._looked_at = self._offsets_at(self._last_time(), needed), now
        self._tools.probes.read_progress(self._assignment)
        behind = {}
        for time, offsets in self._targets.items():
            if not (behind := self._short_of(offsets)):
                self._limit, self._targets = time + self._lead_ms, {}
                return 0
        self._patience_with_others.note_wait(behind, now - self._looked_at)
        self._looked_at = now
        return min(timeout_s, _LOOK_AGAIN_S)

    def _bound(self) -> float:
        return min(super()._bound(), self._limit)

    def _held_back(self) -> int | None:
        """The stream time of the next record, if it waits only for other workers."""
        first = self._first_time()
        return first if first is not None and self._limit < first <= super()._bound() else None

    def _wait(self, timeout_s: float) -> bool:
        if self._held_back() is not None:
            self._fetch(min(timeout_s, _LOOK_AGAIN_S))
            return False  # end the transaction, since the others may be waiting for it
        return super()._wait(timeout_s)

    def _offsets_at(self, *times: int) -> dict[int, dict[Partition, int]]:
        """Ask for all the times at once, since no record is judged meanwhile."""
        cluster = self._tools.pipeline.cluster
        online = self._others - cluster.offline(self._others)
        answers = {time: cluster.in_background(partial(cluster.offsets_at, online, max(time, 0))) for time in times}
        return {time: self._within_goal(answer()) for time, answer in answers.items()}

    def _short_of(self, offsets: dict[Partition, int]) -> dict[Partition, int]:
        """How far those partitions are decided that have yet to reach these offsets, and are still waited for."""
        decided, sources = self._tools.pipeline.horizon.offsets({}), self._assignment.catalog.sources
        marks = {at: mark for at, offset in offsets.items() if (mark := decided.get(sources[at], 0)) < offset}
        return {at: mark for at, mark in marks.items() if not self._patience_with_others.has_run_out(at, mark)}
