"""Claims and states in this process's memory, for `pipe`, `profile` and programs that need no server."""

import time
from collections.abc import Callable

from firstseen.model.changes import judge_changes
from firstseen.model.claims import POSITION_BYTES, ROW, Candidates, Verdicts
from firstseen.settings import Settings


class _Generation:
    """A key's first claim is its head. Its others lie in buckets one window wide, so a hot key costs no more."""

    def __init__(self, window_ms: int) -> None:
        self._window_ms = window_ms
        self.heads: dict[bytes, bytes] = {}  # in mode `changes`, the states
        self._buckets: dict[tuple[bytes, int], list[bytes]] = {}

    def add(self, key: bytes, row: bytes) -> None:
        if self.heads.setdefault(key, row) != row:
            self._buckets.setdefault((key, ROW.unpack(row)[2] // self._window_ms), []).append(row)

    def near(self, key: bytes, at: int) -> bytes | None:
        """A claim on this key less than a window from this time."""
        head, window = self.heads.get(key), self._window_ms
        if head is None or abs(ROW.unpack(head)[2] - at) < window:
            return head
        for bucket in range(at // window - 1, at // window + 2):
            for row in self._buckets.get((key, bucket), ()):
                if abs(ROW.unpack(row)[2] - at) < window:
                    return row
        return None


class MemoryStore:
    """Judges batches by the settings' mode and window.

    As in Redis, a claim is forgotten by this process's clock and never by the records' times, so late records and
    wrong clocks are judged like any other. It lives for between one and two times `retain_ms` after it was last
    met. That is the window plus the grace unless given; pass FOREVER for an input that ends.
    """

    def __init__(
        self,
        settings: Settings,
        unchanged: Callable[[bytes, bytes], bool] = bytes.__eq__,
        *,
        retain_ms: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._window_ms = settings.window
        self._changes = settings.mode.compares_readings
        self._unchanged = unchanged
        self._retain_s = (settings.window + settings.grace if retain_ms is None else retain_ms) / 1000
        self._clock = clock
        self._young, self._old = _Generation(self._window_ms), _Generation(self._window_ms)
        self._young_since = clock()

    def __len__(self) -> int:
        """How many keys are remembered."""
        return len(self._young.heads) + sum(key not in self._young.heads for key in self._old.heads)

    def judge(self, candidates: Candidates) -> Verdicts:
        """Judge in order, and remember what is kept. In mode `first`, a record that meets its own claim is kept."""
        self._age()
        verdicts = self._judge_changes(candidates) if self._changes else self._judge_first(candidates)
        verdicts.at = time.time_ns() // 1_000_000
        return verdicts

    def load(self, key: bytes, stored: bytes) -> None:
        """Remember a key's state or, in mode `first`, its claims: rows laid end to end."""
        if self._changes:
            self._young.heads[key] = stored
        else:
            for at in range(0, len(stored), ROW.size):
                self._young.add(key, stored[at : at + ROW.size])

    def near(self, candidates: Candidates) -> list[bytes | None]:
        """Mode `first`: the claim that each candidate would meet. Unlike `judge`, it makes none."""
        self._age()
        young, old = self._young, self._old
        return [young.near(key, at) or old.near(key, at) for key, at in zip(candidates.keys, candidates.times)]

    def _age(self) -> None:
        now = self._clock()
        age = now - self._young_since
        if age >= self._retain_s:
            self._old = self._young if age < 2 * self._retain_s else _Generation(self._window_ms)
            self._young, self._young_since = _Generation(self._window_ms), now

    def _judge_first(self, candidates: Candidates) -> Verdicts:
        verdicts = Verdicts()
        young, old = self._young, self._old
        heads, old_heads = young.heads, old.heads
        for index, (key, row, at) in enumerate(zip(candidates.keys, candidates.rows, candidates.times)):
            if key not in heads and key not in old_heads:
                heads[key] = row
                continue
            claim = young.near(key, at)
            if claim is None:
                claim = old.near(key, at) or row
                young.add(key, claim)
            if claim[:POSITION_BYTES] != row[:POSITION_BYTES]:
                verdicts.originals[index] = claim
        return verdicts

    def _judge_changes(self, candidates: Candidates) -> Verdicts:
        states, old = self._young.heads, self._old.heads
        for key in filter(old.__contains__, candidates.keys):
            states[key] = old.pop(key)
        return judge_changes(candidates, states, self._window_ms, self._unchanged)
