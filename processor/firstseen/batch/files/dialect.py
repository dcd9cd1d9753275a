"""How a table spells its cells."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from firstseen.batch.files.options import Quoting


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: Quoting = "standard"
    padded: bool = False
    """Whether the header has a space after each separator. Spaces in front of a cell are then only layout."""
    quotes_all: bool = False
    """Whether the header quotes every name. The ordinary empty cell is then a quoted one."""

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        """A `csv.reader`. It forgives stray quotes, which suits the search for the header among the first lines."""
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=csv.QUOTE_NONE if self.quoting == "none" else csv.QUOTE_MINIMAL,
            escapechar="\\" if self.quoting == "backslash" else None,
            skipinitialspace=self.separator != " ",
            strict=strict,
        )

    def spell(self, text: str) -> str:
        """Write a cell. With no quoting, a separator inside it becomes a space."""
        if self.quoting == "none":
            return re.sub(f"[{re.escape(self.separator)}\r\n]", " ", text)
        if self.quoting == "backslash":
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        return '"' + text.replace('"', '""') + '"'
