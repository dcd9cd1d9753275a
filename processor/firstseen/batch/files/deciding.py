"""The values that decide which rows survive: those of --time, and of --keep max: and min:.

People spell dates and numbers in ways that only the whole column can settle. This turns them into what `run` reads. A
row is never dropped on the strength of a value that could not be read.
"""

import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from firstseen.batch.files.dates import DateReader
from firstseen.errors import FirstseenError
from firstseen.identity.placeholders import Placeholders
from firstseen.identity.ranks import is_absent, read_rank
from firstseen.identity.times import plain_times
from firstseen.identity.values import read_number
from firstseen.model.records import Rank, Records
from firstseen.settings import Settings
from firstseen.times import NUMERIC_TEXT

_WITH_DECIMAL_MARK = {
    mark: re.compile(rf"[+-]?(?:[1-9][0-9]{{0,2}}(?:[{other}' \xa0\u202f][0-9]{{3}})+|[0-9]+)(?:[{mark}][0-9]+)?")
    for mark, other in (".,", ",.")
}
_PATTERN = "a pattern such as '%d/%m/%Y %H:%M', `days` for a spreadsheet's day numbers, or `epoch`"


class DecidingValues:
    """`cells_ahead` yields all of a table's cells in a column, so that a late row can show how values are spelled."""

    def __init__(self, settings: Settings, cells_ahead: Callable[[str], Iterable[str]], *, table: bool) -> None:
        self._settings, self._cells_ahead, self._table = settings, cells_ahead, table
        self._times = DateReader(settings.time_format)
        self._ranks_as_dates = DateReader(settings.time_format)
        self._placeholders = Placeholders(settings.placeholder if settings.keep_path else ())
        self._decimal_mark: str | None = None
        self._ranks_are_times: bool | None = None
        self.dots_may_group = False
        """Whether `1.200` may be 1200. Where the comma is the decimal mark, spreadsheets separate cells by `;`."""
        self.has_ranks = False
        """Whether any row so far has had a value for --keep."""

    def respell(self, flag: str, values: list[Any], records: Records) -> list[Any]:
        """For `Identity.respell`. A table's times were respelled in its cells, since those are compared too."""
        if flag == "--keep":
            return self._ranks(values, records)
        as_they_are = self._table or self._settings.time_format or self._settings.proto
        return values if as_they_are else self.times(values, records)

    def times(self, values: list[Any], records: Records) -> list[Any]:
        """A table is refused at a time that cannot be read. In JSON it stays as it is, and its record passes."""
        if str not in set(map(type, values)) or (self._settings.time_format in (None, "epoch") and plain_times(values)):
            return values
        field, spelled = str(self._settings.time), list(values)
        for index, value in enumerate(values):
            if type(value) is str:
                moment = self._date(self._times, field, value, values)
                if moment is None and self._table:
                    problem = f"{self._times.problem} State its spelling with --time-format: {_PATTERN}."
                    raise _refusal(records, index, value, field, problem)
                spelled[index] = value if moment is None else moment
        return spelled

    def _date(self, dates: DateReader, field: str, text: str, batch: list[Any]) -> str | None:
        moment = dates.normal(text)
        if moment is None and dates.is_open(text):
            dates.learn(value for value in batch if type(value) is str)
            dates.learn(self._cells_ahead(field))
            moment = dates.normal(text)
        return moment

    def _ranks(self, values: list[Any], records: Records) -> list[Rank | None]:
        field, keep = str(self._settings.keep_path), self._settings.keep
        ranks: list[Rank | None] = []
        for index, value in enumerate(values):
            rank, is_time = self._rank(field, value, values)
            ranks.append(rank)
            if rank is None and is_absent(value, self._placeholders):
                continue
            if rank is None:
                problem = (
                    f"is not a number or a time that can be read in only one way, so --keep {keep} cannot tell which "
                    f"row is best. Spell numbers like 1200.5, and say how times are spelled with --time-format: "
                    f"{_PATTERN}."
                )
                raise _refusal(records, index, value, field, problem)
            if self.has_ranks and is_time != self._ranks_are_times:
                kinds = "a time among numbers" if is_time else "a number among times"
                problem = f"is {kinds}, which --keep {keep} cannot compare. Spell them alike."
                raise _refusal(records, index, value, field, problem)
            self.has_ranks, self._ranks_are_times = True, is_time
        return ranks

    def _rank(self, field: str, value: Any, batch: list[Any]) -> tuple[Rank | None, bool]:
        """Return a value's rank, and whether it is a time."""
        if type(value) is not str:
            return read_rank(value), False
        text, format_is_for_it = value.strip(), self._settings.time_format and not self._settings.time
        if not format_is_for_it:
            may_be_grouped = self.dots_may_group and "." in text and len(_decimal_marks(text)) > 1
            if NUMERIC_TEXT.fullmatch(text) and not may_be_grouped:
                return read_number(text) if "." not in text or self._agrees(".") else None, False
            if marks := _decimal_marks(text):
                return self._number(field, text, marks, batch), False
            if (time := read_rank(text)) is not None:
                return time, True
        return read_rank(self._date(self._ranks_as_dates, field, text, batch)), True

    def _number(self, field: str, text: str, marks: list[str], batch: list[Any]) -> Rank | None:
        """Read a number that has a decimal comma, or its digits in groups. Only its column can settle `1,200`."""
        if len(marks) > 1 and not {".", ","}.isdisjoint(text):
            column = chain(batch, self._cells_ahead(field))
            shown = (_decimal_marks(each.strip()) for each in column if type(each) is str)
            marks = [self._decimal_mark] if self._decimal_mark else next((it for it in shown if len(it) == 1), [])
        if not marks or (len(marks) == 1 and not self._agrees(marks[0])):
            return None
        rank: Rank = read_number(re.sub(f"[^-0-9{marks[0]}]", "", text).replace(",", "."))
        return rank

    def _agrees(self, mark: str) -> bool:
        self._decimal_mark = self._decimal_mark or mark
        return self._decimal_mark == mark


def _decimal_marks(text: str) -> list[str]:
    """The decimal marks under which this text is a number."""
    return [mark for mark, number in _WITH_DECIMAL_MARK.items() if number.fullmatch(text)]


def _refusal(records: Records, index: int, value: object, field: str, problem: str) -> FirstseenError:
    place = f"{records.topics[index]}, line {records.offsets[index]}"
    return FirstseenError(f"{place}: {str(value)[:60]!r} in {field!r} {problem}")
