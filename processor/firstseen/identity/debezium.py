"""What identifies one of Debezium's changes, in its own envelope and in a CloudEvent."""

import re
from collections import Counter, OrderedDict
from contextlib import suppress
from typing import Any

from firstseen.identity.oddities import Unparsable
from firstseen.identity.payloads import parse_json
from firstseen.identity.values import canonical, digest

# What a connector writes anew, or no longer knows, when it sends a change again.
_TIMES = ("ts_ms", "ts_us", "ts_ns")
VOLATILE = (*_TIMES, "transaction")
VOLATILE_IN_SOURCE = (*_TIMES, "version", "snapshot", "sequence", "xmin", "thread", "query")
_OF_ONE_SERVER = ("file", "pos", "server_id")
_LOG_POSITIONS = ("pos", "lsn", "change_lsn", "commit_lsn", "scn")
_NO_POSITION = re.compile(r"|null|-1|[0:/]+", re.IGNORECASE)
_REMEMBERED_CHANGES = 50_000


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
        self._positions: OrderedDict[bytes, dict[str, int]] = OrderedDict()

    def of_envelope(self, event: Any, kafka_key: bytes | None) -> Any:
        change = change_version_1(event, kafka_key)
        if change is None or not self._is_singled_out(event["source"], event.get("op"), kafka_key):
            return None
        return self._on_any_server(change, change[1]) if _has_gtid(event) else change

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
        if operation == "r" and kafka_key is None and self._kafka_keys:  # Such a table may hold identical rows.
            return False
        if source.get("snapshot") == "incremental":  # These carry whatever position the stream last had.
            return False
        return any(_is_position(source.get(name)) for name in _LOG_POSITIONS)

    def _on_any_server(self, change: list[Any], source: dict[str, Any]) -> list[Any]:
        """After a failover a change has the same GTID but another file and position, so those are left out.

        One transaction can make the same change twice, as in A to B, back to A, and to B. Only their positions in one
        file tell those apart, so each gets its number among them.
        """
        file, position, _ = (source.pop(name, None) for name in _OF_ONE_SERVER)
        numbers = self._positions.setdefault(digest(canonical([change, file])), {})
        if len(self._positions) > _REMEMBERED_CHANGES:
            self._positions.popitem(last=False)
        return [*change, numbers.setdefault(str(position), len(numbers))]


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
    for event in filter(_has_gtid, events):
        for name in _OF_ONE_SERVER:
            event["source"].pop(name, None)


def _has_gtid(event: Any) -> bool:
    """A snapshot's rows may carry the last GTID that the server ran, which is not theirs."""
    source = event.get("source") if type(event) is dict else None
    return type(source) is dict and bool(source.get("gtid")) and event.get("op") != "r"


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
