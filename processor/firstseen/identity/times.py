"""The times of a batch, in milliseconds since 1970."""

from collections import Counter
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import repeat
from operator import itemgetter
from typing import Any

from firstseen.times import EPOCH, SECONDS_BELOW, may_be_days, parse_time
from firstseen.times import TIME_MAX_MS as TIME_MAX_MS

_MILLISECOND = timedelta(milliseconds=1)
_AFTER_THE_YEAR = itemgetter(slice(4, 5))
# No number in these ranges spells a date, as 20260101 or 202601011200 does, or a spreadsheet's day.
_SURELY_SECONDS = range(10**8, SECONDS_BELOW)
_SURELY_MILLISECONDS = range(3 * 10**11, 10**13)


def kafka_times(timestamps: list[int]) -> list[int]:
    """Return Kafka's timestamps, which may be any 64-bit number, held within the range of times."""
    if max(timestamps) <= TIME_MAX_MS and min(timestamps) >= -TIME_MAX_MS:
        return list(timestamps)
    return [max(-TIME_MAX_MS, min(timestamp, TIME_MAX_MS)) for timestamp in timestamps]


def payload_times(
    values: list[Any],
    timestamps: list[int],
    payloads: list[bytes | None],
    oddities: Counter[str],
    time_format: str | None = None,
) -> list[int]:
    """Read each record's time from its value of --time, or else take its Kafka timestamp."""
    if time_format in (None, "epoch") and (plain := plain_times(values)):
        return plain
    times = list(map(parse_time, values, repeat(time_format)))
    oddities.update("time_fallback" for time, payload in zip(times, payloads) if time is None and payload is not None)
    if not time_format:
        oddities.update("ambiguous_time" for value in values if may_be_days(value))
    return [fallback if time is None else time for time, fallback in zip(times, kafka_times(timestamps))]


def plain_times(values: list[Any]) -> list[int] | None:
    """Read a batch whose times all have one of the common spellings."""
    kinds = set(map(type, values))
    if kinds == {str} and all(map(str.isdigit, values)):
        with suppress(ValueError):
            return plain_times(list(map(int, values))) if all(map(str.isascii, values)) else None
    if kinds == {int}:
        least, most = min(values), max(values)
        if least in _SURELY_MILLISECONDS and most in _SURELY_MILLISECONDS:
            return list(values)
        if least in _SURELY_SECONDS and most in _SURELY_SECONDS:
            return [seconds * 1000 for seconds in values]
    elif kinds == {str} and set(map(_AFTER_THE_YEAR, values)) == {"-"}:
        with suppress(ValueError, TypeError):  # Some text is not ISO 8601, or only some has an offset.
            moments = list(map(datetime.fromisoformat, values))
            epoch = EPOCH if moments[0].tzinfo else EPOCH.replace(tzinfo=None)
            return [(moment - epoch) // _MILLISECOND for moment in moments]
    return None
