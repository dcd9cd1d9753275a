"""Key parts such as `N/A`, which stand for "no value" and so never prove two records the same."""

import re
from collections.abc import Iterable
from itertools import product
from typing import Any

from firstseen.identity.keys import LITERAL, SEPARATOR, Column, encode_part, values_of_text
from firstseen.settings.values import NIL_UUID

EMPTY_CELL = LITERAL
"""The key part of an empty cell beside filled ones."""

_LETTERS_MAX = 10  # A placeholder with more letters has too many spellings to list.

_TIME_WORD = re.compile(r"\b(t|ts|at|time|timestamp|date|datetime|epoch|clock|ms|millis)\b")
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])")
_UNSET_CLOCK = re.compile(rb"(1970-01-01|1969-12-31)[Tt ][0-9]{2}:")  # west of Greenwich, 1970 began a day earlier
_ZEROS = (LITERAL + b"0", b"0")


class Placeholders:
    """Finds the placeholders among encoded key parts, in any letter case."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = sorted({text.casefold() for text in texts})
        self._folded = {part for text in self.texts for value in values_of_text(text) if (part := encode_part(value))}
        if NIL_UUID in self.texts:
            self._folded.add(bytes(16))  # as a Kafka key, or Avro's `fixed`, holds it
        # Listing every mix of upper and lower case lets one set operation check a whole batch.
        self._spellings: set[bytes] | None = None
        if all(text.isascii() and sum(map(str.isalpha, text)) <= _LETTERS_MAX for text in self.texts):
            cases = (product(*({letter, letter.upper()} for letter in text)) for text in self.texts)
            self._spellings = self._folded | {"".join(letters).encode() for each in cases for letters in each}

    def find(self, column: Column) -> list[int]:
        """Return the indexes of the placeholders."""
        if self._spellings is not None and self._spellings.isdisjoint(column):
            return []
        return [index for index, part in enumerate(column) if part and self._is_one(part)]

    def find_in_joined(self, keys: Column) -> list[int]:
        """Return the indexes of the keys, of any number of parts, that hold a placeholder."""
        return [index for index, key in enumerate(keys) if key and any(map(self._is_one, key.split(SEPARATOR)))]

    def find_within(self, gathered: list[Any], fold_case: bool) -> list[int]:
        """Return the indexes of the lists and objects, as JMESPath gathers them, that hold a placeholder."""
        members = (each.values() if type(each) is dict else each if type(each) is list else () for each in gathered)
        return [
            index for index, items in enumerate(members) if self.find([encode_part(item, fold_case) for item in items])
        ]

    def _is_one(self, part: bytes) -> bool:
        if self._spellings is not None:
            return part in self._spellings
        return part.decode(errors="surrogateescape").casefold().encode(errors="surrogateescape") in self._folded


def is_named_like_a_time(name: str) -> bool:
    return bool(_TIME_WORD.search(_WORD_BREAK.sub(" ", name).lower()))


def find_unset_clocks(column: Column, *, is_time: bool) -> list[int]:
    """Return the indexes of the times on the first day of 1970. Zero counts only in a part known to be a time."""
    joined = b"".join(filter(None, column))
    if not (b"1970-01-01" in joined or b"1969-12-31" in joined or (is_time and any(map(column.__contains__, _ZEROS)))):
        return []
    return [at for at, part in enumerate(column) if part and (_UNSET_CLOCK.match(part) or (is_time and part in _ZEROS))]


def fill_empty_cells(columns: list[Column], cells: list[list[Any]]) -> list[int]:
    """Give a key part to each empty cell that stands beside a filled one. Return the indexes of those rows."""
    if len(columns) < 2 or all(map(all, columns)):
        return []
    rows = [index for index, parts in enumerate(zip(*columns)) if any(parts) and not all(parts)]
    for column, values in zip(columns, cells):
        for index in rows:
            if column[index] is None and (values[index] is None or type(values[index]) is str):
                column[index] = EMPTY_CELL
    return rows
