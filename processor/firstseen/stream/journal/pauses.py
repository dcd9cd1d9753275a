"""Pausing a pipeline's workers while a takeover or `recover` works.

The epoch that begins a pause is what stops the workers from committing. The `Paused` records only ask them not to
begin another epoch yet. So a pause whose owner has died can be ended by anyone, and nothing is lost if it was not dead.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast

from firstseen.errors import Unavailable
from firstseen.model.records import Records
from firstseen.stream.journal.formats import Paused
from firstseen.stream.journal.generations import REBUILDING
from firstseen.stream.journal.ledger import Ledger, Waiting, idle
from firstseen.stream.ports import Clock, Cluster, Partition, now_ms

RECOVERING = "recover"
PAUSES = (REBUILDING, RECOVERING)
"""The reasons of the epochs that begin a pause."""

ABANDONED_AFTER_S = Paused.ABANDONED_AFTER_MS / 1000
_HEARTBEAT_S = 1

_Cluster = TypeVar("_Cluster", bound=Cluster)


class Pause:
    """A pause that this process has begun."""

    def __init__(self, ledger: Ledger, clock: Clock, reason: str, waiting: Waiting) -> None:
        self._ledger, self._clock, self._waiting = ledger, clock, waiting
        self.epoch, self.at = ledger.fence(reason, now_ms(clock))
        self._next_heartbeat = clock.monotonic() + _HEARTBEAT_S

    def keep(self) -> None:
        """Call this often, or the workers will take the pause for abandoned."""
        self._waiting()
        if self._clock.monotonic() >= self._next_heartbeat:
            self._ledger.write_note(Paused(epoch=self.epoch, at=now_ms(self._clock)))
            self._next_heartbeat = self._clock.monotonic() + _HEARTBEAT_S

    def kept_by_reads_of(self, cluster: _Cluster) -> _Cluster:
        """The same cluster, calling `keep` for every batch that is read through it."""
        return cast(_Cluster, _Keeping(cluster, self))


class _Keeping:
    def __init__(self, cluster: Cluster, pause: Pause) -> None:
        self._cluster, self._pause = cluster, pause

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cluster, name)

    def read(self, partition: Partition, start: int, end: int) -> Iterator[Records]:
        return self.read_many({partition: (start, end)})

    def read_many(self, ranges: Mapping[Partition, tuple[int, int]]) -> Iterator[Records]:
        for records in self._cluster.read_many(ranges):
            self._pause.keep()
            yield records


@contextmanager
def pausing(ledger: Ledger, clock: Clock, reason: str, waiting: Waiting = idle) -> Iterator[Pause]:
    """Pause the workers for the block. Transactions that were under way are decided once the marks have been read."""
    pause = Pause(ledger, clock, reason, waiting)
    try:
        yield pause
    finally:
        with suppress(Unavailable):  # the workers then go on a little later
            ledger.write_note(Paused(epoch=pause.epoch, at=now_ms(clock), ended=True))


class PauseWatch:
    """Tells whether another process has paused the pipeline. It times the heartbeats by its own clock."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self._last_heard: tuple[int, Paused | None] = -1, None
        self._heard_at = 0.0

    def is_paused(self, newest: int, waiting: Waiting) -> bool:
        ledger = self._ledger
        if ledger.epochs(newest, newest)[0].reason not in PAUSES:
            return False
        ledger.read_marks(waiting)
        if ledger.paused and ledger.paused.epoch == newest and ledger.paused.ended:
            return False
        if (newest, ledger.paused) != self._last_heard:
            self._last_heard, self._heard_at = (newest, ledger.paused), self._clock.monotonic()
        return self._clock.monotonic() - self._heard_at < ABANDONED_AFTER_S
