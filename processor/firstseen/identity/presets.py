"""Keys for well-known kinds of event."""

import base64
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from firstseen.identity import debezium
from firstseen.identity.parts import Part, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Parser
from firstseen.identity.values import MISSING, text_or_bytes
from firstseen.model.records import Change, Headers, Records


@dataclass(frozen=True, slots=True)
class Preset:
    """A key, and how to parse the documents that it and the user's paths are read from."""

    parse_all: Callable[[Parser, Records, Counter[str]], list[Any]]
    key: tuple[Part, ...]
    without_key: str
    """What to say of a record that has no key."""

    describe_changes: Callable[[list[Any]], Sequence[Change | None]]
    """Reads from the documents what the rules for changelogs need to know."""

    ignore: tuple[Path, ...] = ()
    compare: tuple[Path, ...] = ()
    remove_volatile: Callable[[list[Any]], None] | None = None
    """Takes out of the documents, as `ignore` does, the fields that only some kinds of copy differ in."""

    keys_null_values: bool = False
    """Whether a record with a null value and a key is an event that has no data, and not a tombstone."""


def _cloud_events(parser: Parser, records: Records, oddities: Counter[str]) -> list[Any]:
    """Give each event its structured form, so that a copy sent in the other mode has the same key and data."""
    rows = zip(records.topics, records.values, records.headers)
    return [_cloud_event(parser.for_topic(topic), value, headers, oddities) for topic, value, headers in rows]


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
    parsed = parser.parse(data, headers, Counter())  # Data of any kind is allowed, so no oddity is counted.
    return text_or_bytes(data) if parsed is MISSING else parsed


def _change_events(parser: Parser, records: Records, oddities: Counter[str]) -> list[Any]:
    return list(map(debezium.unwrap, parser.parse_all(records, oddities)))


def event_part(name: str, read: Callable[[Any, bytes | None], Any]) -> Part:
    return Part(name, lambda records, events: list(map(read, events, records.keys)), needs_payload=True)


def preset_named(name: str, *, kafka_keys: bool = True) -> Preset:
    """Return a preset for one Identity."""
    changes = debezium.ChangeKeys(kafka_keys)
    if name == "cloudevents":
        source = parse_part("source", "--preset", table=False)
        return Preset(
            _cloud_events,
            key=(source, event_part("id", changes.of_cloud_event)),
            without_key="It lacks a source or an id, or is a Debezium row that nothing tells from an identical one",
            compare=(Path(("data",)),),
            describe_changes=debezium.describe_cloud_events,
            keys_null_values=True,
        )
    return Preset(
        _change_events,
        key=(event_part("Debezium change", changes.of_envelope),),
        without_key=(
            "It is no change with a log position of its own. That is usual for heartbeats, for incremental snapshots, "
            "and for snapshots and PostgreSQL's inserts in a table with no primary key"
        ),
        ignore=(
            *(Path((field,)) for field in debezium.VOLATILE),
            *(Path(("source", field)) for field in debezium.VOLATILE_IN_SOURCE),
        ),
        describe_changes=debezium.describe_envelopes,
        remove_volatile=debezium.remove_server_positions,
    )
