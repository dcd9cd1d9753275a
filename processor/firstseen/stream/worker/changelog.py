"""Finding a partition's barriers, and publishing the copies that lie behind one. See `firstseen.rules.barriers`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from firstseen.model.claims import ROW_BYTES, Candidates, Verdicts, source_and_offset, time_of
from firstseen.rules.barriers import barrier_name, barrier_of, has_key, offset_of
from firstseen.settings import Settings
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.lookback import Lookbacks
from firstseen.stream.ports import Judging
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch


class Barriers:
    """The barriers that bear on one batch: the latest from before it, and then its own."""

    def __init__(self, store: Judging, assignment: Assignment, batch: Batch, lookbacks: Lookbacks) -> None:
        self._store, self._assignment, self._batch, self.lookbacks = store, assignment, batch, lookbacks
        self._latest: dict[bytes, bytes] = {}
        self._new: list[tuple[bytes, bytes]] = []
        self._names: dict[int, bytes] = {}

    def fetch(self, indexes: Iterable[int]) -> None:
        """Ask Redis about these records' Kafka keys."""
        if names := list(set(filter(None, map(self._name, indexes)))):
            in_redis = self._store.latest_barriers(self._assignment.epoch, names, self._batch.spans)
            self._latest = self._assignment.shed.latest_barriers(names, in_redis)

    def before(self, index: int) -> bytes | None:
        """The last barrier of this record's Kafka key. Ask in the batch's order."""
        return self._latest.get(self._name(index)) if self._latest else None

    def add(self, index: int, key: bytes | None = None) -> None:
        if name := self._name(index):
            self._latest[name] = barrier_of(self._batch.rows[index], key)
            self._new.append((name, self._latest[name]))

    def save(self) -> Entry | None:
        """Tell Redis of the new ones at once. An abort need not take them back: they last as its claims do."""
        if not self._new:
            return None
        assignment = self._assignment
        at = self._store.add_barriers(assignment.epoch, dict(self._new), assignment.spans(self._batch.positions))
        for source, offset in dict(source_and_offset(barrier) for _, barrier in self._new).items():
            self.lookbacks.update(source, barrier=offset, barrier_at=at)
        names, barriers = map(list, zip(*self._new))
        return Entry(kind="barriers", epoch=assignment.epoch, at=at, keys=names, rows=barriers)

    def _name(self, index: int) -> bytes:
        kafka_key = self._batch.records.keys[index]
        if kafka_key is not None and index not in self._names:
            self._names[index] = barrier_name(source_and_offset(self._batch.rows[index])[0], kafka_key)
        return self._names.get(index, b"")


def with_barriers(settings: Settings, batch: Batch, barriers: Barriers) -> Candidates:
    """Mode `changes`: tell the store each candidate's last barrier, since a record kept for one becomes the state."""
    candidates = batch.candidates
    live = barriers.lookbacks.last_barriers().keys()
    if settings.key == ("record:key",) or not (batch.tombstones or live & batch.positions.keys()):
        return candidates  # under that key, a tombstone clears its own entity
    barriers.fetch(index for index in batch.judged if source_and_offset(batch.rows[index])[0] in live)
    offsets, tombstones = [], set(batch.tombstones)
    for index in range(len(batch.records)):
        offsets.append(offset_of(barrier) if (barrier := barriers.before(index)) else -1)
        if index in tombstones:
            barriers.add(index)
    return replace(candidates, barriers=[offsets[index] for index in batch.judged])


def past_barriers(
    settings: Settings, assignment: Assignment, batch: Batch, verdicts: Verdicts, barriers: Barriers
) -> Verdicts:
    """Mode `first`, rule *barrier*: publish the copies whose originals lie before a barrier, which they then are."""
    rows, window = batch.rows, settings.window
    new = {*batch.tombstones, *doubtful(settings, assignment, batch, verdicts, barriers.lookbacks)}
    lasts = barriers.lookbacks.last_barriers()
    if not new and not lasts:
        return verdicts
    dropped = {batch.judged[number]: number for number in verdicts.originals}
    barriers.fetch(
        index
        for index, number in dropped.items()
        if _precedes(verdicts.originals[number], rows[index], lasts.get(source_and_offset(rows[index])[0], -1))
    )
    originals = dict(verdicts.originals)
    for index in sorted(new | dropped.keys()):
        if index in new:
            barriers.add(index, batch.keys[index])
            continue
        number, barrier, row = dropped[index], barriers.before(index), rows[index]
        if barrier and _precedes(originals[number], row, offset_of(barrier)):
            near = settings.sliding or abs(time_of(barrier) - time_of(row)) < window  # Redis has found no silence
            if near and has_key(barrier, batch.candidates.keys[number]):
                originals[number] = barrier[:ROW_BYTES]
            else:
                del originals[number]
                barriers.add(index, batch.keys[index])
    return replace(verdicts, originals=originals)


def _precedes(original: bytes, row: bytes, barrier: int) -> bool:
    """An original in another partition, or of unknown place, counts as before every barrier."""
    if not original:
        return barrier >= 0
    source, offset = source_and_offset(original)
    return barrier > (offset if source == source_and_offset(row)[0] else -1)


def doubtful(
    settings: Settings, assignment: Assignment, batch: Batch, verdicts: Verdicts, lookbacks: Lookbacks
) -> Sequence[int]:
    """Rule *straddle*: the kept records of a changelog that may be old changes, sent again past their window."""
    if not assignment.changelogs:
        return ()
    records, window = batch.records, settings.window
    dropped = {batch.judged[number] for number in verdicts.originals}
    latest: dict[int, int] = {}
    after_copy: dict[int, bool] = {}
    found = []
    for index, (topic, timestamp) in enumerate(zip(records.topics, records.timestamps)):
        if topic not in assignment.changelogs:
            continue
        source = assignment.catalog.sources[topic, records.partitions[index]]
        before = latest[source] if source in latest else latest.setdefault(source, lookbacks.of(source).latest)
        if timestamp > before:
            latest[source] = max(before, min(timestamp, verdicts.at))  # or one wrong clock would make all records old
        published = index not in dropped and index not in batch.dead_letters
        if published and batch.keys[index]:
            # Sent again under its old timestamp, a record can outlive its claim with nothing newer in the partition.
            now = max(latest[source], timestamp, assignment.arrived_after(source) if timestamp < before else 0)
            # A delete that was published before may have had its tombstone then, and a row after that.
            alone = records.values[index] is None and after_copy.get(source, lookbacks.of(source).after_copy)
            if alone or batch.event_times[index] <= now - window:
                found.append(index)
        elif published and records.values[index] is not None:  # with no key, nothing shows that it is new
            found.append(index)
        after_copy[source] = index in dropped
    for source, timestamp in latest.items():
        lookbacks.update(source, latest=timestamp, after_copy=after_copy[source])
    return found
