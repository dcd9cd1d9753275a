"""How a table spells its cells."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from firstseen.batch.files.options import Quoting

_ESCAPE = re.compile(r'\\(.)|""', re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "0": "\0"}


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: Quoting = "standard"

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        """A `csv.reader`, which finds where each row ends."""
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quoting == "backslash" else None,
            skipinitialspace=self.separator != " ",
            strict=strict,
        )

    def spellings(self, row: str) -> list[str]:
        """Cut a row that `reader` accepts, less its line ending, into cells with their quotes and spaces."""
        if self.quoting == "none" or ('"' not in row and "\\" not in row):
            return row.split(self.separator)
        return self._cell.findall(row + self.separator)

    def value(self, spelling: str) -> str:
        """What a cell says. MySQL's NULL, `\\N`, says nothing."""
        text = spelling.lstrip(" ")
        if self.quoting == "none":
            return text
        quoted = text.startswith('"')
        text = text[1:-1] if quoted else text
        if self.quoting == "standard":
            return text.replace('""', '"') if quoted else text
        return "" if spelling == "\\N" else _ESCAPE.sub(lambda match: self._unescaped(match, quoted), text)

    def spell(self, text: str) -> str:
        """Write a cell. With no quoting, a separator inside it becomes a space."""
        if self.quoting == "none":
            return re.sub(f"[{re.escape(self.separator)}\r\n]", " ", text)
        if self.quoting == "backslash":
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return '"' + text.replace('"', '""') + '"'

    def exact(self, row: str, cells: list[str], *, padded: bool, quotes_all: bool) -> list[str | None]:
        """The cells as they are compared: with their leading spaces, and with two kinds of empty cell.

        A header shows what is only layout. Where it is `padded` with spaces they do not count, and where it
        `quotes_all` its names, the ordinary empty cell is a quoted one. That one stays "", and the other is None.
        """
        exact: list[str | None] = []
        for spelling, cell in zip(self.spellings(row), cells):
            text = spelling.lstrip(" ")
            if text is not spelling and not padded and (self.quoting == "none" or not text.startswith('"')):
                exact.append(spelling[: len(spelling) - len(text)] + cell)
            else:
                exact.append(cell if cell or (text == '""') == quotes_all else None)
        return exact

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        separator, spaces = re.escape(self.separator), "" if self.separator == " " else " *"
        if self.quoting == "backslash":
            return re.compile(rf'({spaces}"(?:[^"\\]|\\.|"")*+"|(?:[^{separator}\\]|\\.)*+){separator}', re.DOTALL)
        return re.compile(rf'({spaces}"(?:[^"]++|"")*+"|[^{separator}]*+){separator}')

    def _unescaped(self, match: re.Match[str], quoted: bool) -> str:
        letter = match[1]
        if letter is None:
            return '"' if quoted else '""'
        # Any other backslash stays, or `C:\\dir` would equal `C:dir`.
        return letter if letter in '"\\\r\n' + self.separator else _ESCAPED.get(letter, match[0])
