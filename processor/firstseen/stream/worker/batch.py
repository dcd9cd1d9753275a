"""Getting a batch ready to be judged."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.model.claims import Candidates, pack_claims
from firstseen.model.counts import Counts
from firstseen.model.records import Change, Identities, Rank, Records
from firstseen.rules.changelog import key_tombstones
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.ports import Fetched, OffsetRange, Partition
from firstseen.stream.signals import TopicError
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.contents import Contents
from firstseen.stream.worker.notices import Warnings


@dataclass(slots=True)
class Batch:
    records: Records
    positions: dict[int, int]
    """The next offset of each source that moved."""

    candidates: Candidates
    judged: Sequence[int]
    """The index of each candidate's record. Any further candidates are other workers' records."""

    ranges: list[OffsetRange]
    """For each source that moved, from where to where."""

    claims: list[bytes]
    keys: list[bytes | None]
    times: Sequence[int]
    changes: Sequence[Change | None]
    tombstones: list[int]
    """The indexes of the tombstones. In mode `first`, one that has a key is judged instead, and is not here."""

    dead_letters: dict[int, str]
    counts: Counts

    error: FirstseenError | None = None
    """Why the worker must stop once this batch is committed. The batch ends in front of the record at fault."""

    orphaned: int | None = None
    """A source whose last offset here may hold a claim, and has no record to publish."""

    alone: bool = False
    """Whether the batch needs a transaction to itself, because reading its originals is slow. See `Contents`."""

    ranks: Sequence[Rank] = ()
    best: Candidates | None = None
    """Under --hold: the copies that claim before the candidates do. They may be records of later batches."""

    claims_to: dict[int, int] | None = None
    """Under --hold: for each source that moved, the offset after the last record that claims, `best` included."""

    merged_to: int = 0
    """Mode `changes`: the batches before it have met all partitions' records up to this Kafka timestamp."""

    @property
    def is_last(self) -> bool:
        """Whether the assignment ends with it."""
        return self.error is not None or self.orphaned is not None


class Batcher:
    def __init__(self, settings: Settings, identity: Identity, contents: Contents, warnings: Warnings) -> None:
        self._settings, self._identity, self._contents, self._warnings = settings, identity, contents, warnings

    def make(self, assignment: Assignment, fetched: Fetched, starts: Mapping[int, int]) -> Batch:
        """`starts` says where each source stood before this."""
        records, catalog = fetched.records, assignment.catalog
        by_bytes = self._identity.can_go_by_bytes and (
            self._settings.copies_differ or self._contents.prefers_raw_fingerprints(assignment, fetched)
        )
        found = self._identity.identify(records, by_bytes=by_bytes)
        for subject, warning in found.warnings.items():
            self._warnings.once(subject, warning)
        refused = assignment.outputs.refusals(records)
        keyless = found.keyless(records)
        if stops := self._stops(records, keyless, refused):
            index = min(stops)
            error = TopicError(
                records.topics[index], f"Stopped at {records.place(index)}: {stops[index]}. Nothing is lost."
            )
            return replace(self.make(assignment, before(fetched, index), starts), error=error)
        orphan = min(_orphans(assignment, fetched, starts, refused), default=None)
        if orphan and orphan.kept_count < len(records):
            cut = before(fetched, orphan.kept_count)
            return self.make(assignment, replace(cut, positions=cut.positions | orphan.position(catalog)), starts)
        positions = {catalog.sources[partition]: offset for partition, offset in fetched.positions.items()}
        if found.changes and not found.readings:
            sources = map(catalog.sources.__getitem__, zip(records.topics, records.partitions))
            found = key_tombstones(records, found, sources, assignment.deletes)

        dead_letters = refused | self._dead_for_no_key(records, keyless)
        claims = pack_claims(records, found, catalog.checksums, of_bytes=by_bytes)
        judged, candidates = _candidates(records, found, claims, dead_letters)
        counts = Counts(oddities=fetched.oddities + found.oddities)
        counts.verdicts += Counter(dead_letter=len(dead_letters))
        for verdict, indexes in (("keyless", keyless), ("excluded", found.excluded)):
            places = [(records.topics[at], records.partitions[at], verdict) for at in indexes if at not in dead_letters]
            counts.by_partition.update(places)
            counts.verdicts[verdict] = len(places)
        counts.last_keyless = {
            (records.topics[at], records.partitions[at]): records.offsets[at]
            for at in keyless
            if at not in dead_letters
        }
        tombstones = []
        if not all(records.values):
            nulls = [at for at, value in enumerate(records.values) if value is None and at not in dead_letters]
            # A null value that claims a key is an event with no data, and is counted as kept or as a duplicate.
            tombstones = [at for at in nulls if found.readings or not found.keys[at]]
            counts.verdicts["tombstone"] = len(tombstones)
        if records.timestamps and min(records.timestamps) <= 0:
            counts.oddities += Counter(
                no_timestamp=records.timestamps.count(-1), timestamp_zero=records.timestamps.count(0)
            )
            records = replace(records, timestamps=[timestamp or 1 for timestamp in records.timestamps])
        return Batch(
            records, positions, candidates, judged,
            ranges=[OffsetRange(source, starts[source], end) for source, end in positions.items()],
            claims=claims, keys=found.keys, times=found.times, changes=found.changes, ranks=found.ranks,
            tombstones=tombstones, dead_letters=dead_letters, counts=counts, orphaned=orphan.source if orphan else None,
            alone=bool(records) and self._contents.reads_slowly,
        )  # fmt: skip

    def _stops(self, records: Records, keyless: list[int], refused: dict[int, str]) -> dict[int, str]:
        """Why the worker must stop at a record, by its index."""
        stops = {}
        if self._settings.on_missing_key == "stop" and keyless:
            stops[keyless[0]] = (
                f"it has no usable key at {self._identity.key_names}. "
                f"{self._identity.why_no_key(records, keyless[0])}. "
                "Give --on-missing-key dead-letter to set such records aside, or pass to publish them, copies and all"
            )
        if refused and not self._settings.dead_letters:
            stops[min(refused)] = f"{refused[min(refused)]}. Change that topic setting, or add --dead-letters TOPIC"
        return stops

    def _dead_for_no_key(self, records: Records, keyless: list[int]) -> dict[int, str]:
        if not keyless:
            return {}
        passes, problem = self._settings.on_missing_key == "pass", f"has no usable key at {self._identity.key_names}"
        self._warnings.once(
            "keyless",
            f"The record at {records.place(keyless[0])} {problem}. "
            f"Such records {'pass without being deduplicated' if passes else 'are dead-lettered'}. "
            f"{self._identity.why_no_key(records, keyless[0])}.",
        )
        return {} if passes else dict.fromkeys(keyless, f"it {problem}")


class _Orphan(NamedTuple):
    kept_count: int
    """How many of the batch's records lie in front of it, or are it."""

    source: int
    offset: int

    def position(self, catalog: Catalog) -> dict[Partition, int]:
        return {catalog.partitions[self.source]: self.offset + 1}


def _orphans(
    assignment: Assignment, fetched: Fetched, starts: Mapping[int, int], refused: Mapping[int, str]
) -> Iterator[_Orphan]:
    """Rule *decide-first*: find the records that may hold a claim, and that are now refused or compacted away.

    The batch ends there, and the epoch with it. Until such a record is decided, a restore would load its claim again.
    """
    records, sources = fetched.records, assignment.catalog.sources
    for index in refused:
        source, offset = sources[records.topics[index], records.partitions[index]], records.offsets[index]
        if offset < assignment.claimed_to.get(source, 0) or offset in assignment.borrowed.get(source, ()):
            yield _Orphan(index + 1, source, offset)
    for partition, end in fetched.positions.items() if assignment.borrowed else ():
        source = sources[partition]
        if due := {offset for offset in assignment.borrowed.get(source, ()) if starts[source] <= offset < end}:
            places = enumerate(zip(records.topics, records.partitions, records.offsets))
            indexes = {at: index for index, (topic, number, at) in places if (topic, number) == partition}
            if gone := due - indexes.keys():
                later = (index for at, index in indexes.items() if at > min(gone))
                yield _Orphan(min(later, default=len(records)), source, min(gone))


def before(fetched: Fetched, index: int) -> Fetched:
    """The part of what was fetched that lies in front of this record."""
    records = fetched.records.take(range(index))
    places = zip(records.topics, records.partitions)
    return Fetched(records, {place: offset + 1 for place, offset in zip(places, records.offsets)})


def _candidates(
    records: Records, found: Identities, claims: list[bytes], dead_letters: dict[int, str]
) -> tuple[Sequence[int], Candidates]:
    timestamps = records.timestamps if found.readings else []
    if all(found.keys) and not dead_letters:
        return range(len(claims)), Candidates(found.keys, claims, found.times, timestamps, found.readings)  # type: ignore[arg-type]
    chosen = [key is not None and index not in dead_letters for index, key in enumerate(found.keys)]
    return list(compress(range(len(claims)), chosen)), Candidates(
        list(filter(None, compress(found.keys, chosen))),
        list(compress(claims, chosen)),
        list(compress(found.times, chosen)),
        list(compress(timestamps, chosen)),
        list(compress(found.readings, chosen)),
    )
