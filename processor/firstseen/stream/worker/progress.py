"""Whether a new worker has got past the records that it found waiting, one of which may have killed the last worker."""

from collections.abc import Callable, Mapping

from firstseen.stream.journal.formats import Mark
from firstseen.stream.ports import Cluster
from firstseen.stream.worker.assignment import Assignment


class FirstProgress:
    """Reports the places that the worker has yet to move on from, and None once a commit has left none.

    A commit alone proves nothing, since an idle partition commits too.
    """

    def __init__(self, cluster: Cluster, report: Callable[[list[str] | None], None]) -> None:
        self._cluster, self._report = cluster, report
        self._waiting: dict[int, Mark] | None = None
        self._done = False

    def resumed(self, assignment: Assignment) -> None:
        if not self._done:
            partitions = assignment.catalog.partitions
            ends = self._cluster.ends([partitions[source] for source in assignment.marks])
            self._waiting = {at: mark for at, mark in assignment.marks.items() if mark.offset < ends[partitions[at]]}
            self._report(self._places())

    def committed(self, marks: Mapping[int, Mark]) -> None:
        if self._done or self._waiting is None:
            return
        self._waiting = {at: mark for at, mark in self._waiting.items() if marks.get(at, mark).offset == mark.offset}
        self._done = not self._waiting
        self._report(self._places() or None)

    def _places(self) -> list[str]:
        return sorted(f"{mark.topic}:{mark.partition}:{mark.offset}" for mark in (self._waiting or {}).values())
