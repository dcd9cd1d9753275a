"""Applying `firstseen.rules.changelog` to a worker's batch, with the barriers that Redis holds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from firstseen.model.claims import Candidates, Verdicts, source_and_offset
from firstseen.rules.barriers import barrier_name, barrier_of, follows, offset_of
from firstseen.rules.changelog import Changelog, Claimed, Policy
from firstseen.rules.lookback import NO_LOOKBACK, Lookback
from firstseen.settings import Settings
from firstseen.stream import entries
from firstseen.stream.entries import Entry
from firstseen.stream.ports import Judging
from firstseen.stream.setup.changelog import barriers_among_readings
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch


class BatchBarriers:
    """The barriers that bear on one batch. It moves `lookbacks`, which are one transaction's own, past the batch."""

    def __init__(
        self, settings: Settings, store: Judging, assignment: Assignment, batch: Batch, lookbacks: dict[int, Lookback]
    ) -> None:
        self._settings, self._store, self._assignment = settings, store, assignment
        self._batch, self._lookbacks = batch, lookbacks
        self._new: list[tuple[bytes, bytes]] = []  # each under its name

    def overrule(self, verdicts: Verdicts, *, claims_slide: bool) -> Verdicts:
        """Mode `first`: return Redis's verdicts, without the duplicates that must be published."""
        batch, assignment, settings = self._batch, self._assignment, self._settings
        has_tables = bool(assignment.changelogs or batch.changes)
        if not (has_tables or batch.tombstones or self._sources_with_barriers()):
            return verdicts
        originals = {batch.judged[number]: original for number, original in verdicts.originals.items()}
        # Only a duplicate whose original lies before its partition's last barrier is worth a look-up.
        earlier = self._fetch(
            index
            for index, original in originals.items()
            if follows(self._lookback(self._source(index)).barrier, original, batch.claims[index])
        )
        claimed = Claimed(
            batch.records, batch.keys, batch.claims, batch.changes, verdicts.at, originals, batch.dead_letters
        )
        overruled: dict[int, bytes | None] = {}
        every_record = range(len(batch.records)) if has_tables else sorted({*batch.tombstones, *originals})
        for source, indexes in self._by_source(every_record).items():
            policy = Policy(settings.window, claims_slide, self._is_table(indexes))
            changelog = Changelog(policy, source, self._lookback(source), earlier[source])
            step = changelog.advance(claimed, indexes, assignment.arrived_after(source))
            self._lookbacks[source] = changelog.lookback()
            self._new += ((barrier_name(source, kafka_key), barrier) for kafka_key, barrier in step.barriers)
            overruled |= step.overruled
        if not overruled:
            return verdicts
        final = ((number, overruled.get(batch.judged[number], met)) for number, met in verdicts.originals.items())
        return replace(verdicts, originals={number: met for number, met in final if met is not None})

    def candidates(self) -> Candidates:
        """Mode `changes`: give each candidate its last barrier, since a reading that is kept for one is the state."""
        batch, live = self._batch, self._sources_with_barriers()
        found = barriers_among_readings(self._settings, self._assignment.changelogs, batch.records, batch.keys)
        new = set(found).difference(batch.dead_letters)
        if not (new or live):
            return batch.candidates
        latest = self._fetch(index for index in batch.judged if self._source(index) in live)
        offsets = []
        for index, kafka_key in enumerate(batch.records.keys):
            source = self._source(index)
            offsets.append(offset_of(barrier) if (barrier := latest[source].get(kafka_key)) else -1)
            if index in new:
                latest[source][kafka_key] = barrier = barrier_of(batch.claims[index], None)
                self._new.append((barrier_name(source, kafka_key), barrier))
        return replace(batch.candidates, barriers=[offsets[index] for index in batch.judged])

    def save(self) -> Entry | None:
        """Tell Redis of the new barriers at once. An abort need not take them back: they last as its claims do."""
        if not self._new:
            return None
        assignment = self._assignment
        at = self._store.add_barriers(assignment.epoch, dict(self._new), assignment.ranges(self._batch.positions))
        for source, offset in dict(source_and_offset(barrier) for _, barrier in self._new).items():
            self._lookbacks[source] = msgspec.structs.replace(self._lookback(source), barrier=offset, barrier_at=at)
        names, barriers = map(list, zip(*self._new))
        return entries.Barriers(epoch=assignment.epoch, at=at, keys=names, values=barriers)

    def _fetch(self, indexes: Iterable[int]) -> defaultdict[int, dict[bytes | None, bytes]]:
        """By source, the last barriers of these records' Kafka keys from before the batch."""
        batch = self._batch
        wanted = {(self._source(index), batch.records.keys[index]) for index in indexes}
        if batch.changes:
            wanted |= {(source, None) for source, _ in wanted}
        names = {barrier_name(*each): each for each in wanted if batch.changes or each[1] is not None}
        found: defaultdict[int, dict[bytes | None, bytes]] = defaultdict(dict)
        if asked := sorted(names):
            in_redis = self._store.latest_barriers(self._assignment.epoch, asked, batch.ranges)
            for name, barrier in self._assignment.shed.latest_barriers(asked, in_redis).items():
                source, kafka_key = names[name]
                found[source][kafka_key] = barrier
        return found

    def _is_table(self, indexes: list[int]) -> bool:
        """Whether one partition's records are of a changelog. Among CloudEvents, only Debezium's own show that."""
        topic, changes = self._batch.records.topics[indexes[0]], self._batch.changes
        return topic in self._assignment.changelogs or (bool(changes) and any(changes[index] for index in indexes))

    def _by_source(self, indexes: Sequence[int]) -> dict[int, list[int]]:
        records, grouped = self._batch.records, defaultdict(list)
        for index in indexes:
            grouped[records.topics[index], records.partitions[index]].append(index)
        return {self._assignment.catalog.sources[partition]: own for partition, own in grouped.items()}

    def _sources_with_barriers(self) -> set[int]:
        return {source for source in self._batch.positions if self._lookback(source).barrier >= 0}

    def _source(self, index: int) -> int:
        return source_and_offset(self._batch.claims[index])[0]

    def _lookback(self, source: int) -> Lookback:
        return self._lookbacks.get(source, NO_LOOKBACK)
