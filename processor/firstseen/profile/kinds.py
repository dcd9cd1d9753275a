"""What a field holds, told from its values and never from its name."""

import re
from enum import Enum, auto
from typing import Any

import numpy as np

from firstseen.times import looks_like_time

_LABELS_MAX = 50
_WHOLE = re.compile(r"-?[0-9]{1,40}(\.0)?")  # pandas adds the zero in a column that has a gap
_FRACTION = re.compile(r"-?[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)?")
_SERIAL = re.compile(r"[0-9]+|(?<=[-_.])[a-z]$|(?<=-)[0-9a-z]*[0-9][0-9a-z]*")


class Kind(Enum):
    ID = auto()
    """Codes of which there are many, or whole numbers that count up or are long."""
    TIME = auto()
    HOST = auto()
    """One of a few names that differ only in a serial part, such as relay-1 and relay-2."""
    LABEL = auto()
    """One of a few words, such as an event's type."""
    NUMBER = auto()
    CONTENT = auto()
    """Fractions, prose and arrays. They can be unique, but only by luck."""


def kind_of(values: list[Any], records: int) -> Kind:
    """Given a field's distinct values, in the order they first came in this many records."""
    many = len(values) > min(_LABELS_MAX, records / 4)
    some = values[:: len(values) // 200 + 1]
    if not some or any(isinstance(value, list | dict) for value in some):
        return Kind.CONTENT
    texts = [value.decode(errors="replace") if type(value) is bytes else str(value) for value in some]
    if np.mean(list(map(looks_like_time, texts))) > 0.9:
        return Kind.TIME
    if all(map(_WHOLE.fullmatch, texts)):
        numbers = np.array(texts, float)
        counts_up = many and np.mean(np.diff(numbers, prepend=-np.inf) > 0) > 0.8
        dense = many and np.ptp(numbers) < 2 * len(values)
        return Kind.ID if counts_up or dense or np.median(numbers) > 1e7 else Kind.NUMBER
    if all(_WHOLE.fullmatch(text) or _FRACTION.fullmatch(text) for text in texts):
        return Kind.CONTENT
    if many:
        return Kind.CONTENT if np.mean([" " in text for text in texts]) > 0.5 else Kind.ID
    return Kind.HOST if len({_SERIAL.sub("", text) for text in texts}) == 1 else Kind.LABEL
