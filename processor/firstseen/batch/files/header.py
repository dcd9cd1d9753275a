"""A table's columns, and where its header is."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.options import ReadOptions
from firstseen.errors import FirstseenError, SettingsError
from firstseen.settings.values import closest

LINES_ABOVE_HEADER_MAX = 50
SAMPLE_LINES = 2 * LINES_ABOVE_HEADER_MAX
_SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
_EXCEL_HINT = re.compile(rb'"?sep=([,;\t|])"?\s*')


@dataclass(frozen=True, slots=True)
class Table:
    """A table's layout."""

    dialect: Dialect
    columns: list[str]
    title: bytes = b""
    """The lines above the header, as they came."""
    header: bytes = b""

    @property
    def separator(self) -> str:
        return self.dialect.separator

    def places_in(self, other: "Table") -> list[int] | None:
        """Where each of these columns stands in another table, or None if it has other columns."""
        ours, theirs = plain_names(self.columns), plain_names(other.columns)
        if sorted(ours) != sorted(theirs):
            return None
        pairs = zip(sorted(range(len(ours)), key=ours.__getitem__), sorted(range(len(ours)), key=theirs.__getitem__))
        return [place for _, place in sorted(pairs)]

    def place_of(self, name: str) -> int:
        """Where the column of this name stands. The name must be among the columns."""
        places = [at for at, column in enumerate(self.columns) if column == name]
        places = places or [at for at, column in enumerate(self.columns) if plain(column) == plain(name)]
        if len(places) > 1:
            raise FirstseenError(f"The header has {len(places)} columns called {name!r}. Rename all but one.")
        return places[0]

    def labels(self, named: Sequence[str], spelled: Sequence[str]) -> list[str]:
        """Give each column a distinct label: as the settings spell its name, or else as `spelled` has it."""
        labels = [name if spelled.count(name) == 1 else f"{name}\0{at}" for at, name in enumerate(spelled)]
        spellings: dict[int, str] = {}
        for name in named:
            at = self.place_of(name)
            if spellings.setdefault(at, name) != name:
                raise FirstseenError(f"{name!r} and {spellings[at]!r} are one column. Spell it one way.")
            labels[at] = name
        return labels


class _Row(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return max(at for at, cell in enumerate(self.cells, 1) if cell.strip())


class _Reading(NamedTuple):
    """The first lines under one separator. `even` says that most rows have as many cells as the header."""

    dialect: Dialect
    header: _Row
    even: bool


def find_table(lines: list[bytes], name: str, form: str, named: Sequence[str], options: ReadOptions) -> Table | None:
    """Lay out the table that starts with these lines, and has the `named` columns. Blank lines make none."""
    skipped = options.get("skip_lines") or 0
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    separators = options.get("delimiter") or (hint[1].decode() if hint else _SEPARATORS[form])
    dialects = [Dialect(separator, options.get("quoting") or "standard") for separator in separators]
    samples = {dialect: list(_rows(lines, max(skipped, bool(hint)), dialect)) for dialect in dialects}
    if not any(samples.values()):
        if skipped and any(map(bytes.strip, lines)):
            raise FirstseenError(f"{name} has nothing after line {skipped}. Lower --skip-lines.")
        return None
    headless = options.get("header") is False
    wanted = () if headless else named
    fixed = headless or options.get("skip_lines") is not None
    readings = [
        _Reading(dialect, header, 2 * sum(len(row.cells) == len(header.cells) for row in rest) > len(rest) - 1)
        for dialect, rows in samples.items()
        if rows and (header := _header(rows[:1] if fixed else rows, wanted))
        for rest in [[row for row in rows if row.start > header.start]]
    ]
    if not readings:
        raise FirstseenError(_no_header(name, named, samples))
    dialect, header, _ = _only(readings, name, form)
    title = b"".join(lines[: header.start])
    if not headless:
        return Table(
            dialect, [cell.strip() for cell in header.cells], title, b"".join(lines[header.start : header.end])
        )
    columns = [str(number) for number in range(1, len(header.cells) + 1)]
    if absent := [column for column in named if column not in columns]:
        raise SettingsError(f"With --no-header, the columns of {name} are 1 to {len(columns)}, not {absent[0]!r}.")
    return Table(dialect, columns, title)


def _rows(lines: list[bytes], first: int, dialect: Dialect) -> Iterator[_Row]:
    """Yield the rows that are not empty."""
    texts = (line.decode(errors="surrogateescape") for line in lines[first : first + SAMPLE_LINES])
    reader, start = dialect.reader(texts, strict=False), first
    with suppress(csv.Error):
        for cells in reader:
            if "".join(cells).strip():
                yield _Row(start, first + reader.line_num, cells)
            start = first + reader.line_num


def _header(rows: list[_Row], named: Sequence[str]) -> _Row | None:
    """Find the header: the first row, or a later one if the rows above it fill fewer cells, as a title does."""
    near = [row for row in rows if row.start - rows[0].start <= LINES_ABOVE_HEADER_MAX]
    if named:
        wanted = set(plain_names(named))
        header = next((row for row in near if wanted <= set(plain_names(row.cells))), None)
        above = [row for row in near if header and row.start < header.start]
        return header if header and all(row.filled < header.filled for row in above) else None
    # With no column name to go by, a title shows by a blank line below it, a spreadsheet's padding, or its form.
    usual = max(Counter(row.filled for row in rows).items(), key=lambda item: item[::-1])[0]
    at = next((at for at, row in enumerate(near) if row.filled >= usual), 0)
    last = near[max(at - 1, 0)]
    if len(near) > 1 and _heads_groups(near[0], near[1]):
        return near[1]
    if last.end < near[at].start or all(_is_remark(row, usual) for row in near[:at]):
        return near[at]
    if 1 < last.filled == usual - 1 < len(last.cells):  # This is no padding: the last column has no name.
        return last
    return near[at if len(last.cells) >= usual else 0]


def _heads_groups(row: _Row, below: _Row) -> bool:
    """Whether a row is the upper one of a two-row header: merged cells, most of them empty, above a row of names."""
    names = [cell.strip() for cell in below.cells]
    is_sparse = 2 * sum(bool(cell.strip()) for cell in row.cells) <= len(names) == len(row.cells) > 3
    return is_sparse and len(set(names)) == len(names) and all(name[:1].isalpha() for name in names)


def _is_remark(row: _Row, usual_cells: int) -> bool:
    """Whether a row is a comment, or one piece of text above a table of three or more columns."""
    return row.cells[0].startswith(("#", "//", "--")) or (len(row.cells) == 1 and usual_cells > 2)


def _only(readings: list[_Reading], name: str, form: str) -> _Reading:
    """Choose the separator that splits the header. Of several, choose the one that gives the rows as many cells."""
    splitting = [reading for reading in readings if len(reading.header.cells) > 1]
    even = [reading for reading in splitting if reading.even]
    fitting = even or splitting or readings[:1]
    first = min(reading.header.start for reading in fitting)
    fitting = [reading for reading in fitting if reading.header.start == first]
    separators = [reading.dialect.separator for reading in fitting]
    if len(fitting) > 1 and not (form == "tsv" and separators[0] == "\t"):
        raise FirstseenError(f"{name} can be split at {' or at '.join(map(repr, separators))}. Give its --delimiter.")
    return fitting[0]


def _no_header(name: str, named: Sequence[str], samples: dict[Dialect, list[_Row]]) -> str:
    guess = max((_header(rows, ()) or rows[0] for rows in samples.values() if rows), key=lambda row: row.filled)
    problem = no_column(name, named, [cell.strip() for cell in guess.cells], f"Line {guess.start + 1} names")
    wanted = set(plain_names(named))
    for row in (row for rows in samples.values() for row in rows if wanted <= set(plain_names(row.cells))):
        return f"{problem} If line {row.start + 1} is the header, leave out those above with --skip-lines {row.start}."
    if all(map(str.isdigit, named)):
        return f"{problem} To name columns by number, add --no-header."
    return problem + " If they are not split at a comma, semicolon, tab or bar, give --delimiter." * (guess.filled == 1)


def no_column(name: str, named: Sequence[str], cells: list[str], lead: str) -> str:
    """Say which of the named columns is absent, and what is there."""
    columns = {plain(cell): cell for cell in cells}
    absent = next((column for column in named if plain(column) not in columns), named[0])
    if any("\udc80" <= letter <= "\udcff" for letter in "".join(columns)):
        return (
            f"{name} has no column {absent!r}, and its header is not UTF-8. Give its --encoding, such as windows-1252."
        )
    meant = closest(plain(absent), columns)
    listed = ", ".join(repr(column[:40]) for column in islice(columns.values(), 30))
    return f"{name} has no column {absent!r}. " + (
        f"Did you mean {columns[meant]!r}?" if meant else f"{lead} {listed}."
    )


def plain(name: str) -> str:
    """A column's name without what people vary unawares: letter case, spacing and invisible marks."""
    visible = name if name.isascii() else "".join(each for each in name if unicodedata.category(each) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().replace("_", " ").split())


def plain_names(cells: Sequence[str]) -> list[str]:
    return list(map(plain, cells))
