"""Reading the messages of any client."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model.records import Records


@dataclass(frozen=True, slots=True)
class Message:
    """A record from a source that is not a Kafka client. kafka-python's and aiokafka's records have these fields."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[tuple[str, bytes | None]] | None = None
    timestamp: int | None = None
    """Milliseconds since 1970. None means the moment it is judged."""

    topic: str = ""
    partition: int = 0
    offset: int | None = None
    """With its place in the source, a record that is delivered again passes again. Without, it counts as a copy."""


def to_records(messages: Iterable[Any]) -> Records:
    records, now_ms = Records(), time.time_ns() // 1_000_000
    for given in messages:
        try:
            if isinstance(given, Mapping):
                message = Message(_as_json(given))
            else:
                message = _from_confluent(given) if callable(given.value) else given
            records.values.append(_bytes(message.value))
            records.keys.append(_bytes(message.key))
            records.headers.append(list(message.headers or ()))
            records.timestamps.append(now_ms if message.timestamp is None else int(message.timestamp))
            records.topics.append(message.topic)
            records.partitions.append(message.partition)
            records.offsets.append(-1 if message.offset is None else message.offset)
        except AttributeError:
            raise FirstseenError(
                f"Expected a Kafka message or a dict, not {type(given).__name__}. Wrap bytes in firstseen.Message."
            ) from None
    return records


def _as_json(row: Mapping[Any, Any]) -> bytes:
    try:
        return msgspec.json.encode(row, enc_hook=_plain)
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


def _bytes(data: object) -> bytes | None:
    if data is None or isinstance(data, bytes):
        return data
    raise FirstseenError(
        f"A message's value and key must be bytes or None, not {type(data).__name__}. "
        "Take the deserializers off the consumer, and decode the messages that pass."
    )


def _from_confluent(message: Any) -> Message:
    if message.error():
        return Message(None)  # An error event passes, as a tombstone does, so the caller sees it.
    try:
        headers = message.headers()
    except (SystemError, UnicodeDecodeError):
        # A header name that is not UTF-8. The client now holds a broken list, whose use would crash the process.
        message.set_headers(headers := [])
    place = message.topic(), message.partition(), message.offset()
    return Message(message.value(), message.key(), headers, message.timestamp()[1], *place)
