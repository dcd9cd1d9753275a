"""Deciding which of the records that were set aside the output lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import attrgetter

from firstseen.model.records import Records
from firstseen.rules.window import near_in_time
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.admin.recover.aside import Aside, Outcome
from firstseen.stream.journal.reading import read_ranges, read_remaining
from firstseen.stream.modes.base import Seen
from firstseen.stream.ports import Partition
from firstseen.stream.setup.published import Output

_RowKey = tuple[str, bytes]
"""An output and a Kafka key: on a changelog, one row of a table."""


def judge(pipeline: StoredPipeline, aside: list[Aside], include_old: bool, advance: Callable[[int], None]) -> None:
    """Give each record that has no outcome yet its own."""
    open_ones = [each for each in aside if each.outcome is None]
    if not open_ones:
        return
    settings, output = pipeline.settings, Output(pipeline)
    held = _Held(pipeline, open_ones)
    # A time from the payload says nothing of where in the output a record lies.
    since = 0 if settings.time else min(each.timestamp for each in open_ones) - settings.window
    for records in _delivered(pipeline, output, since, aside):
        held.read(records)
        advance(len(records))
    for each in open_ones:
        if held.outcome(each) == "duplicate":
            each.outcome = "duplicate"

    edges = {} if include_old else output.complete_since()
    for partition, group in groupby(aside, attrgetter("partition")):
        ours, name = list(group), partition[0]
        if pipeline.is_changelog(name) or held.has_tombstones:
            _find_superseded(pipeline, partition, ours, held, advance)
        for each in ours:
            if each.outcome is None:
                too_old = each.key is not None and name in edges and each.timestamp - settings.window < edges[name]
                each.outcome = held.outcome(each) or ("too_old" if too_old else "published")
                if each.outcome == "published":
                    held.add(each.key, _seen(each), each.kafka_key)


def _delivered(pipeline: StoredPipeline, output: Output, since: int, aside: list[Aside]) -> Iterator[Records]:
    """What the readers have had: the output and, after a warm-up, the input before the start.

    They have not had what an earlier pipeline set aside from that input, unless the output has it.
    """
    cluster, ledger, sources = pipeline.cluster, pipeline.ledger, pipeline.catalog.sources
    if ledger.creation().warmed_up:
        withheld = {(each.partition, each.offset) for each in aside}
        firsts = cluster.offsets_at(sources, max(since, 0))
        for records in read_ranges(
            cluster, {at: (first, ledger.began_at(sources[at])) for at, first in firsts.items()}
        ):
            places = enumerate(zip(zip(records.topics, records.partitions), records.offsets))
            if had := [index for index, place in places if place not in withheld]:
                yield records.take(had)
    yield from (records for _, records in output.read(output.starts(since, own=False)))


class _Held:
    """What the output holds for the keys of some records."""

    def __init__(self, pipeline: StoredPipeline, aside: list[Aside]) -> None:
        self._settings, self._identity, self._mode = pipeline.settings, pipeline.identity, pipeline.mode
        self._keys = {each.key for each in aside if each.key}
        self._published: defaultdict[bytes, list[Seen]] = defaultdict(list)  # each is labelled with its Kafka key
        self._keys_of_row: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self._deleted: set[bytes] = set()  # the rows whose last record is a Debezium delete
        self.has_tombstones = False
        self.latest: dict[_RowKey, int | None] = {
            (self._settings.output_for(each.partition[0]), each.kafka_key): None for each in aside if each.kafka_key
        }
        """The timestamp of each row's last published record."""

    def read(self, records: Records) -> None:
        found, output = self._identity.identify(records), self._settings.output_for(records.topics[0])
        for index, (key, kafka_key) in enumerate(zip(found.keys, records.keys)):
            if kafka_key and (output, kafka_key) in self.latest:
                self.latest[output, kafka_key] = records.timestamps[index]
            # A replay repeats no tombstone that follows its delete, so nothing would undo a copy from before that.
            follows_delete = kafka_key in self._deleted
            if kafka_key:
                change = found.changes[index] if found.changes else None
                (self._deleted.add if change and change.operation == "d" else self._deleted.discard)(kafka_key)
            if kafka_key and key is None and records.values[index] is None and not follows_delete:
                self.has_tombstones = True
                # The row is gone, so a copy of one of its records is news again.
                for earlier in self._keys_of_row.pop(kafka_key, ()):
                    self._published[earlier] = [each for each in self._published[earlier] if each.label != kafka_key]
            if key in self._keys:
                content = (found.readings or found.fingerprints)[index]
                self.add(key, Seen(found.times[index], content), kafka_key)

    def add(self, key: bytes | None, record: Seen, row: bytes | None) -> None:
        if key:
            self._mode.remember(self._published[key], record._replace(label=row))
            if row:
                self._keys_of_row[row].add(key)

    def outcome(self, each: Aside) -> Outcome | None:
        if each.key is None:
            return None
        near = near_in_time(self._published[each.key], each.time, self._settings.window)
        match = self._mode.judge_again(_seen(each), near, len(near))
        return match.verdict if match else None


def _seen(record: Aside) -> Seen:
    return Seen(record.time, record.reading or record.fingerprint)


def _find_superseded(
    pipeline: StoredPipeline, partition: Partition, aside: list[Aside], held: _Held, advance: Callable[[int], None]
) -> None:
    """Published now, an old change would undo the later ones of its row.

    The input shows what is later. Any record there that is not waiting in a side topic is in the output, or a copy is.
    """
    waiting = [each for each in aside if each.outcome is None and each.kafka_key]
    mark = pipeline.ledger.marks.get(pipeline.catalog.sources.get(partition, -1))
    if not waiting:
        return
    absent = {each.offset for each in aside if each.outcome not in ("published_before", "duplicate")}
    rows, present = {each.kafka_key for each in waiting}, set()
    seen: dict[bytes | None, int] = {}
    settled: dict[bytes | None, int] = {}
    for records in read_remaining(pipeline.cluster, partition, waiting[0].offset, mark.offset) if mark else ():
        advance(len(records))
        for row, offset in zip(records.keys, records.offsets):
            if row in rows:
                seen[row] = offset
                if offset in absent:
                    present.add(offset)
                else:
                    settled[row] = offset
    output = pipeline.settings.output_for(partition[0])
    compacted = pipeline.cluster.limits([partition[0]])[partition[0]].compacted
    for each in waiting:
        superseded = settled.get(each.kafka_key, -1) > each.offset
        if each.offset not in present:  # the input has lost records, so later ones may be gone too
            latest = held.latest[output, each.kafka_key or b""]
            deleted = compacted and seen.get(each.kafka_key, -1) < each.offset
            superseded = superseded or deleted or (latest is not None and latest >= each.timestamp)
        if superseded and held.outcome(each) is None:
            each.outcome = "superseded"
