"""Working out how large a Redis would be enough."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from firstseen.model.memory import SHED_AT, WAIT_AT, Usage
from firstseen.settings import FOREVER, Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.worker.memory.claim_index import Array
from firstseen.stream.worker.pipeline import Pipeline

BytesNeeded = Callable[[int, int], int]

_MOST_PERIODS = 10_000
_UNEVEN = 1.25  # for a Cluster's primaries, which do not hold equal shares
_USUAL_BYTES = 100  # of a key and its reading, where the journal has none to go by


class Census:
    """Claims by the period of their records' times. A period is as long as a claim lives: the window and the grace."""

    def __init__(self, settings: Settings) -> None:
        self.period_ms = 0 if settings.window == FOREVER else settings.window + settings.grace
        self.counts = Counter[int]()
        self._claims = self._key_bytes = 0

    def add(self, keys: Sequence[bytes], times: Array) -> None:
        self._claims += len(keys)
        self._key_bytes += len(b"".join(keys))
        periods, counts = np.unique(times // self.period_ms if self.period_ms else times * 0, return_counts=True)
        self.counts.update(dict(zip(periods.tolist(), counts.tolist())))
        if len(self.counts) > 2 * _MOST_PERIODS:
            self.counts = Counter(dict(self.counts.most_common(_MOST_PERIODS)))

    def key_bytes(self, claims: int) -> int:
        return claims * self._key_bytes // max(self._claims, 1)


def enough_for_a_window(
    pipeline: Pipeline, census: Census, emptied: Usage, bytes_needed: BytesNeeded, now_ms: int
) -> int | None:
    """A limit at which the pipeline would not shed once it has caught up. None if the present one will do."""
    if not census.counts:
        return None
    [(busiest, one)] = census.counts.most_common(1)
    two = one + max(census.counts[busiest - 1], census.counts[busiest + 1])

    def limit_for(claims: int) -> int:
        return _with(emptied, bytes_needed(claims, census.key_bytes(claims)), SHED_AT)

    if limit_for(one) <= emptied.limit:
        return None
    # The journal has only what has been read. The input tells how much more there is of that period.
    catalog, period = pipeline.catalog(), census.period_ms
    partitions = catalog.sources.keys() - pipeline.cluster.offline(catalog.sources)
    if period:
        end = min(busiest * period + period * 3 // 2, now_ms)  # a period that is under way has yet to get its records
        times = (max(end - 2 * period, 0), max(end, 0))
        first, last = (sum(pipeline.cluster.offsets_at(partitions, time).values()) for time in times)
        return limit_for(max(two, int((last - first) * _kept_share(pipeline))))
    return limit_for(one + unread(pipeline, catalog, partitions))


def enough_to_go_on(pipeline: Pipeline, usage: Usage, loaded: bool, bytes_needed: BytesNeeded, waiting: Waiting) -> int:
    """A limit at which a pipeline that cannot shed reads all that is waiting, even if every record has a new key."""
    catalog = pipeline.catalog()
    distinct, rows, size = np.empty(0, np.int64), 0, 0
    hashes: list[int] = []
    for entry in pipeline.ledger.entries(pipeline.needed_since(catalog.partitions), waiting):
        rows, size = rows + len(entry.rows), size + sum(map(len, entry.keys)) + sum(map(len, entry.rows))
        hashes += map(hash, () if loaded else entry.keys)
        if len(hashes) > max(len(distinct), 100_000):
            distinct, hashes = np.union1d(distinct, hashes), []
    more = len(np.union1d(distinct, np.array(hashes, np.int64)))
    more += unread(pipeline, catalog, catalog.sources.keys() - pipeline.cluster.offline(catalog.sources))
    return _with(usage, bytes_needed(more, more * (size // rows if rows else _USUAL_BYTES)), WAIT_AT - 0.05)


def unread(pipeline: Pipeline, catalog: Catalog, partitions: Collection[tuple[str, int]]) -> int:
    marks = pipeline.ledger.marks
    read = {partition: marks[source].offset for partition, source in catalog.sources.items() if source in marks}
    return sum(max(end - read.get(partition, 0), 0) for partition, end in pipeline.cluster.ends(partitions).items())


def _kept_share(pipeline: Pipeline) -> float:
    totals = Counter[str]()
    for mark in pipeline.ledger.marks.values():
        totals.update(mark.totals)
    return 1 - totals["duplicate"] / max(totals["read"], 1)


def _with(usage: Usage, more_bytes: int, share: float) -> int:
    """The limit of which the fullest server would use this share, with its part of that much more."""
    each = more_bytes if usage.servers == 1 else more_bytes * _UNEVEN / usage.servers
    return int((usage.used + each) / share)
