"""Times as spreadsheets spell them, where a spelling can mean only one thing."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

from firstseen.identity import parse_time

_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y")
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")


class DateReader:
    """Turns a cell into text that `parse_time` reads. 01/02/2026 needs a stated `strptime` format."""

    def __init__(self, stated: str | None) -> None:
        self._stated = stated
        self._formats = [stated] if stated else list(map("".join, product(_DATES, _CLOCKS)))

    def normal(self, cell: str) -> str | None:
        """Return None for a time that cannot be read. A cell with no digit, such as `n/a`, is no time at all."""
        if (not self._stated and parse_time(cell) is not None) or not any(map(str.isdigit, cell)):
            return cell
        text = cell.strip() if self._stated else " ".join(cell.replace(",", " ").split())
        for at, spelling in enumerate(self._formats):
            with suppress(ValueError, re.error):
                moment = datetime.strptime(text, spelling)
                self._formats.insert(0, self._formats.pop(at))  # The next cell is spelled the same way.
                return moment.isoformat()
        return None
