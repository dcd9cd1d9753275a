"""The horizon: the time before which every record that reached the input is decided.

Expiry hangs on it. The epoch's lease ends a grace period after the horizon, and a claim lives for the window and the
grace period. So the epoch is gone, and Redis is restored, before any claim that a waiting record needs has expired.
"""

from collections import deque
from collections.abc import Collection, Mapping

from firstseen.settings import FOREVER, Settings
from firstseen.stream.journal.formats import Mark
from firstseen.stream.ports import Progress

_MOST_PROBES = 256


def progress_of(marks: Mapping[int, Mark]) -> dict[int, Progress]:
    return {source: Progress(mark.offset, mark.caught_up) for source, mark in marks.items()}


def needed_since(settings: Settings, horizon: int) -> int:
    """The time of the oldest journal entry that is still needed. The grace period allows for clocks that differ."""
    return 0 if settings.window == FOREVER else horizon - settings.window - settings.grace


def believed(settings: Settings, redis_ms: int, own_ms: int) -> int:
    """Rule *two-clocks*: Redis's time, unless it is far ahead of ours. The horizon never moves back, so one reading
    from the future would have the journal trimmed, and every later restore would load nothing."""
    return redis_ms if redis_ms <= own_ms + settings.grace // 2 else own_ms


class Horizon:
    """All that one worker knows of the committed marks, and the probes that will move its own."""

    def __init__(self) -> None:
        self.progress: dict[int, Progress] = {}
        self.latest = 0
        """The latest caught-up time of all. A partition that has no mark yet did not exist then."""
        self._probes: deque[tuple[int, Mapping[int, int]]] = deque()

    def learn(self, progress: Mapping[int, Progress], created_at: int = 0) -> None:
        self.latest = max(self.latest, created_at)
        for source, new in progress.items():
            old = self.progress.get(source, new)
            self.progress[source] = Progress(max(old.offset, new.offset), max(old.caught_up, new.caught_up))
            self.latest = max(self.latest, new.caught_up)

    def offsets(self, own: Mapping[int, int]) -> dict[int, int]:
        """How far each source is decided, once these positions are committed."""
        return {source: known.offset for source, known in self.progress.items()} | dict(own)

    def time(self, sources: Collection[int]) -> int:
        known = self.progress
        return min((known[source].caught_up for source in sources if source in known), default=self.latest)

    def probe(self, now: int, ends: Mapping[int, int], sources: Collection[int]) -> None:
        """Note some sources' ends. They and the list of all `sources` must have been read after the clock was."""
        if not all(source in self.progress for source in sources):
            return  # the horizon waits for a new partition's first mark
        if len(self._probes) == _MOST_PROBES:
            self._probes = deque(list(self._probes)[::2])
        self._probes.append((now, ends))

    def caught_up(self, source: int, offset: int) -> int:
        """The caught-up time of a source once it is decided up to this offset."""
        known = self.progress[source].caught_up if source in self.progress else self.latest
        for now, ends in self._probes:
            if ends.get(source, -1) > offset:
                break
            if source in ends:
                known = max(known, now)
        return known

    def prune(self, owned: Collection[int]) -> None:
        """Drop the probes that can move none of these sources any more."""
        reached = self.time(owned)
        while self._probes and self._probes[0][0] <= reached:
            self._probes.popleft()
