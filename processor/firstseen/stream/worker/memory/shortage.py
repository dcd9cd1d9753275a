"""Working out how large Redis must be for a pipeline to stop shedding."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence

import numpy as np

from firstseen.model.memory import SHED_AT, Usage
from firstseen.settings import FOREVER, Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.worker.memory.claim_index import Array
from firstseen.stream.worker.pipeline import Pipeline

BytesNeeded = Callable[[int, int], int]

_MOST_PERIODS = 10_000
_UNEVEN = 1.25  # for a Cluster's primaries, which do not hold equal shares


class Census:
    """Claims by the period of their records' times. A period is as long as a claim lives: the window and the grace."""

    def __init__(self, settings: Settings) -> None:
        self.period_ms = 0 if settings.window == FOREVER else settings.window + settings.grace
        self.counts = Counter[int]()
        self._claims = self._key_bytes = 0

    def add(self, keys: Sequence[bytes], times: Array, state_bytes: int = 0) -> None:
        self._claims += len(keys)
        self._key_bytes += len(b"".join(keys)) + state_bytes
        periods, counts = np.unique(times // self.period_ms if self.period_ms else times * 0, return_counts=True)
        self.counts.update(dict(zip(periods.tolist(), counts.tolist())))
        if len(self.counts) > 2 * _MOST_PERIODS:
            self.counts = Counter(dict(self.counts.most_common(_MOST_PERIODS)))

    def key_bytes(self, claims: int) -> int:
        return claims * self._key_bytes // max(self._claims, 1)


def enough_for_a_window(
    pipeline: Pipeline, census: Census, held: int, emptied: Usage, bytes_needed: BytesNeeded, now_ms: int
) -> int | None:
    """A limit at which the pipeline would not shed once it has caught up. None if the present one will do.

    `held` is the size of the index. It is less than the census counts where one entity has had many states.
    """
    if not census.counts:
        return None
    [(busiest, one)] = census.counts.most_common(1)
    two = one + max(census.counts[busiest - 1], census.counts[busiest + 1])

    def limit_for(claims: int) -> int:
        keys = claims * min(held, one) // one
        more = bytes_needed(keys, census.key_bytes(keys))
        return int((emptied.used + (more if emptied.servers == 1 else more * _UNEVEN / emptied.servers)) / SHED_AT)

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
    return limit_for(one + _unread(pipeline, catalog, partitions))


def _unread(pipeline: Pipeline, catalog: Catalog, partitions: Collection[tuple[str, int]]) -> int:
    marks = pipeline.ledger.marks
    read = {partition: marks[source].offset for partition, source in catalog.sources.items() if source in marks}
    return sum(max(end - read.get(partition, 0), 0) for partition, end in pipeline.cluster.ends(partitions).items())


def _kept_share(pipeline: Pipeline) -> float:
    totals = Counter[str]()
    for mark in pipeline.ledger.marks.values():
        totals.update(mark.totals)
    return 1 - totals["duplicate"] / max(totals["read"], 1)
