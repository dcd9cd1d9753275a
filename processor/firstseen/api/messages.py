"""Reading the messages of any client."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import date
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import msgspec

from firstseen.errors import FirstseenError, SettingsError
from firstseen.model.records import Records
from firstseen.settings import Settings

_FIELDS = list(map(attrgetter, ("value", "key", "headers", "timestamp", "topic", "partition", "offset")))
_METHODS = list(map(methodcaller, ("value", "key", "timestamp", "topic", "partition", "offset")))
_COLUMNS = attrgetter(*(column.name for column in fields(Records)))


@dataclass(frozen=True, slots=True)
class Message:
    """A record from a source that is not a Kafka client. kafka-python's and aiokafka's records have these fields."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] | dict[str, bytes | None] | None = None
    timestamp: int | None = None
    """Milliseconds since 1970. None means the moment it is judged."""

    topic: str = ""
    partition: int = 0
    offset: int | None = None
    """With its place in the source, a record that is delivered again is known as such. Without, it counts as a copy."""


def to_records(messages: Iterable[Any], settings: Settings | None = None) -> Records:
    """Read a batch a column at a time. `settings` are those that dicts would be judged under."""
    given, now_ms = list(messages), time.time_ns() // 1_000_000
    if len(kinds := set(map(type, given))) != 1:
        parts = [_COLUMNS(to_records([message], settings)) for message in given]
        return Records(*(list(chain.from_iterable(column)) for column in zip(*parts)))
    if issubclass(kind := kinds.pop(), Mapping):
        if settings and "json" not in settings.formats:
            raise SettingsError("Dicts are judged as JSON. Leave `format` out, or give messages that hold bytes.")
        size = len(given)
        return Records(
            _as_json(given), [None] * size, [None] * size, [now_ms] * size, [""] * size, [0] * size, [-1] * size
        )
    try:
        records = _from_confluent(given) if callable(given[0].value) else _from_fields(given)
    except AttributeError:
        raise FirstseenError(
            f"Expected a Kafka message or a dict, not {kind.__name__}. Wrap bytes in firstseen.Message."
        ) from None
    for kind in set(map(type, chain(records.values, records.keys))):
        if not issubclass(kind, bytes | None):
            raise FirstseenError(
                f"A message's value and key must be bytes or None, not {kind.__name__}. "
                "Take the deserializers off the consumer, and decode the messages that pass."
            )
    if set(map(type, chain(records.timestamps, records.partitions, records.offsets))) != {int}:
        records.timestamps = _whole_numbers(records.timestamps, now_ms, "timestamp, in milliseconds,")
        records.partitions = _whole_numbers(records.partitions, 0, "partition")
        records.offsets = _whole_numbers(records.offsets, -1, "offset")
    return records


def _whole_numbers(values: list[Any], default: int, field: str) -> list[int]:
    try:
        return [default if value is None else int(value) for value in values]
    except (TypeError, ValueError, OverflowError):
        raise FirstseenError(f"A message's {field} must be a whole number. Convert it, or leave it out.") from None


def _from_fields(messages: list[Any]) -> Records:
    records = Records(*(list(map(field, messages)) for field in _FIELDS))
    records.headers = [_as_pairs(each) if each else None for each in records.headers]
    return records


def _as_pairs(headers: Any) -> list[Any]:
    return list(headers.items() if isinstance(headers, dict) else headers)


def _as_json(rows: list[Mapping[Any, Any]]) -> list[bytes | None]:
    try:
        return list(map(_encode_json, rows))
    except (TypeError, ValueError, RecursionError) as error:
        raise FirstseenError(f"A dict holds what JSON cannot ({error}). Turn that value into text first.") from None


def _plain(value: Any) -> Any:
    """Spell what database drivers, numpy and pandas put in rows."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date):
        text = value.isoformat()
        return None if text == "NaT" else text
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a value of type {type(value).__name__}")


_encode_json = msgspec.json.Encoder(enc_hook=_plain).encode


def _from_confluent(messages: list[Any]) -> Records:
    if any(map(methodcaller("error"), messages)):  # An error event passes, as a tombstone does, so the caller sees it.
        return to_records(Message(None) if each.error() else each for each in messages)
    values, keys, stamps, *place = (list(map(method, messages)) for method in _METHODS)
    return Records(values, keys, list(map(_headers_of, messages)), [at for _, at in stamps], *place)


def _headers_of(message: Any) -> Any:
    try:
        return message.headers()
    except (SystemError, UnicodeDecodeError):
        # A header name that is not UTF-8. The client now holds a broken list, whose use would crash the process.
        message.set_headers([])
        return None
