"""The Redis memory that a history needs, and the pause that a restore would cost."""

import math
from dataclasses import dataclass

import numpy as np

from firstseen.model.stores import STORES
from firstseen.profile.history import Column, History
from firstseen.profile.inputs import Input
from firstseen.settings import FOREVER
from firstseen.stream.modes.store import bytes_needed

RESTORE_CLAIMS_PER_S = 160_000  # measured: see docs/performance.md
_BURST_MS = 60_000  # a whole input that came within this time says nothing of a rate
_DAY_MS = 86_400_000


@dataclass(slots=True)
class Memory:
    """One store's bytes. The first two are None with the window `forever`, and where the input shows no rate."""

    store: str
    steady: int | None
    after_restore: int | None
    backlog: int
    """Once the whole input has been worked off at once."""
    daily: int | None
    """With the window `forever`, the growth."""


@dataclass(slots=True)
class Sizing:
    window_ms: int
    duplicates: int
    live_claims: int | None
    backlog_claims: int
    expected_keys: int
    """What to give the store `bloom`."""
    extrapolated: bool
    """Whether the records span less than the window plus the grace, so that their rate was assumed to go on."""
    restore_s: float
    stores: list[Memory]


class _Claims:
    """The claims that a history makes, as Redis would keep them."""

    def __init__(self, history: History, originals: Column, changes: bool) -> None:
        self._history, self._changes = history, changes
        self.kept = originals == history.indexes
        self._last_met = history.arrivals.copy()
        np.maximum.at(self._last_met, originals, history.arrivals)
        # What renews a key: in mode `first` every record, and in mode `changes` a kept one.
        renewing = np.flatnonzero(self.kept) if changes else history.indexes
        self._by_key = renewing[np.lexsort((history.arrivals[renewing], history.firsts[renewing]))]

    def live(self, ttl_ms: int) -> int:
        """The most that are held at once, when each lives this long after it was last met."""
        history, order = self._history, self._by_key
        times, keys = history.arrivals[order], history.firsts[order]
        opens = np.r_[True, (keys[1:] != keys[:-1]) | (np.diff(times) >= ttl_ms)]
        heads, ends = order[opens], times[np.r_[opens[1:], True]]
        if not self._changes:  # A key that is kept again while it is still held takes another claim.
            later = order[~opens & self.kept[order]]
            heads, ends = np.r_[heads, later], np.r_[ends, self._last_met[later]]
        return self._peak(heads, ends, ttl_ms)

    def made(self, span_ms: int) -> int:
        """The most that are made within this time."""
        kept = np.flatnonzero(self.kept)
        return self._peak(kept, self._history.arrivals[kept], span_ms)

    def _peak(self, rows: Column, ends: Column, ttl_ms: int) -> int:
        history = self._history
        weights = history.key_weights[rows]
        order = np.argsort(np.r_[ends + ttl_ms, history.arrivals[rows]], kind="stable")
        peak = np.cumsum(np.r_[-weights, weights][order]).max()
        return round(float(peak) + self.rate(rows) * max(0, ttl_ms - (history.end - history.start)))

    def rate(self, rows: Column) -> float:
        """These rows a millisecond, in the second half: by then a fixed set of keys has stopped growing."""
        history = self._history
        half = (history.end - history.start) / 2
        return history.count_keys(rows[history.arrivals[rows] > history.start + half]) / half if half else 0.0


def size(history: History, originals: Column, window_ms: int, source: Input) -> Sizing:
    settings, scope, changes = source.settings, source.scope, source.settings.mode.compares_readings
    claims, ttl_ms, span_ms = (
        _Claims(history, originals, changes),
        window_ms + settings.grace,
        history.end - history.start,
    )
    stored = np.flatnonzero(history.firsts == history.indexes if changes else claims.kept)
    later = stored[stored >= len(history.rows) // 2]
    stats = history.count_keys if changes else history.count
    backlog = stats(stored) + round(2 * stats(later) * scope.unread / scope.records)
    key_size = np.average(list(map(len, history.rows["key"][stored])), weights=history.weights[stored])

    has_rate = span_ms >= min(ttl_ms, _BURST_MS) or (span_ms > 0 and scope.cut is not None)
    steady = has_rate and window_ms != FOREVER
    daily = round(claims.rate(stored) * _DAY_MS) if has_rate and not steady else None
    journalled = round(history.count(claims.kept) * (1 + scope.unread / scope.records))
    in_window = claims.made(window_ms) if steady else journalled
    expected_keys = settings.expected_keys or _round_up(in_window)
    # A restore gives one window's claims a whole new life, while the next window's come in.
    held = [claims.live(ttl_ms), claims.live(ttl_ms + window_ms)] if steady else [None, None]
    # A Bloom filter takes keys for a window, and only then begins to age.
    filtered = [claims.made(ttl_ms + window_ms), claims.made(ttl_ms + 2 * window_ms)] if steady else held

    def memory(store: str) -> Memory:
        chosen = settings.model_copy(update={"store": store, "window": window_ms, "expected_keys": expected_keys})

        def needed(count: int) -> int:
            return bytes_needed(chosen, source.identity, count, round(count * key_size))

        counts = filtered if STORES[store].approximate else held
        # The other stores expire claims by themselves, and an entity's state is renewed before it expires.
        slack = _expiry_slack(1000 * (held[0] or 0) / ttl_ms) if STORES[store].holds_records and not changes else 1
        usual, restored = (count and needed(round(count * slack)) for count in counts)
        return Memory(store, usual, restored, needed(backlog), daily and needed(backlog + daily) - needed(backlog))

    return Sizing(
        window_ms,
        duplicates=history.count(~claims.kept),
        live_claims=held[0],
        backlog_claims=backlog,
        expected_keys=expected_keys,
        extrapolated=steady and span_ms < ttl_ms,
        restore_s=in_window / RESTORE_CLAIMS_PER_S,
        stores=[memory(kind.name) for kind in STORES.values() if kind.holds_records or not changes],
    )


def _expiry_slack(keys_per_s: float) -> float:
    """Redis finds expired keys by sampling, and so holds more of them the faster they expire.

    This fits Redis 7.0 on its defaults, which held 7, 13, 21 and 31% more at 50, 200, 2,000 and 10,000 keys a second.
    """
    return 1 + 0.1 * math.log10(max(1, keys_per_s / 10))


def _round_up(count: int) -> int:
    """To two digits."""
    unit: int = 10 ** max(0, len(str(count)) - 2)
    return max(1, math.ceil(count / unit) * unit)
