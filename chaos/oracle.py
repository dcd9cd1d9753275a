"""Counting what was lost and repeated, from what was sent and what came out. Nothing of firstseen is used here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from chaos.load import NUMBER_HEADER, Sent
from testbed.topics import Record


@dataclass
class Counts:
    lost: int = 0
    repeated: int = 0
    altered: int = 0


@dataclass
class Waivers:
    """What a fault itself took out of the input, by the records' numbers."""

    removed: set[int] = field(default_factory=set)
    """These were skipped, deleted or compacted away, and need not come out."""

    decided_before: set[int] = field(default_factory=set)
    """These were committed before the others were removed, and may have been dropped in favour of one of them."""


@dataclass
class Oracle:
    sent: Sequence[Sent]
    window_ms: int
    reach_ms: int
    """How far from a published record its copies may be dropped: the window, or two for the store `bloom`."""

    waivers: Waivers = field(default_factory=Waivers)

    def count(self, output: Iterable[Record], mode: str) -> Counts:
        """`output` is in the order of each partition."""
        counts = Counts()
        published = self._identify(output, counts)
        (self._changes if mode == "changes" else self._first)(published, counts)
        return counts

    def _identify(self, output: Iterable[Record], counts: Counts) -> list[int]:
        published = []
        latest: dict[object, int] = {}
        for record in output:
            number = int(dict(record.headers or ())[NUMBER_HEADER])
            sent = self.sent[number]
            route = sent.life, sent.partition, record.partition
            same = (record.key, record.value, record.timestamp) == (sent.key, sent.value, sent.timestamp)
            counts.altered += not same or len(record.headers) != 1 or number < latest.get(route, 0)
            latest[route] = number
            published.append(number)
        return published

    def _first(self, published: list[int], counts: Counts) -> None:
        times, removed_times = self._times(published), self._times(self.waivers.removed)
        counts.repeated = sum(b - a < self.window_ms for each in times.values() for a, b in pairwise(sorted(each)))
        for number, sent in enumerate(self.sent):
            covers = times[sent.id] + (removed_times[sent.id] if number in self.waivers.decided_before else [])
            if number not in self.waivers.removed:
                counts.lost += not any(abs(time - sent.timestamp) < self.reach_ms for time in covers)

    def _times(self, numbers: Iterable[int]) -> dict[bytes, list[int]]:
        times = defaultdict(list)
        for number in numbers:
            times[self.sent[number].id].append(self.sent[number].timestamp)
        return times

    def _changes(self, published: list[int], counts: Counts) -> None:
        kept = set(published)
        counts.repeated = len(published) - len(kept)
        last: dict[tuple[int, bytes], Sent] = {}
        for number, sent in enumerate(self.sent):
            before = last.get((sent.life, sent.id))
            same = bool(before) and before.value == sent.value and sent.timestamp - before.timestamp < self.window_ms
            if number in kept:
                counts.repeated += same
                last[sent.life, sent.id] = sent
            elif number not in self.waivers.removed:
                counts.lost += not same
