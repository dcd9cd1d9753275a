"""Keys for well-known kinds of event."""

import base64
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from firstseen.identity.oddities import Unparsable
from firstseen.identity.parts import Part, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Parser, parse_json
from firstseen.identity.values import MISSING, text_or_bytes
from firstseen.model.records import Headers, Records


@dataclass(frozen=True, slots=True)
class Preset:
    """A key, and the shape of document that it and the user's paths are read from."""

    parse_all: Callable[[Parser, Records, Counter[str]], list[Any]]
    key: tuple[Part, ...]
    ignore: tuple[Path, ...] = ()
    compare: tuple[Path, ...] = ()


def _cloud_events(parser: Parser, records: Records, oddities: Counter[str]) -> list[Any]:
    """Give each event its structured form, so that a copy sent in the other mode has the same key and data."""
    return [_cloud_event(parser, value, headers, oddities) for value, headers in zip(records.values, records.headers)]


def _cloud_event(parser: Parser, value: bytes | None, headers: Headers | None, oddities: Counter[str]) -> Any:
    named = {name: content for name, content in headers or () if content is not None}
    if "ce_id" in named and not named.get("content-type", b"").lower().startswith(b"application/cloudevents"):
        attributes = {name[3:]: text_or_bytes(content) for name, content in named.items() if name.startswith("ce_")}
        return attributes | {"data": _event_data(parser, value, headers)}
    event = parser.parse(value, headers, oddities)
    if type(event) is dict and "data" not in event:
        event["data"] = encoded = event.pop("data_base64", None)
        if type(encoded) is str:
            with suppress(ValueError):
                event["data"] = _event_data(parser, base64.b64decode(encoded, validate=True), None)
    return event


def _event_data(parser: Parser, data: bytes | None, headers: Headers | None) -> Any:
    if not data:
        return None
    parsed = parser.parse(data, headers, Counter())  # An event's data may be of any kind, so nothing here is odd.
    return text_or_bytes(data) if parsed is MISSING else parsed


# What a connector stamps anew, or no longer knows, when it sends a change again.
_TIMES = ("ts_ms", "ts_us", "ts_ns")
_VOLATILE = (*_TIMES, "transaction")
_VOLATILE_IN_SOURCE = (*_TIMES, "version", "snapshot", "sequence", "xmin", "thread", "query")
_LOG_POSITIONS = ("pos", "lsn", "change_lsn", "commit_lsn", "scn")


def _unwrap(document: Any) -> Any:
    """Take off the envelope that Kafka Connect's JSON converter adds when schemas are enabled."""
    return document["payload"] if type(document) is dict and document.keys() == {"schema", "payload"} else document


def _change_events(parser: Parser, records: Records, oddities: Counter[str]) -> list[Any]:
    return list(map(_unwrap, parser.parse_all(records, oddities)))


def _change(event: Any, kafka_key: bytes | None) -> Any:
    """Return what identifies a change. A position alone does not: a snapshot or a bulk insert has one for all rows."""
    source = event.get("source") if type(event) is dict else None
    # With no position, a row that returns to an earlier state would look like a copy.
    if type(source) is not dict or all(source.get(name) is None for name in _LOG_POSITIONS):
        return None
    row: Any = kafka_key
    if kafka_key is not None:
        with suppress(Unparsable):
            row = _unwrap(parse_json(kafka_key, Counter()))
    return [_without(event, (*_VOLATILE, "source")), _without(source, _VOLATILE_IN_SOURCE), row]


def _without(members: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in members.items() if name not in names and value is not None}


PRESETS = {
    "cloudevents": Preset(
        _cloud_events,
        key=tuple(parse_part(name, "--preset", table=False) for name in ("source", "id")),
        compare=(Path(("data",)),),
    ),
    "debezium": Preset(
        _change_events,
        key=(Part("the Debezium change", lambda records, events: list(map(_change, events, records.keys)), True),),
        ignore=(*(Path((name,)) for name in _VOLATILE), *(Path(("source", name)) for name in _VOLATILE_IN_SOURCE)),
    ),
}
