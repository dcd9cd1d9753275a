"""Finding a key's records by reading the input and the output, for what the journal no longer knows."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.model.records import Records
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.journal.reading import scan
from firstseen.stream.modes import Mode, mode_of
from firstseen.stream.modes.base import Seen
from firstseen.stream.ports import Partition
from firstseen.stream.setup.published import Output

Fate = Literal["published", "duplicate", "conflict", "not_published", "not_yet_processed", "before_start"]

_MOST_RECORDS = 100_000


@dataclass
class Sighting:
    """One record with the key. It is in the input, in the output, or in both."""

    input: str | None
    output: str | None
    time: int
    fate: Fate
    original: "Sighting | None" = None
    """For a duplicate or a conflict, the published record that accounts for it."""


class _Hit(NamedTuple):
    timestamp: int
    partition: Partition
    offset: int
    key: bytes | None
    time: int
    content: int | bytes | None
    """Its fingerprint or, in mode `changes`, its reading."""

    digest: int

    @property
    def place(self) -> str:
        return f"{self.partition[0]}:{self.partition[1]}:{self.offset}"


@dataclass
class Search:
    """The pipeline's marks must have been read, so that the output has every record that they call decided."""

    pipeline: StoredPipeline
    since_ms: int = 0
    advance: Callable[[int], None] = lambda records: None

    def sightings(self, keys: Collection[bytes], settings: Settings, identity: Identity) -> list[Sighting]:
        """Return the records that have one of the keys under these settings, in the order of their times."""
        cluster, sources, output = self.pipeline.cluster, self.pipeline.catalog.sources, Output(self.pipeline)
        outputs = self._hits(output.read(output.starts(self.since_ms, own=True)), keys, identity, output)
        starts = cluster.offsets_at(sources, self.since_ms) if self.since_ms > 0 else {}
        ranges = {partition: (starts.get(partition, 0), end) for partition, end in cluster.ends(sources).items()}
        inputs = self._hits(scan(cluster, ranges), keys, identity, output)

        found = [Sighting(None, hit.place, hit.time, "published") for hit in outputs]
        published: defaultdict[bytes | None, list[Seen]] = defaultdict(list)
        unmatched: defaultdict[int, deque[Sighting]] = defaultdict(deque)
        for hit, sighting in zip(outputs, found):
            published[hit.key].append(Seen(hit.time, hit.content, (hit, sighting)))
            unmatched[hit.digest].append(sighting)
        mode = mode_of(settings, identity)
        for hit in inputs:
            if fate := self._undecided(hit):
                found.append(Sighting(hit.place, None, hit.time, fate))
            elif unmatched[hit.digest]:  # of identical records, the earliest are the published ones
                unmatched[hit.digest].popleft().input = hit.place
            else:
                found.append(Sighting(hit.place, None, hit.time, *_dropped(hit, published[hit.key], settings, mode)))
        return sorted(found, key=lambda sighting: sighting.time)

    def _hits(
        self,
        batches: Iterator[tuple[Partition, Records | None]],
        keys: Collection[bytes],
        identity: Identity,
        output: Output,
    ) -> list[_Hit]:
        hits: list[_Hit] = []
        for partition, records in batches:
            if records is None:
                continue
            self.advance(len(records))
            found = identity.identify(records)
            if not (indexes := [index for index, key in enumerate(found.keys) if key in keys]):
                continue
            contents = found.readings or found.fingerprints
            for at, digest in zip(indexes, output.digests(records.take(indexes))):
                place = records.timestamps[at], partition, records.offsets[at]
                hits.append(_Hit(*place, found.keys[at], found.times[at], contents[at], digest))
            if len(hits) > _MOST_RECORDS:
                raise FirstseenError(f"Over {_MOST_RECORDS:,} records have that key. Give a later --since.")
        return sorted(hits)

    def _undecided(self, hit: _Hit) -> Fate | None:
        ledger, source = self.pipeline.ledger, self.pipeline.catalog.sources[hit.partition]
        if source not in ledger.marks or hit.offset >= ledger.marks[source].offset:
            return "not_yet_processed"
        return "before_start" if hit.offset < ledger.began_at(source) else None


def _dropped(hit: _Hit, published: list[Seen], settings: Settings, mode: Mode) -> tuple[Fate, Sighting | None]:
    """Say why the output lacks a decided record, given its key's published ones in the order of their timestamps."""
    before = bisect_right(published, hit.timestamp, key=lambda each: each.label[0].timestamp)
    if not settings.time:  # under --time, timestamps say nothing of which published record is near
        published, before = published[max(before - 1, 0) : before + 1], min(before, 1)
    if match := mode.judge_again(Seen(hit.time, hit.content), published, before):
        return match.verdict if settings.can_conflict else "duplicate", match.original.label[1]
    if mode.copies_prolong and before:  # the copies in between are not in the output
        return "duplicate", published[before - 1].label[1]
    return "not_published", None
