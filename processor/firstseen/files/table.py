"""Rows of CSV and TSV files, with the separator and the header found as spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

from firstseen.errors import FirstseenError
from firstseen.files.batch import Rows
from firstseen.files.source import ROW_BYTES_MAX
from firstseen.settings.values import closest

LINES_ABOVE_HEADER_MAX = 50
_SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
_ROWS_IN_BATCH = 5000


@dataclass(frozen=True, slots=True)
class Table:
    """A table's layout."""

    separator: str
    columns: list[str]
    title: bytes
    """The lines above the header, as they came."""
    header: bytes

    def matches(self, other: "Table") -> bool:
        return self.separator == other.separator and _names(self.columns) == _names(other.columns)

    def labels(self, named: Sequence[str]) -> list[str]:
        """A distinct name for each column: the user's spelling where they named it."""
        labels = [name if self.columns.count(name) == 1 else f"{name}\0{at}" for at, name in enumerate(self.columns)]
        spellings: dict[int, str] = {}
        for name in named:
            places = [at for at, column in enumerate(self.columns) if column == name]
            places = places or [at for at, column in enumerate(self.columns) if _plain(column) == _plain(name)]
            if len(places) > 1:
                raise FirstseenError(f"The header has {len(places)} columns called {name!r}. Rename all but one.")
            if spellings.setdefault(places[0], name) != name:
                raise FirstseenError(f"{name!r} and {spellings[places[0]]!r} are one column. Spell it one way.")
            labels[places[0]] = name
        return labels


def read_table(
    blocks: Iterator[bytes], name: str, form: str, named: Sequence[str]
) -> tuple[Table | None, Iterator[Rows]]:
    """Read as far as the header, which has all the `named` columns. An empty file has no table."""
    csv.field_size_limit(max(csv.field_size_limit(), ROW_BYTES_MAX))
    lines: list[bytes] = []
    found = None
    for block in blocks:
        lines += block.splitlines(keepends=True)
        found = _find_header(lines, form, named)
        # In a stream, a first line of one cell may be a title: only the next few can tell.
        sure = found and (named or _filled(found[3]) > 1 or len(lines) > 5)
        if sure or len(lines) > LINES_ABOVE_HEADER_MAX:
            break
    if found is None:
        if any(map(bytes.strip, lines)):
            raise FirstseenError(_no_header(lines, name, form, named))
        return None, iter(())
    separator, start, end, cells = found
    table = Table(separator, [cell.strip() for cell in cells], b"".join(lines[:start]), b"".join(lines[start:end]))
    return table, _RowReader(chain([b"".join(lines[end:])], blocks), name, table, end).batches()


class _RowReader:
    """Lets the csv module find where each row ends, and keeps the bytes that it took."""

    def __init__(self, blocks: Iterator[bytes], name: str, table: Table, lines_read: int) -> None:
        self._blocks, self._name, self._table = blocks, name, table
        self._line = lines_read + 1
        self._waiting: deque[bytes] = deque()
        self._taken: list[bytes] = []

    def batches(self) -> Iterator[Rows]:
        separator, columns = self._table.separator, self._table.columns
        reader = csv.reader(self._lines(), delimiter=separator, skipinitialspace=True, strict=True)
        first, header = columns[0], _names(columns) if len(columns) > 1 else None
        rows = Rows()
        while True:
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                cells = self._loosely()
            # A header comes again where exports were joined with `cat`.
            if "".join(cells).strip() and not (cells[0].endswith(first) and _names(cells) == header):
                rows.raw.append(b"".join(self._taken))
                rows.lines.append(self._line)
                rows.cells.append(cells)
            self._line += len(self._taken)
            self._taken.clear()
            if not self._waiting or len(rows.raw) == _ROWS_IN_BATCH:
                yield rows
                rows = Rows()

    def _lines(self) -> Iterator[str]:
        size = 0
        for block in self._blocks:
            self._waiting.extend(block.splitlines(keepends=True))
            while self._waiting:
                line = self._waiting.popleft()
                size = len(line) + (size if self._taken else 0)
                if size > ROW_BYTES_MAX:
                    raise self._open_quote()
                self._taken.append(line)
                yield line.decode(errors="surrogateescape")

    def _loosely(self) -> list[str]:
        """Read a line such as `"Weird" Al,1`, where a quote is not doubled but no row's end is in doubt."""
        if len(self._taken) > 1 or self._taken[0].count(b'"') % 2:
            raise self._open_quote()
        return next(_parse(self._taken, self._table.separator))[2]

    def _open_quote(self) -> FirstseenError:
        return FirstseenError(
            f"{self._name}, line {self._line}: a cell opens a quote and does not close it at its end. "
            'Close it, and write a quote inside a cell as "".'
        )


def _parse(lines: list[bytes], separator: str) -> Iterator[tuple[int, int, list[str]]]:
    """Yield the first line, the line after the last, and the cells of each row that is not empty."""
    texts = (line.decode(errors="surrogateescape") for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    start = 0
    with suppress(csv.Error):
        for cells in reader:
            if "".join(cells).strip():
                yield start, reader.line_num, cells
            start = reader.line_num


def _find_header(lines: list[bytes], form: str, named: Sequence[str]) -> tuple[str, int, int, list[str]] | None:
    """Choose the separator that splits the most rows as it splits the header."""
    declared = re.fullmatch(rb'"?sep=([,;\t|])"?\s*', lines[0]) if lines else None  # Excel's hint
    wanted = set(map(_plain, named))
    best, best_score = None, (-1, 0)
    for separator in declared[1].decode() if declared else _SEPARATORS[form]:
        rows = list(islice(_parse(lines[: 2 * LINES_ABOVE_HEADER_MAX], separator), bool(declared), None))
        widths = Counter(len(cells) for _, _, cells in rows)
        if wanted:
            fitting = [row for row in rows if wanted <= set(_names(row[2]))]
        else:  # A title fills fewer cells than most rows do.
            filled = Counter(_filled(cells) for _, _, cells in rows)
            usual = max(filled, key=lambda width: (filled[width], width), default=0)
            fitting = [row for row in rows if _filled(row[2]) >= usual]
        if fitting and fitting[0][0] <= LINES_ABOVE_HEADER_MAX:
            width = len(fitting[0][2])
            score = (widths[width], width) if width > 1 else (0, 0)
            if score > best_score:
                best, best_score = (separator, *fitting[0]), score
    return best


def _filled(cells: list[str]) -> int:
    return max(at for at, cell in enumerate(cells, 1) if cell.strip())


def _no_header(lines: list[bytes], name: str, form: str, named: Sequence[str]) -> str:
    guess = _find_header(lines, form, ())
    if guess is None:
        return f"{name} has no header in its first {LINES_ABOVE_HEADER_MAX} lines. Add a line that names the columns."
    columns = {_plain(cell): cell.strip() for cell in guess[3]}
    absent = next((column for column in named if _plain(column) not in columns), named[0])
    if any("\udc80" <= letter <= "\udcff" for letter in "".join(columns)):
        return f"{name} has no column {absent!r}, and its header is not UTF-8. Save it as UTF-8."
    meant = closest(_plain(absent), columns)
    listed = ", ".join(repr(column[:40]) for column in islice(columns.values(), 30))
    hint = f"Did you mean {columns[meant]!r}?" if meant else f"Line {guess[1] + 1} names {listed}."
    return f"{name} has no column {absent!r}. {hint}"


def _plain(name: str) -> str:
    """A column's name without what people vary unawares: letter case, spacing and invisible marks."""
    visible = "".join(letter for letter in name if unicodedata.category(letter) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().replace("_", " ").split())


def _names(cells: list[str]) -> list[str]:
    return list(map(_plain, cells))
