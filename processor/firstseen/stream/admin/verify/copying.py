"""Copying a digest of every record into tables on disk, so that topics may be larger than memory."""

import math
import sqlite3
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, chain, repeat
from typing import Any, Literal

import msgspec

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.model.records import Identities, Records
from firstseen.model.tokens import as_stand_in
from firstseen.rules.barriers import tombstone_key
from firstseen.settings import Settings
from firstseen.stream.admin.verify.conflicts import SetAside
from firstseen.stream.admin.verify.digests import digests, named_place, named_timestamp
from firstseen.stream.admin.verify.history import History
from firstseen.stream.admin.verify.run_numbers import RunNumbers
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.reading import scan
from firstseen.stream.ports import Cluster, Limits, Partition, Topic

LOG_SHIFT = 40
# A record's id is its log's number, shifted by LOG_SHIFT, plus its number in that log.
# `body` is a digest of the value; `envelope` of Kafka key, headers and timestamp.
_SCHEMA = f"""
PRAGMA page_size = 32768; PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -65536;
CREATE TABLE inputs (
    id INTEGER PRIMARY KEY, log AS (id >> {LOG_SHIFT}), offset, envelope, body, key, time, timestamp, fingerprint,
    row,      -- a digest of its Kafka key, or null
    made,     -- when the database made the change, or else its time
    operation,  -- for a Debezium change, its `op` or else ''
    run, in_run,  -- the number of its run, and its own number there
    arrival,  -- the latest timestamp in its partition so far
    reading,
    rank,     -- under --keep, the greatest is the best
    scope,    -- before (the pipeline's start), decided, skipped or unread
    outcome   -- kept, stand-in, dead-letter, unjudged, or null while nothing shows for it
);
CREATE TABLE outputs (
    id INTEGER PRIMARY KEY, log AS (id >> {LOG_SHIFT}), offset, envelope, body, key, time, timestamp, fingerprint,
    row, made, operation,
    form,     -- kept, tag, token or dead-letter; and extra, for a second copy of one input record
    named_topic, named_partition, named_offset,  -- in the input: its own place, or a token's original's
    named_timestamp,  -- a dead letter's timestamp in the input
    input_id, -- the id of its input record
    sure      -- whether it can have had no other input record
);
CREATE TABLE indistinct (key PRIMARY KEY) WITHOUT ROWID;
"""
_RECORDS_AFTER_GAP = 10
_ROWS_AT_ONCE = 50  # in one statement, which is far quicker than a statement for each
_pack = msgspec.msgpack.Encoder().encode


@dataclass
class Log:
    """One partition. Its index in the list of all logs stands for it in the tables."""

    role: Literal["input", "output", "dead-letters"]
    topic: Topic
    partition: int
    limits: Limits
    gone_until: float = -math.inf
    """What Kafka has removed from it is taken to have had timestamps up to this one."""

    records: int = 0


def open_tables() -> sqlite3.Connection:
    tables = sqlite3.connect("")  # a file that has no name, so that even a kill leaves no keys behind
    tables.executescript(_SCHEMA)
    return tables


def copy_topics(
    settings: Settings,
    identity: Identity,
    cluster: Cluster,
    history: History,
    tables: sqlite3.Connection,
    advance: Callable[[int], None],
) -> tuple[list[Log], SetAside]:
    """The history was read first, then the outputs are, then the inputs. So whatever a running pipeline does, every
    decided record's outcome is among the outputs, and every output's input record among the inputs."""
    copier = _Copier(settings, identity, cluster, history, tables, advance)
    catalog = Catalog.fetch(settings, cluster)
    outputs = cluster.topics(history.outputs)
    former = {name for name, used in history.outputs.items() if used.left}  # these may have been deleted
    for name, topic in catalog.inputs.items():
        if (topic.id, 0) in history.decided and settings.output_for(name) not in outputs.keys() | former:
            raise FirstseenError(f"The output topic {settings.output_for(name)} does not exist. Check --output.")
    copier.copy_outputs([outputs[name] for name in history.outputs if name in outputs])
    if settings.dead_letters in catalog.outputs:
        copier.copy_dead_letters(catalog.outputs[settings.dead_letters])
    set_aside = SetAside(tables)
    if settings.conflicts_topic:
        # Conflicts may have gone elsewhere before they had this topic.
        names = {settings.conflicts_topic, settings.default_conflicts_topic, *filter(None, [settings.duplicates])}
        set_aside.copy(cluster, cluster.topics(names).values(), advance)
    copier.copy_inputs(list(Catalog.fetch(settings, cluster).inputs.values()))
    return copier.logs, set_aside


def _identified(records: Records, found: Identities) -> dict[str, Any]:
    return {
        # Python's sqlite3 binds a bytearray faster than bytes.
        "key": found.keys if None in found.keys else list(map(bytearray, filter(None, found.keys))),
        "time": found.times,
        "fingerprint": found.fingerprints,
        "row": digests(records.keys, None) if records.keys.count(None) < len(records) else None,
        "made": [(change and change.made_at) or time for change, time in zip(found.changes, found.times)]
        or found.times,
        "operation": [change and change.operation for change in found.changes] or None,
    }


def _named(forms: list[tuple[Any, ...]]) -> dict[str, Any]:
    return dict(zip(("form", "named_topic", "named_partition", "named_offset"), map(list, zip(*forms))))


@dataclass
class _Copier:
    settings: Settings
    identity: Identity
    cluster: Cluster
    history: History
    tables: sqlite3.Connection
    advance: Callable[[int], None]

    def __post_init__(self) -> None:
        self.logs: list[Log] = []
        self._own_inputs = {*self.settings.input, *(name for name, _ in self.history.last_read_ms)}
        self._append_time_topics: set[str] = set()
        self._has_moved = any(used.left for used in self.history.outputs.values())
        self._deletes: dict[int, tuple[bytes, bytes]] = {}
        """For each log whose last record is a Debezium delete: that record's Kafka key and key."""

    def copy_outputs(self, topics: list[Topic]) -> None:
        for number, log, records in self._read("output", topics):
            feeder = max(self.history.outputs[log.topic.name].inputs)
            columns = _identified(records, self.identity.identify(replace(records, topics=[feeder] * len(records))))
            if any(records.headers):
                stand_ins = list(map(as_stand_in, records.headers, records.values, repeat(self._own_inputs)))
                records.headers = [it.own_headers if it else own for it, own in zip(stand_ins, records.headers)]
                columns |= _named([(it.form, *it.place) if it else ("kept", None, None, None) for it in stand_ins])
            self._insert("outputs", number, records, log.topic.name, {"form": "kept"} | columns)

    def copy_dead_letters(self, topic: Topic) -> None:
        for number, _, records in self._read("dead-letters", [topic]):
            forms = [("dead-letter", *named_place(own or [])) for own in records.headers]
            timestamps = [named_timestamp(own or []) for own in records.headers]
            self._insert("outputs", number, records, "", _named(forms) | {"named_timestamp": timestamps})

    def copy_inputs(self, topics: list[Topic]) -> None:
        latest: dict[int, int] = {}
        runs = RunNumbers()
        for number, log, records in self._read("input", topics):
            found = self.identity.identify(records)
            if found.changes and self.settings.mode.claims_keys:
                found = self._with_keyed_tombstones(number, records, found)
            arrivals = list(accumulate(records.timestamps, max, initial=latest.get(number, -1)))[1:]
            latest[number] = arrivals[-1]
            columns = _identified(records, found) | {
                "arrival": arrivals,
                "reading": found.readings or None,
                "rank": [float(max(-1e300, min(rank, 1e300))) for rank in found.ranks] or None,
                "scope": self._scopes(log, records),
            }
            if found.changes:
                columns |= runs.columns(number, found.keys, found.changes)
            self._insert("inputs", number, records, self.settings.output_for(log.topic.name), columns)

    def _with_keyed_tombstones(self, number: int, records: Records, found: Identities) -> Identities:
        """The tombstone right after a Debezium delete is part of that change, and a copy of both may be dropped."""
        keys = list(found.keys)
        for index, (kafka_key, key, change) in enumerate(zip(records.keys, found.keys, found.changes)):
            delete = self._deletes.pop(number, None)
            if delete and delete[0] == kafka_key and records.values[index] is None:
                keys[index] = tombstone_key(delete[1])
            if key and kafka_key and change and change.operation == "d":
                self._deletes[number] = kafka_key, key
        return replace(found, keys=keys)

    def _read(self, role: Any, topics: list[Topic]) -> Iterator[tuple[int, Log, Records]]:
        """Yield each batch of these topics, behind its log's number and its log."""
        limits = self.cluster.limits([topic.name for topic in topics])
        self._append_time_topics.update(name for name in limits if role == "output" and limits[name].log_append_time)
        logs = {
            (topic.name, partition): Log(role, topic, partition, limits[topic.name])
            for topic in topics
            for partition in range(topic.partitions)
        }
        numbers = {partition: number for number, partition in enumerate(logs, len(self.logs))}
        self.logs += logs.values()
        ranges = {partition: self._range(logs[partition], end) for partition, end in self.cluster.ends(logs).items()}
        after_gap: dict[Partition, list[int]] = {}
        for partition, records in scan(self.cluster, ranges):
            if records is None:
                after_gap[partition] = []
                continue
            if partition in after_gap:
                after_gap[partition] += records.timestamps[: _RECORDS_AFTER_GAP - len(after_gap[partition])]
            self.advance(len(records))
            yield numbers[partition], logs[partition], records
        for partition, log in logs.items():
            if log.limits.compacted:
                log.gone_until = math.inf
            elif partition in after_gap:
                log.gone_until = max(after_gap[partition], default=math.inf) + self.settings.grace
            if role == "output" and (left := self.history.outputs[log.topic.name].left):
                log.gone_until = min(log.gone_until, left.at + self.settings.grace)

    def _range(self, log: Log, end: int) -> tuple[int, int]:
        """The offsets that the pipeline has had a part in."""
        if log.role == "output":
            used = self.history.outputs[log.topic.name]
            return used.first_offset(log.topic, log.partition), used.end_offset(log.topic, log.partition, end)
        whole = log.role == "input" and self.history.warmed_up
        return 0 if whole else self.history.firsts.get((log.topic.id, log.partition), 0), end

    def _insert(self, table: str, number: int, records: Records, output: str, columns: dict[str, Any]) -> None:
        """Each column is a list, or else one value for all the records: None, or a word of the schema."""
        log = self.logs[number]
        first_id = (number << LOG_SHIFT) + log.records + 1
        log.records += len(records)
        columns = columns | {
            "id": list(range(first_id, first_id + len(records))),
            "offset": records.offsets,
            "timestamp": records.timestamps,
            "envelope": self._envelopes(records, output),
            "body": digests(records.values),
        }
        given = {name: column for name, column in columns.items() if column is not None}
        row = f"({', '.join('?' if isinstance(column, list) else repr(column) for column in given.values())})"
        lists = [column for column in given.values() if isinstance(column, list)]
        values, insert = list(chain.from_iterable(zip(*lists))), f"INSERT INTO {table} ({', '.join(given)}) VALUES "
        step = _ROWS_AT_ONCE * len(lists)
        whole = len(values) // step * step
        many = (values[start : start + step] for start in range(0, whole, step))
        self.tables.executemany(insert + ", ".join([row] * _ROWS_AT_ONCE), many)
        self.tables.executemany(insert + row, zip(*(column[whole // len(lists) :] for column in lists)))

    def _envelopes(self, records: Records, output: str) -> list[int]:
        restamped = bool(self._append_time_topics) if self._has_moved else output in self._append_time_topics
        # The client cannot send the timestamp 0, so a worker publishes 1.
        timestamps = repeat(0) if restamped else [timestamp or 1 for timestamp in records.timestamps]
        own_headers = [own or None for own in records.headers]
        envelopes = zip(repeat("" if self._has_moved else output), records.keys, own_headers, timestamps)
        return digests(list(map(_pack, envelopes)))

    def _scopes(self, log: Log, records: Records) -> list[str] | str:
        place = log.topic.id, log.partition
        first, decided = self.history.firsts.get(place, 0), self.history.decided.get(place, 0)
        if first <= records.offsets[0] and records.offsets[-1] < decided and not self.history.skipped.get(place):
            return "decided"
        scopes = ["before" if at < first else "decided" if at < decided else "unread" for at in records.offsets]
        for start, end in self.history.skipped.get(place, ()):
            scopes = ["skipped" if start <= at < end else scope for at, scope in zip(records.offsets, scopes)]
        return scopes
