"""The form in which values are compared when a pipeline reads several formats. Stored digests depend on it.

Each format spells a few things in its own way, and a copy must match its original whichever way each was written.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from firstseen.identity.values import LOSSLESS, normalise
from firstseen.times import EPOCH

_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(\.\d{1,9})?(Z|[+-]\d\d:?\d\d)", re.ASCII)
_WIDENED_CHARACTERS_MIN = 15  # A 32-bit float has at most nine digits of its own.


def common_form(value: Any) -> Any:
    """Leave out null members, turn times into milliseconds since 1970, and give a 32-bit float its short spelling."""
    kind = type(value)
    if kind is dict:
        return {name: common_form(member) for name, member in value.items() if member is not None}
    if kind is list:
        return list(map(common_form, value))
    if kind is str and (time := _TIME.fullmatch(value)):
        with suppress(ValueError):
            seconds = (datetime.fromisoformat(time[1] + time[3]) - EPOCH) // timedelta(seconds=1)
            return normalise(LOSSLESS.scaleb(LOSSLESS.add(seconds, Decimal(time[2] or 0)), 3))
    if kind is float and len(repr(value)) >= _WIDENED_CHARACTERS_MIN and float(narrow := np.float32(value)) == value:
        return normalise(float(str(narrow)))
    return value
