"""Times as spreadsheets spell them, where a spelling can mean only one thing."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import product

from firstseen.identity import parse_time

_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d %Y", "%B %d %Y")
_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p")
_WORTH_TRYING = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?\.\d\d?\.\d{4}|(\d\d?[ -])?[^\W\d]{3,9}[ -](\d\d? )?\d{4}")
_DAY_NUMBER = re.compile(r"\s*[2-7][0-9]{4}([.,][0-9]+)?\s*")  # as a spreadsheet's date, from 1954 to 2119
_DAY_ZERO = datetime(1899, 12, 30)


class DateReader:
    """Turns text into what `parse_time` reads. `stated` is a `strptime` format, `epoch`, or `days` for 46082.375."""

    def __init__(self, stated: str | None) -> None:
        self.stated = stated
        self._formats = [stated] if stated else list(map("".join, product(_DATES, _CLOCKS)))
        self._first = True

    def normal(self, cell: str) -> str | None:
        """Return None for a time that is unreadable or ambiguous. Text with no digit, such as `n/a`, is no time."""
        if self.stated == "epoch" or not any(map(str.isdigit, cell)):
            return cell
        if self.stated == "days":
            with suppress(ValueError, OverflowError):
                return (_DAY_ZERO + timedelta(seconds=round(float(cell.replace(",", ".")) * 86400))).isoformat()
            return None
        if self.stated:
            return self._by_format(cell.strip())
        first, self._first = self._first, False
        if first and _DAY_NUMBER.fullmatch(cell):  # Read as seconds, years of rows would fall in one window.
            return None
        if parse_time(cell) is not None:
            return cell
        text = " ".join(cell.replace(",", " ").split())
        return self._by_format(text) if _WORTH_TRYING.match(text) else None

    def _by_format(self, text: str) -> str | None:
        for at, spelling in enumerate(self._formats):
            with suppress(ValueError, re.error):
                moment = datetime.strptime(text, spelling)
                self._formats.insert(0, self._formats.pop(at))  # The next one is spelled the same way.
                return moment.isoformat()
        return None
