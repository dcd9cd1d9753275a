"""A record's time, in milliseconds since 1970."""

import math
import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from firstseen.identity.values import LOSSLESS, read_number, text_or_bytes

TIME_MAX_MS = 2**52  # Lua's numbers hold the difference of two such times exactly.
NUMERIC_TEXT = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")

# Seconds reach the year 5138 below the first bound, and each finer unit starts in 1973.
_SECONDS_BELOW, _MILLISECONDS_BELOW, _MICROSECONDS_BELOW = 10**11, 10**14, 10**17
_NANOSECONDS_BELOW = 10**22
_COMPACT_DATE = re.compile(r"((?:19|20)[0-9]{6})([0-9]{6})?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)


def parse_time(value: object) -> int | None:
    """Read ISO 8601, in UTC unless it has an offset, or epoch seconds, ms, µs or ns. None if it is unreadable."""
    if isinstance(value, bytes):
        value = text_or_bytes(value)
    if isinstance(value, str):
        return _from_text(value.strip())
    if isinstance(value, float):
        value = Decimal(repr(value))  # 1.001 is 1,001 ms, though its double is a little less.
    if isinstance(value, Decimal):
        return _from_epoch(value) if value.is_finite() else None
    return _from_epoch(value) if type(value) is int else None


def _from_text(text: str) -> int | None:
    if not NUMERIC_TEXT.fullmatch(text):
        return _from_iso(text.upper().removesuffix(" UTC"))
    if date := _COMPACT_DATE.fullmatch(text):  # As epoch numbers, two days in this spelling would be a second apart.
        time = _from_iso(f"{date[1]}T{date[2] or '00'}")
        if time is not None:
            return time
    return parse_time(read_number(text))


def _from_iso(text: str) -> int | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MILLISECOND


def _from_epoch(number: int | Decimal) -> int | None:
    if not -_NANOSECONDS_BELOW < number < _NANOSECONDS_BELOW:
        return None
    nanoseconds_in_unit = 1
    if -_SECONDS_BELOW < number < _SECONDS_BELOW:
        nanoseconds_in_unit = 10**9
    elif -_MILLISECONDS_BELOW < number < _MILLISECONDS_BELOW:
        nanoseconds_in_unit = 10**6
    elif -_MICROSECONDS_BELOW < number < _MICROSECONDS_BELOW:
        nanoseconds_in_unit = 10**3
    if isinstance(number, int):
        time = number * nanoseconds_in_unit // 10**6
    else:
        time = math.floor(LOSSLESS.multiply(number, nanoseconds_in_unit)) // 10**6
    return time if abs(time) <= TIME_MAX_MS else None


def kafka_times(timestamps: list[int]) -> list[int]:
    """Return Kafka's timestamps, which may be any 64-bit number, held within the range of times."""
    if max(timestamps) <= TIME_MAX_MS and min(timestamps) >= -TIME_MAX_MS:
        return list(timestamps)
    return [max(-TIME_MAX_MS, min(timestamp, TIME_MAX_MS)) for timestamp in timestamps]


def payload_times(
    values: list[Any], timestamps: list[int], payloads: list[bytes | None], oddities: Counter[str]
) -> list[int]:
    """Read each record's time from its value of --time, or else take its Kafka timestamp."""
    kinds = set(map(type, values))
    if kinds == {int}:
        least, most = min(values), max(values)
        if least >= _SECONDS_BELOW and most < _MILLISECONDS_BELOW:
            return values
        if least >= 0 and most < _SECONDS_BELOW:
            return [seconds * 1000 for seconds in values]
    elif kinds == {str}:
        with suppress(ValueError, TypeError):  # Some text is not ISO 8601, or has no offset.
            return [(moment - _EPOCH) // _MILLISECOND for moment in map(datetime.fromisoformat, values)]
    times = list(map(parse_time, values))
    oddities.update("time_fallback" for time, payload in zip(times, payloads) if time is None and payload is not None)
    return [fallback if time is None else time for time, fallback in zip(times, kafka_times(timestamps))]
