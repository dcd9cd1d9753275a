"""How good a record is as the copy to keep, for --keep. The greatest rank wins."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from firstseen.identity.keys import encode_part
from firstseen.identity.placeholders import Placeholders
from firstseen.identity.values import NOT_FINITE, read_number, text_or_bytes
from firstseen.model.records import Rank
from firstseen.times import MILLISECONDS_BELOW, NUMERIC_TEXT, parse_nanoseconds


def ranks_by_time(times: list[int], time_values: Sequence[Any], time_format: str | None) -> list[Rank]:
    """Nanoseconds. A record's time is in whole milliseconds, which two versions of a row may share."""
    if not time_values:
        return [0] * len(times)
    return [at * 10**6 + rest for at, rest in zip(times, _below_a_millisecond(time_values, time_format))]


def _below_a_millisecond(values: Sequence[Any], time_format: str | None) -> list[int]:
    if set(map(type, values)) == {int} and max(values) < MILLISECONDS_BELOW:
        return [0] * len(values)
    with suppress(TypeError, ValueError):
        if not time_format and not any(map(str.isdigit, values)):
            return [moment.microsecond % 1000 * 1000 for moment in map(datetime.fromisoformat, values)]
    return [(parse_nanoseconds(value, time_format) or 0) % 10**6 for value in values]


def ranks_by_value(numbers: Sequence[Rank | None], greatest: bool) -> list[Rank]:
    """Given what `read_rank` made of each value. A record with no value ranks below all that have one."""
    return [-math.inf if number is None else number if greatest else _negated(number) for number in numbers]


def read_rank(value: Any, time_format: str | None = None, *, surely_time: bool = False) -> Rank | None:
    """Read a number, text that spells one, or a time as --time would, in nanoseconds. None if it is none of them."""
    if type(value) is bytes:
        value = text_or_bytes(value)
    if type(value) is str:
        if surely_time or not NUMERIC_TEXT.fullmatch(value := value.strip()):
            time = parse_nanoseconds(value, time_format)
            return parse_nanoseconds(value) if time is None and time_format and not value.isdigit() else time
        value = read_number(value)
    if getattr(value, "code", None) == NOT_FINITE and value.data != b"nan":
        return float(value.data)
    return value if type(value) in (int, float) or isinstance(value, Decimal) else None


def is_absent(value: Any, placeholders: Placeholders) -> bool:
    """Whether something that is no number or time says "no value", as null, `N/A` and NaN do."""
    part = encode_part(value, fold_case=True)
    return part in (None, b"nan") or bool(placeholders.find([part]))


def _negated(number: Rank) -> Rank:
    return number.copy_negate() if isinstance(number, Decimal) else -number  # The operator would round a Decimal.
