"""Reading dates as spreadsheets spell them, but only where the column leaves no doubt about day and month."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from firstseen.times import EPOCH, parse_time

_DATE_AND_CLOCK = re.compile(
    r"(.*?)(?:[ ,T]++(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AP]M)?)(?: ?(?:Z|UTC|GMT))?)?", re.I
)
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")
_DIGIT = re.compile(r"\d")
_LONGEST = 64


class DateReader:
    """Turns the text of one column into what `parse_time` reads. `stated` is the value of --time-format."""

    def __init__(self, stated: str | None) -> None:
        self._stated = stated
        self.day_first: bool | None = None
        """The order of dates such as 01/02/2026, once one such as 13/02/2026 has shown it."""

    def normal(self, cell: str) -> str | None:
        """Return None for a time that is unreadable or ambiguous. Text with no digit, such as `n/a`, is no time."""
        if self._stated == "epoch" or not _DIGIT.search(cell):
            return cell
        if self._stated:
            return _as_stated(cell, self._stated)
        if parse_time(cell) is not None:
            return cell
        day_first, month_first, clock = _readings(cell)
        self._note(day_first, month_first)
        day = (
            day_first if self.day_first or day_first == month_first else None if self.day_first is None else month_first
        )
        return None if day is None or clock is None else datetime.combine(day, clock).isoformat()

    @property
    def problem(self) -> str:
        """Why a cell could not be read."""
        if self._stated:
            return f"does not fit {self._stated!r}."
        if self.day_first is None:
            return "is not a time that can be read in only one way."
        return f"is not a time with its {'day' if self.day_first else 'month'} first, as the others are."

    def is_open(self, cell: str) -> bool:
        """Whether the cell could be either of two dates, and no other cell has yet shown which comes first."""
        day_first, month_first, _ = _readings(cell)
        ambiguous = bool(day_first and month_first) and day_first != month_first
        return ambiguous and self.day_first is None and not self._stated

    def learn(self, cells: Iterable[str]) -> None:
        """Go through cells until one shows whether the day or the month comes first."""
        cells = iter(cells)
        while self.day_first is None and (cell := next(cells, None)) is not None:
            self._note(*_readings(cell)[:2])

    def _note(self, day_first: date | None, month_first: date | None) -> None:
        if self.day_first is None and bool(day_first) != bool(month_first):
            self.day_first = bool(day_first)


def _as_stated(cell: str, time_format: str) -> str | None:
    if (milliseconds := parse_time(cell, time_format)) is None:
        return None
    if "%z" in time_format or "%f" in time_format:  # Stored digests have the offset and the microseconds.
        return datetime.strptime(cell.strip(), time_format).isoformat()
    return (EPOCH + timedelta(milliseconds=milliseconds)).replace(tzinfo=None).isoformat()


def _readings(cell: str) -> tuple[date | None, date | None, time | None]:
    """The date if its day comes first, the date if its month does, and the time of day."""
    match = _DATE_AND_CLOCK.fullmatch(cell.strip()) if len(cell) <= _LONGEST else None
    return (*_dates(match[1]), _clock(match[2] or "00:00")) if match else (None, None, None)


# The library is slow, but a column has few dates and few times of day.
@lru_cache(maxsize=2**16)
def _dates(text: str) -> tuple[date | None, date | None]:
    from dateutil.parser import parse

    if ":" in text or not _YEAR.search(text):
        return None, None
    try:
        # The library fills in missing parts, so a date is complete if two different defaults give one result.
        day, again = (
            parse(text, default=datetime(2000, at, at), dayfirst=not text[:4].isdigit(), ignoretz=True) for at in (1, 3)
        )
    except (ValueError, ArithmeticError):
        return None, None
    if day != again or day.time() != time():
        return None, None
    numbers = re.fullmatch(r"(\d\d?)([-/. ]) ?(\d\d?)\2 ?\d{4}", text)
    if not numbers:
        return day.date(), day.date()
    if int(numbers[1]) != day.day:  # The library swaps the two where the month would be over 12.
        return None, day.date()
    if numbers[2] == ".":  # Those who write dots put the day first.
        return day.date(), day.date()
    return day.date(), date(day.year, day.day, day.month) if day.day <= 12 else None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> time | None:
    with suppress(ValueError):
        return time.fromisoformat(text if text[2] == ":" else "0" + text)
    for spelling in ("%I:%M:%S%p", "%I:%M%p"):
        with suppress(ValueError):
            return datetime.strptime("".join(text.split()), spelling).time()
    return None
