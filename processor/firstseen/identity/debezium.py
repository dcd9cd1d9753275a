"""What identifies one of Debezium's changes, in its own envelope and in a CloudEvent."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from firstseen.identity.oddities import Unparsable
from firstseen.identity.payloads import parse_json
from firstseen.identity.values import canonical, digest
from firstseen.model.records import Records

# What a connector writes anew, or no longer knows, when it sends a change again.
_TIMES = ("ts_ms", "ts_us", "ts_ns")
VOLATILE = (*_TIMES, "transaction")
VOLATILE_IN_SOURCE = (*_TIMES, "version", "snapshot", "sequence", "xmin", "thread", "query")
_OF_ONE_SERVER = ("file", "pos", "server_id")
_LOG_POSITIONS = ("pos", "lsn", "change_lsn", "commit_lsn", "scn")
_NO_POSITION = re.compile(r"|null|-1|[0:/]+", re.IGNORECASE)

_Stream = tuple[str, int, str]
"""A topic, a partition and the connector that writes to it."""


@dataclass(slots=True)
class _Transaction:
    """One connector's unbroken run of records of a MySQL transaction, in one partition."""

    gtid: str
    first_offset: int
    last_offset: int
    numbers: dict[tuple[bytes, str, str], int | None] = field(default_factory=dict)
    """What each change was given at each binlog file and position, so that a second look gives the same."""

    counts: dict[bytes, tuple[str, int]] = field(default_factory=dict)
    """The file in which each change was first seen, and at how many positions there."""

    images: dict[bytes, set[bytes | None]] = field(default_factory=dict)
    """The state in which each row was left, with None for deleted. Without Kafka keys, those of a table's rows."""

    unsure: set[bytes] = field(default_factory=set)
    """The rows, or tables, that have had a change which may be new or a copy. Their later ones must follow it out."""

    def on_any_server(self, change: list[Any], *, barriers: bool) -> list[Any] | None:
        """After a failover a change has the same GTID but another file and position, so those are left out.

        One transaction can make the same change twice, as in A to B, back to A, and to B. Only their positions in one
        file tell those apart, so each gets its number among them. Under another file, a change that was seen before
        is a copy if it cannot follow from its row's state. If it can, nothing tells, so it gets no key. It is then
        published as a barrier, which brings out the row's later changes too if it was a copy after all. Files have
        no barriers, so there it keeps its position, and a replay from the same server cannot bring it out alone.
        """
        file, position, _ = (str(change[1].pop(name, None)) for name in _OF_ONE_SERVER)
        sighting = (digest(canonical(change)), file, position)
        if sighting not in self.numbers:
            self.numbers[sighting] = self._number(change, sighting[0], file)
        if (number := self.numbers[sighting]) is None:
            return None if barriers else [*change, file, position]
        return [*change, number]

    def _number(self, change: list[Any], name: bytes, file: str) -> int | None:
        event, source, row = change
        subject = digest(canonical([source.get("db"), source.get("table"), row]))
        images = self.images.setdefault(subject, set())
        before, after = (digest(canonical(event[side])) if side in event else None for side in ("before", "after"))
        first_file, count = self.counts.get(name, (file, 0))
        follows = before in images if before else after not in images and (None in images or event.get("op") != "c")
        if file == first_file:
            self.counts[name] = (file, count + 1)
        elif follows or subject in self.unsure:
            self.unsure.add(subject)
        else:
            return count - 1
        if row is not None:
            images.clear()
        elif before:
            images.discard(before)
        images.add(after)
        return count if file == first_file else None


def unwrap(document: Any) -> Any:
    """Take off the envelope that Kafka Connect's JSON converter adds when schemas are enabled."""
    return document["payload"] if type(document) is dict and document.keys() == {"schema", "payload"} else document


def change_version_1(event: Any, kafka_key: bytes | None) -> Any:
    """A position alone does not identify a change: a snapshot or a bulk insert has one for all its rows."""
    source = event.get("source") if type(event) is dict else None
    if type(source) is not dict or all(source.get(name) is None for name in _LOG_POSITIONS):
        return None
    return [_without(event, (*VOLATILE, "source")), _without(source, VOLATILE_IN_SOURCE), _row(kafka_key)]


class Changes:
    """Says what identifies each change, or None where nothing tells it from another change that looks the same.

    `kafka_keys` is false for files, where a missing Kafka key does not mean that the table has no primary key.
    """

    def __init__(self, kafka_keys: bool) -> None:
        self._kafka_keys = kafka_keys
        self._transactions: defaultdict[_Stream, dict[tuple[int, str], _Transaction]] = defaultdict(dict)

    def of_envelopes(self, records: Records, events: list[Any]) -> list[Any]:
        """Records of one MySQL transaction must come in their order, from its first one in their partition on."""
        places = list(zip(records.topics, records.partitions))
        ends = dict(zip(places, records.offsets))
        current: dict[_Stream, _Transaction | None] = {}
        changes = []
        for place, offset, event, kafka_key in zip(places, records.offsets, events, records.keys):
            change = change_version_1(event, kafka_key)
            if change is not None and not self._is_singled_out(event["source"], event.get("op"), kafka_key):
                change = None
            if gtid := gtid_of(event):
                stream = (*place, str(event["source"].get("name")))
                transaction = current[stream] if stream in current else self._go_on(stream, offset, ends[place])
                if transaction is None or transaction.gtid != gtid:
                    if transaction and offset < 0:  # With no offsets, this would be taken for a second look.
                        self._transactions[stream].pop((offset, gtid), None)
                    begun = _Transaction(gtid, offset, offset)
                    transaction = self._transactions[stream].setdefault((offset, gtid), begun)
                current[stream], transaction.last_offset = transaction, max(transaction.last_offset, offset)
                # Identical rows of a table with no primary key go to any partition, where they could not be numbered.
                if change is not None and not self._lacks_primary_key(kafka_key):
                    change = transaction.on_any_server(change, barriers=self._kafka_keys)
            changes.append(change)
        return changes

    def _go_on(self, stream: _Stream, start: int, end: int) -> _Transaction | None:
        """Return the transaction of the record in front of a batch, and forget those that have ended.

        The offsets tell, so that a second look at earlier records does not end the transaction under way.
        """
        transactions = self._transactions[stream]
        previous = max(
            (each for each in transactions.values() if each.first_offset < start),
            key=lambda each: (min(each.last_offset, start - 1), len(each.numbers)),
            default=None,
        )
        passed = [each for each in transactions.values() if each.last_offset <= end and each is not previous]
        for each in sorted(passed, key=lambda each: (each.last_offset, len(each.numbers)) if end >= 0 else (0, 0))[:-1]:
            del transactions[each.first_offset, each.gtid]
        return previous

    def of_cloud_event(self, event: Any, kafka_key: bytes | None) -> Any:
        """Return an event's id. Debezium's converter makes that from the log position, so there the change is added."""
        if type(event) is not dict:
            return None
        event_id = event.get("id")
        if type(event_id) is not str or not event_id.startswith("name:") or not _is_converted(event):
            return event_id
        source = dict(pair.partition(":")[::2] for pair in event_id.split(";"))
        source["snapshot"] = event.get("iodebeziumsnapshot", "")
        if not self._is_singled_out(source, event.get("iodebeziumop"), kafka_key):
            return None
        data = unwrap(event.get("data"))
        attributes = [event.get(f"iodebezium{name}") for name in ("op", "db", "schema", "table", "row")]
        # Binary mode spells every attribute as text.
        return [event_id, [str(each) for each in attributes if each is not None], data, _row(kafka_key)]

    def _is_singled_out(self, source: dict[str, Any], operation: Any, kafka_key: bytes | None) -> bool:
        """With no position of its own, a row that returns to an earlier state would look like a copy."""
        # Such a table may hold identical rows. A snapshot has one position for them, and so has PostgreSQL's COPY.
        if self._lacks_primary_key(kafka_key) and (operation == "r" or (operation == "c" and "lsn" in source)):
            return False
        if source.get("snapshot") == "incremental":  # These carry whatever position the stream last had.
            return False
        return any(_is_position(source.get(name)) for name in _LOG_POSITIONS)

    def _lacks_primary_key(self, kafka_key: bytes | None) -> bool:
        return kafka_key is None and self._kafka_keys


def times_and_deletes(events: list[Any], fallbacks: list[int]) -> tuple[list[int], set[int]]:
    """When the database made each change, and the indexes of the deletes."""
    times, deletes = list(fallbacks), set()
    for index, event in enumerate(events):
        if type(event) is dict and type(source := event.get("source")) is dict:
            if type(source.get("ts_ms")) is int and 0 < source["ts_ms"] < 2**63:
                times[index] = source["ts_ms"]
            if event.get("op") == "d":
                deletes.add(index)
    return times, deletes


def remove_server_positions(events: list[Any]) -> None:
    """Leave out of the comparison what a failover changes, so that such a copy is no conflict."""
    for event in filter(gtid_of, events):
        for name in _OF_ONE_SERVER:
            event["source"].pop(name, None)


def gtid_of(event: Any) -> str:
    """Empty if it has none. A snapshot's rows may carry the last GTID that the server ran, which is not theirs."""
    source = event.get("source") if type(event) is dict else None
    return str(source.get("gtid") or "") if type(source) is dict and event.get("op") != "r" else ""


def _is_position(value: Any) -> bool:
    return value > 0 if type(value) is int else value is not None and not _NO_POSITION.fullmatch(str(value))


def _is_converted(event: dict[str, Any]) -> bool:
    return "iodebeziumop" in event or any("debezium" in str(event.get(name)) for name in ("source", "type"))


def _row(kafka_key: bytes | None) -> Any:
    if kafka_key is not None:
        with suppress(Unparsable):
            return unwrap(parse_json(kafka_key, Counter(), nan=False))
    return kafka_key


def _without(members: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if name not in names and value is not None}
