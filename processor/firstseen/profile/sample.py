"""The keyed records, held in bounded memory.

Past the bound, keys are chosen by their hash, so a chosen key has all its copies wherever and whenever they came.
One very frequent key would swing such a sample by being in it or not. Those are counted apart, and each is
represented by a run of its records.
"""

from collections import Counter
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from firstseen.identity.times import TIME_MAX_MS
from firstseen.profile.inputs import Chunk

ROWS_MAX = 1_000_000
_HOT_KEYS_MAX = 200

Rows = NDArray[np.void]
_ROW = np.dtype(
    [
        ("hash", "u8"),
        ("time", "i8"),
        ("timestamp", "i8"),
        ("source", "u4"),
        ("fingerprint", "u4"),
        ("size", "u4"),
        ("key", "O"),
        ("reading", "O"),
    ]
)


class Sample:
    def __init__(self, rows_max: int = ROWS_MAX) -> None:
        self.keyed = 0
        self.one_in = 1
        """Of the keys that are not hot, one in this many is held."""
        self.hot: Counter[int] = Counter()
        """How many records each very frequent key has had, by its hash."""
        self._rows_max, self._run = rows_max, max(2, rows_max // (5 * _HOT_KEYS_MAX))
        self._held: Rows = np.empty(0, _ROW)
        self._pending: list[Rows] = []
        self._count = self._thinned = 0
        self._times: list[NDArray[np.int64]] = []
        self._sources: dict[tuple[str, int], int] = {}

    def add(self, chunk: Chunk) -> None:
        found, records = chunk.identities, chunk.records
        keys = list(filter(None, found.keys))
        places = list(zip(records.topics, records.partitions))
        for place in dict.fromkeys(places):
            self._sources.setdefault(place, len(self._sources))
        columns: dict[str, list[Any]] = {
            "time": found.times,
            "timestamp": records.timestamps,
            "source": list(map(self._sources.__getitem__, places)),
            "fingerprint": found.fingerprints,
            "size": chunk.sizes,
            "reading": found.readings,
        }
        rows = np.empty(len(keys), _ROW)
        rows["key"] = np.fromiter(keys, object, len(keys))
        rows["hash"] = np.fromiter(map(xxh3_64_intdigest, keys), np.uint64, len(keys))
        for name, column in columns.items():
            if column:
                rows[name] = np.fromiter(compress(column, found.keys), _ROW[name], len(keys))
        self._pending.append(rows)
        self._times.append(np.clip(rows["timestamp"], -TIME_MAX_MS, TIME_MAX_MS))
        self.keyed += len(rows)
        self._count += len(rows)
        if self._count > self._rows_max:
            self._thin()

    def finish(self) -> tuple[Rows, NDArray[np.float64]]:
        """The rows in the order they were read, and how many records each stands for."""
        if not self.hot and self.one_in == 1:
            self._held, self._pending = np.concatenate([self._held, *self._pending]), []
            return self._held, np.ones(len(self._held))
        self._thin(shrink=False)
        rows = self._held
        ordinary = ~self.is_hot(rows)
        weights = np.full(len(rows), (self.keyed - self.hot.total()) / max(1, int(ordinary.sum())))
        for key, count in self.hot.items():
            run = rows["hash"] == np.uint64(key)
            weights[run] = count / run.sum()
        return rows, weights * (self.keyed / weights.sum())

    def time_range(self) -> tuple[int, int]:
        """The first and last time, leaving out a few from wrong clocks, which would make any rate look tiny."""
        times = np.concatenate(self._times)
        low, high = np.quantile(times, 0.01, method="lower"), np.quantile(times, 0.99, method="higher")
        usual = times[(times >= 2 * low - high) & (times <= 2 * high - low)]
        return int(usual.min()), int(usual.max())

    def _thin(self, shrink: bool = True) -> None:
        # A hot key's run covers only a part of the time, so the range is taken from all the records.
        self._times = [*self._times[: self._thinned], _spaced(np.concatenate([[], *self._times[self._thinned :]]))]
        self._thinned += 1
        rows, old = np.concatenate([self._held, *self._pending]), len(self._held)
        self._pending = []
        hashes = np.ascontiguousarray(rows["hash"])
        keys, counts = np.unique(hashes, return_counts=True)
        frequent = np.flatnonzero(counts > 2 * self._run)
        known = set(self.hot)
        for at in frequent[np.argsort(-counts[frequent])]:
            if len(self.hot) < _HOT_KEYS_MAX:
                self.hot[int(keys[at])] += 0
        ordinary = ~self.is_hot(rows)
        while shrink and (ordinary & self._chosen(hashes)).sum() > self._rows_max // 2:
            self.one_in *= 2
        keep = ordinary & self._chosen(hashes)
        for key in self.hot:
            run = np.flatnonzero(hashes == np.uint64(key))
            self.hot[key] += int((run >= old).sum()) if key in known else len(run)
            keep[run[: self._run]] = True
        self._held = rows[keep]
        self._count = len(self._held)

    def is_hot(self, rows: Rows) -> NDArray[np.bool_]:
        return np.isin(rows["hash"], np.array(list(self.hot), np.uint64))

    def _chosen(self, hashes: NDArray[np.uint64]) -> NDArray[np.bool_]:
        chosen: NDArray[np.bool_] = hashes & np.uint64(self.one_in - 1) == 0
        return chosen


def _spaced(times: NDArray[np.float64]) -> NDArray[np.int64]:
    """One time in a thousand, evenly spread from the least to the greatest."""
    places = np.linspace(0, len(times) - 1, min(len(times), 2 + len(times) // 1000)).astype(int)
    return np.array(np.sort(times)[places], np.int64)
