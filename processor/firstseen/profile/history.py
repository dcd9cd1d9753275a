"""The sampled records in the order a live pipeline would have met them, and its verdicts on them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstseen.batch.engine.lookup import Lookup
from firstseen.batch.engine.packed import PackedState
from firstseen.batch.engine.rule import Rule
from firstseen.identity.times import TIME_MAX_MS
from firstseen.model.claims import Claim, source_and_offset
from firstseen.model.records import Identities, Records
from firstseen.profile.sample import Sample
from firstseen.settings import Settings

Column = NDArray[Any]
_BATCH = 20_000


def first_of(*columns: Column) -> Column:
    """For each row, the index of the first row that equals it in these columns."""
    order = np.lexsort(columns)
    starts = np.zeros(len(order), bool)
    for column in columns:
        ordered = column[order]
        starts[1:] |= ordered[1:] != ordered[:-1]
    firsts = np.empty_like(order)
    firsts[order] = order[np.maximum.accumulate(np.where(starts, np.arange(len(order)), 0))]
    return firsts


class History:
    """Every attribute has one item for each row, and an index is a row's place in the order of arrival."""

    def __init__(
        self, sample: Sample, settings: Settings, unchanged: Callable[[bytes, bytes], bool], files: bool
    ) -> None:
        rows, weights = sample.finish()
        self._settings, self._unchanged, self._files = settings, unchanged, files
        arrivals = rows["timestamp"].copy()
        if not files:
            # Partitions are read at different speeds. Each keeps its own order and takes its turns by its timestamps.
            arrivals[np.argsort(rows["source"], kind="stable")] = arrivals[np.lexsort((arrivals, rows["source"]))]
            order = np.argsort(arrivals, kind="stable")
            rows, weights, arrivals = rows[order], weights[order], arrivals[order]
        self.rows, self.weights = rows, weights
        """A weight is how many records a row stands for."""
        self.hot = sample.is_hot(rows)
        self.key_weights = np.where(self.hot, 1, weights)
        """How many keys a row's key stands for."""
        self.arrivals = np.clip(arrivals, -TIME_MAX_MS, TIME_MAX_MS)
        self.indexes = np.arange(len(rows))
        self.firsts = first_of(rows["hash"])
        """The key's first row."""
        self.start, self.end = sample.time_range()

    def originals(self, window_ms: int) -> Column:
        """The kept row that each row is dropped against, or its own index where it is kept."""
        rule = Rule.of(self._settings.model_copy(update={"window": window_ms}))
        state = PackedState(rule.slot_bytes)
        originals = self.indexes.copy()
        repeated = np.flatnonzero(np.bincount(self.firsts)[self.firsts] > 1)
        for start in range(0, len(repeated), _BATCH):
            indexes = repeated[start : start + _BATCH]
            rows = self.rows[indexes]
            times = rows["time"].tolist()
            sources = [0] * len(rows) if self._files else rows["source"].tolist()  # Files follow one another in order.
            packed = [
                Claim(source, 0, index, time, 0).packed for source, index, time in zip(sources, indexes.tolist(), times)
            ]
            records = Records([b""] * len(rows), [None] * len(rows), timestamps=rows["timestamp"].tolist())
            found = Identities(rows["key"].tolist(), times, [0] * len(rows), rows["reading"].tolist())
            outcome = Lookup(state, rule, records, found, packed, self._unchanged).judge(range(len(rows)))
            state.save(outcome.to_save)
            met = outcome.originals
            originals[indexes[list(met)]] = [source_and_offset(row)[1] for row in met.values()]
        return originals

    def log_times(self) -> Column:
        """The time that the log had reached at each row. A replay keeps its old timestamps, but not its old place."""
        timestamps = self.rows["timestamp"]
        timestamps = np.where((timestamps >= self.start) & (timestamps <= self.end), timestamps, self.start)
        logs = np.zeros(len(timestamps), int) if self._files else self.rows["source"]
        order = np.argsort(logs, kind="stable")
        reached = np.empty_like(timestamps)
        for log in np.split(order, np.flatnonzero(np.diff(logs[order])) + 1):
            # It takes two records in a row to move the time on, so that one wrong clock does not.
            reached[log] = np.maximum.accumulate(np.minimum(timestamps[log], timestamps[np.r_[log[0], log[:-1]]]))
        return reached

    def count_keys(self, chosen: Column) -> int:
        return round(float(self.key_weights[chosen].sum()))

    def count(self, chosen: Column) -> int:
        """How many records the chosen rows stand for."""
        return round(float(self.weights[chosen].sum()))
