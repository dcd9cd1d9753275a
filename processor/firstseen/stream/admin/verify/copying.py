"""Copying a digest of every record into tables on disk, so that topics may be larger than memory."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, repeat
from typing import Any, Literal

import msgspec
from xxhash import xxh3_64_intdigest

from firstseen.errors import FirstseenError
from firstseen.identity import Identity
from firstseen.model import headers, tokens
from firstseen.model.records import Headers, Identities, Records
from firstseen.rules.barriers import tombstone_key
from firstseen.settings import Settings
from firstseen.stream.admin.verify.conflicts import SetAside
from firstseen.stream.admin.verify.digests import body_of, named_place
from firstseen.stream.admin.verify.history import History
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.reading import scan
from firstseen.stream.ports import Cluster, Limits, Topic

# Ids rise with the offsets of a log. `body` is a digest of the value; `envelope` of Kafka key, headers and timestamp.
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -65536;
CREATE TABLE inputs (
    id INTEGER PRIMARY KEY, log, offset, envelope, body, key, time, timestamp, fingerprint,
    row,      -- a digest of its Kafka key, or null
    made,     -- when the database made the change, or else its time
    arrival,  -- the latest timestamp in its partition so far
    reading,
    rank,     -- under --keep, the greatest is the best
    scope,    -- before (the pipeline's start), decided, skipped or unread
    outcome   -- kept, stand-in, dead-letter, or null while nothing shows for it
);
CREATE TABLE outputs (
    id INTEGER PRIMARY KEY, log, offset, envelope, body, key, time, timestamp, fingerprint, row, made,
    form,     -- kept, tag, token or dead-letter; and extra, for a second copy of one input record
    named_topic, named_partition, named_offset,  -- in the input: its own place, or a token's original's
    input_id, -- the id of its input record
    sure      -- whether it can have had no other input record
);
CREATE TABLE indistinct (key PRIMARY KEY) WITHOUT ROWID;
"""
_EDGE_RECORDS = 10
_NOT_NAMED = ("kept", None, None, None)
_pack = msgspec.msgpack.Encoder().encode


@dataclass
class Log:
    """One partition. Its index in the list of all logs stands for it in the tables."""

    role: Literal["input", "output", "dead-letters"]
    topic: Topic
    partition: int
    limits: Limits
    edge: float = -math.inf
    """What Kafka has removed from it is taken to have had timestamps up to this one."""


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
    for name, topic in catalog.inputs.items():
        if (topic.id, 0) in history.decided and settings.output_for(name) not in outputs:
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


def _made(found: Identities) -> Sequence[int]:
    return [(change and change.made_at) or time for change, time in zip(found.changes, found.times)] or found.times


def _rows(records: Records, found: Identities) -> tuple[list[int | None], Sequence[int]]:
    return [None if key is None else body_of(key) for key in records.keys], _made(found)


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
        self._delete: tuple[object, bytes] | None = None  # the last input record's row and key, if it is one

    def copy_outputs(self, topics: list[Topic]) -> None:
        for log, records in self._read("output", topics):
            name = log.topic.name
            feeder = max(self.history.outputs[name].inputs)
            found = self.identity.identify(replace(records, topics=[feeder] * len(records)))
            forms: list[tuple[Any, ...]] = [_NOT_NAMED] * len(records)
            for index, own in enumerate(records.headers):
                if own:
                    records.headers[index], forms[index] = self._unmask(own, records.values[index])
            columns = (*self._digests(records, name), found.keys, found.times, records.timestamps)
            self._insert("outputs", records, (*columns, found.fingerprints, *_rows(records, found), *zip(*forms)), 2)

    def copy_dead_letters(self, topic: Topic) -> None:
        for _, records in self._read("dead-letters", [topic]):
            places = zip(*(named_place(own or []) for own in records.headers))
            nothing = repeat(None)
            columns = (*self._digests(records, ""), nothing, nothing, records.timestamps, nothing, nothing, nothing)
            self._insert("outputs", records, (*columns, repeat("dead-letter"), *places), 2)

    def copy_inputs(self, topics: list[Topic]) -> None:
        latest: dict[int, int] = {}
        for log, records in self._read("input", topics):
            found, timestamps = self.identity.identify(records), records.timestamps
            if found.changes and self.settings.mode.claims_keys:
                found = self._with_keyed_tombstones(records, found)
            arrivals = list(accumulate(timestamps, max, initial=latest.get(len(self.logs), -1)))[1:]
            latest[len(self.logs)] = arrivals[-1]
            digests = self._digests(records, self.settings.output_for(log.topic.name))
            readings = found.readings or repeat(None)
            ranks = [float(max(-1e300, min(rank, 1e300))) for rank in found.ranks] or repeat(None)
            columns = (*digests, found.keys, found.times, timestamps, found.fingerprints, *_rows(records, found))
            self._insert("inputs", records, (*columns, arrivals, readings, ranks, self._scopes(log, records)), 1)

    def _with_keyed_tombstones(self, records: Records, found: Identities) -> Identities:
        """The tombstone right after a Debezium delete is part of that change, and a copy of both may be dropped."""
        keys = list(found.keys)
        for index, (kafka_key, change) in enumerate(zip(records.keys, found.changes)):
            row, key = (len(self.logs), kafka_key), keys[index]
            if self._delete and self._delete[0] == row and records.values[index] is None:
                keys[index] = tombstone_key(self._delete[1])
            self._delete = (row, key) if key and kafka_key and change and change.operation == "d" else None
        return replace(found, keys=keys)

    def _read(self, role: Any, topics: list[Topic]) -> Iterator[tuple[Log, Records]]:
        limits = self.cluster.limits([topic.name for topic in topics])
        self._append_time_topics.update(name for name in limits if role == "output" and limits[name].log_append_time)
        partitions = {(topic.name, number): topic for topic in topics for number in range(topic.partitions)}
        ends = self.cluster.ends(partitions)
        for partition, topic in partitions.items():
            log, end = Log(role, topic, partition[1], limits[topic.name]), ends[partition]
            self.logs.append(log)
            first = self.history.firsts.get((topic.id, log.partition), 0)
            if used := self.history.outputs.get(topic.name) if role == "output" else None:
                first, end = used.first_offset(topic, log.partition), used.end_offset(topic, log.partition, end)
            after_gap: list[int] | None = None
            for records in scan(
                self.cluster, partition, 0 if role == "input" and self.history.warmed_up else first, end
            ):
                if records is None:
                    after_gap = []
                    continue
                if after_gap is not None:
                    after_gap += records.timestamps[: _EDGE_RECORDS - len(after_gap)]
                self.advance(len(records))
                yield log, records
            if log.limits.compacted:
                log.edge = math.inf
            elif after_gap is not None:
                log.edge = max(after_gap, default=math.inf) + self.settings.grace
            if used and used.left:
                log.edge = min(log.edge, used.left.at + self.settings.grace)

    def _insert(self, table: str, records: Records, columns: tuple[Any, ...], unset: int) -> None:
        values = ", ".join(["NULL", str(len(self.logs) - 1), *"?" * (len(columns) + 1), *["NULL"] * unset])
        self.tables.executemany(f"INSERT INTO {table} VALUES ({values})", zip(records.offsets, *columns))

    def _digests(self, records: Records, output: str) -> tuple[list[int], list[int]]:
        # The client cannot send the timestamp 0, so a worker publishes 1.
        restamped = bool(self._append_time_topics) if self._has_moved else output in self._append_time_topics
        timestamps = repeat(0) if restamped else [timestamp or 1 for timestamp in records.timestamps]
        envelopes = zip(
            repeat("" if self._has_moved else output),
            records.keys,
            [own or None for own in records.headers],
            timestamps,
        )
        return (
            [xxh3_64_intdigest(_pack(envelope)) >> 1 for envelope in envelopes],
            list(map(body_of, records.values)),
        )

    def _scopes(self, log: Log, records: Records) -> list[str]:
        place = log.topic.id, log.partition
        first, decided = self.history.firsts.get(place, 0), self.history.decided.get(place, 0)
        scopes = ["before" if at < first else "decided" if at < decided else "unread" for at in records.offsets]
        for start, end in self.history.skipped.get(place, ()):
            scopes = ["skipped" if start <= at < end else scope for at, scope in zip(records.offsets, scopes)]
        return scopes

    def _unmask(self, own: Headers, value: bytes | None) -> tuple[Headers, tuple[Any, ...]]:
        """Take off the headers that made a duplicate a tag or a token. An earlier pipeline's name other topics."""
        if own[-1][0] == tokens.HEADER:
            try:
                token = msgspec.json.decode(value or b"", type=tokens.Token)
            except (msgspec.DecodeError, ValueError):
                return own, _NOT_NAMED
            if token.topic in self._own_inputs and 0 <= token.partition | token.offset < 2**63:
                return own[:-1], ("token", token.topic, token.partition, token.offset)
        for index in reversed(range(len(own))):
            if own[index][0] == headers.DUPLICATE and (place := named_place(own[index:]))[0] in self._own_inputs:
                return own[:index], ("tag", *place)
        return own, _NOT_NAMED
