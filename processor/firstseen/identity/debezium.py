"""What identifies one of Debezium's changes, in its own envelope and in a CloudEvent.

A key says only that two events look the same. Whether the second is a copy, or the same change made again at one log
position, depends on the records between them, and is for `firstseen.rules.changelog` to say.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from firstseen.identity.oddities import Unparsable
from firstseen.identity.payloads import parse_json
from firstseen.model.records import Change

# What a connector writes anew, or no longer knows, when it sends a change again.
_TIMES = ("ts_ms", "ts_us", "ts_ns")
VOLATILE = (*_TIMES, "transaction")
VOLATILE_IN_SOURCE = (*_TIMES, "version", "snapshot", "sequence", "xmin", "thread", "query")
_NOT_IN_EVENT, _NOT_IN_SOURCE = frozenset((*VOLATILE, "source")), frozenset(VOLATILE_IN_SOURCE)
_OF_ONE_SERVER = ("file", "pos", "server_id")
_LOG_POSITIONS = ("pos", "lsn", "change_lsn", "commit_lsn", "scn")
_OPERATIONS = ("c", "u", "d", "t", "r")
_PLACE_IN_LOG = (*_LOG_POSITIONS, "commit_ts", "file")
_UNCOUNTED: Counter[str] = Counter()  # A Kafka key is not reported as odd, and a new Counter for each is slow.
_NO_POSITION = re.compile(r"|null|-1|[0:/]+", re.IGNORECASE)


def unwrap(document: Any) -> Any:
    """Take off the envelope that Kafka Connect's JSON converter adds when schemas are enabled."""
    return document["payload"] if type(document) is dict and document.keys() == {"schema", "payload"} else document


def change_at_position(event: Any, kafka_key: bytes | None) -> Any:
    """A position alone does not identify a change: a snapshot or a bulk insert has one for all its rows."""
    source = event.get("source") if type(event) is dict else None
    if type(source) is not dict or list(map(source.get, _LOG_POSITIONS)).count(None) == len(_LOG_POSITIONS):
        return None
    return [_without(event, _NOT_IN_EVENT), _without(source, _NOT_IN_SOURCE), _primary_key(kafka_key)]


class ChangeKeys:
    """Says what identifies each change, or None where nothing tells it from another change that looks the same.

    `kafka_keys` is false for files, where a missing Kafka key does not mean that the table has no primary key.
    """

    def __init__(self, kafka_keys: bool) -> None:
        self._kafka_keys = kafka_keys

    def of_envelope(self, event: Any, kafka_key: bytes | None) -> Any:
        change = change_at_position(event, kafka_key)
        if change is None or not self._is_singled_out(event["source"], event.get("op"), kafka_key):
            return None
        # After a failover a change has the same GTID, but another file and position.
        if "gtid" in change[1] and _gtid_of(event):
            for name in _OF_ONE_SERVER:
                change[1].pop(name, None)
            change.append(0)  # stored keys end in this
        return change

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
        return [event_id, [str(each) for each in attributes if each is not None], data, _primary_key(kafka_key)]

    def _is_singled_out(self, source: dict[str, Any], operation: Any, kafka_key: bytes | None) -> bool:
        """With no position of its own, a row that returns to an earlier state would look like a copy."""
        # Such a table may hold identical rows. A snapshot has one position for them, and so has PostgreSQL's COPY.
        lacks_primary_key = kafka_key is None and self._kafka_keys
        if lacks_primary_key and (operation == "r" or (operation == "c" and "lsn" in source)):
            return False
        if source.get("snapshot") == "incremental":  # These carry whatever position the stream last had.
            return False
        if any(map(_is_position, filter(None, map(source.get, _LOG_POSITIONS)))):
            return True
        # TiCDC's position. Its watermarks and schema changes have one too, but every partition must get its own.
        return operation in ("c", "u", "d", "t") and _is_position(source.get("commit_ts"))


def describe_cloud_events(events: list[Any]) -> Sequence[Change | None]:
    """Empty unless Debezium's converter made some of them. It builds an event's id from the log position."""
    converted = [type(event) is dict and "iodebeziumop" in event for event in events]
    if not any(converted):
        return ()
    return [_describe_converted(event) if is_converted else None for event, is_converted in zip(events, converted)]


def _describe_converted(event: dict[str, Any]) -> Change:
    # The tombstone after such a delete is a plain one, so a delete is described as any other change.
    operation = event["iodebeziumop"] if event["iodebeziumop"] in ("c", "t", "r") else "u"
    return Change(operation, 0, b"%a" % (event.get("source"),), b"" if operation == "r" else b"%a" % (event.get("id"),))


def describe_envelopes(events: list[Any]) -> Sequence[Change | None]:
    return list(map(_describe, events))


def _describe(event: Any) -> Change | None:
    """The position leaves out the table and the row, so that it stays the same through a run of several."""
    if (source := _source_of(event)) is None:
        return None
    operation = event["op"] if event.get("op") in _OPERATIONS else ""
    made_at, connector = source.get("ts_ms"), b"%a" % (source.get("name"),)
    if type(made_at) is not int or not 0 < made_at < 2**63:
        made_at = 0
    if operation == "r":  # A snapshot has each row once, and may carry the server's last GTID, which is not its own.
        return Change(operation, made_at, connector, b"")
    if not (gtid := source.get("gtid")):
        return Change(operation, made_at, connector, b"%a" % [*filter(None, map(source.get, _PLACE_IN_LOG))])
    file, position = b"%a" % (source.get("file"),), source.get("pos")
    place = (file, position) if type(position) is int and 0 < position < 2**63 else ()
    return Change(operation, made_at, connector, b"%a" % (gtid,), *place)


def remove_server_positions(events: list[Any]) -> None:
    """Leave out of the comparison what a failover changes, so that such a copy is no conflict."""
    for event in filter(_gtid_of, events):
        for name in _OF_ONE_SERVER:
            event["source"].pop(name, None)


def _source_of(event: Any) -> dict[str, Any] | None:
    source = event.get("source") if type(event) is dict else None
    return source if type(source) is dict else None


def _gtid_of(event: Any) -> Any:
    """A snapshot's rows may carry the last GTID that the server ran, which is not theirs."""
    return (source := _source_of(event)) and event.get("op") != "r" and source.get("gtid")


def _is_position(value: Any) -> bool:
    return value > 0 if type(value) is int else value is not None and not _NO_POSITION.fullmatch(str(value))


def _is_converted(event: dict[str, Any]) -> bool:
    return "iodebeziumop" in event or any("debezium" in str(event.get(name)) for name in ("source", "type"))


def _primary_key(kafka_key: bytes | None) -> Any:
    try:
        return kafka_key and unwrap(parse_json(kafka_key, _UNCOUNTED, nan=False))
    except Unparsable:
        return kafka_key


def _without(members: dict[str, Any], names: frozenset[str]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if name not in names and value is not None}
