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
    sliding: bool = False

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
        chains = self._chains() if self.sliding else {}
        # Once records have been taken out of the input, a sliding window may start afresh.
        counts.repeated += self._broken_silences(set(published)) if self.sliding and not self.waivers.removed else 0
        for number, sent in enumerate(self.sent):
            first, last = chains.get(number, (sent.timestamp, sent.timestamp))
            covers = times[sent.id] + (removed_times[sent.id] if number in self.waivers.decided_before else [])
            if number not in self.waivers.removed:
                counts.lost += not any(first - self.reach_ms < time < last + self.reach_ms for time in covers)

    def _chains(self) -> dict[int, list[int]]:
        """For each record, the first and last time of the copies around it that are each near the next."""
        chains, latest = {}, {}
        for number, sent in sorted(enumerate(self.sent), key=lambda pair: pair[1].timestamp):
            if sent.id not in latest or sent.timestamp - latest[sent.id][1] >= self.window_ms:
                latest[sent.id] = [sent.timestamp, sent.timestamp]
            chains[number] = latest[sent.id]
            chains[number][1] = sent.timestamp
        return chains

    def _broken_silences(self, kept: set[int]) -> int:
        """The records that were published right after a dropped copy in their partition."""
        count, last = 0, {}
        for number, sent in enumerate(self.sent):
            before = last.get(place := (sent.life, sent.partition, sent.id))
            if number in kept and before is not None and before not in kept:
                count += sent.timestamp - self.sent[before].timestamp < self.window_ms
            last[place] = number
        return count

    def share_of_weaker(self, output: Sequence[Record]) -> float:
        """Of the published uplinks, those that had a stronger copy."""
        strongest: dict[bytes, bytes] = {}
        for sent in self.sent:
            strongest[sent.id] = max(sent.value, strongest.get(sent.id, b""))
        return sum(record.value != strongest[record.key] for record in output) / len(output)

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
