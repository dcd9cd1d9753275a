"""Rows of CSV and TSV files."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from firstseen.batch.files.batch import Rows
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.grid import Flags, Grid
from firstseen.batch.files.header import SAMPLE_LINES, Table, find_table, plain, plain_names
from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.source import ROW_BYTES_MAX, Advance, Source, without_ending
from firstseen.errors import FirstseenError, SettingsError

_CELLS_IN_BATCH = 2**21
_SHORT_ROW_BYTES = 2**16
_LINES_TO_TELL_A_TITLE = 5


class TableFile:
    """Reads as far as the header, which has all the `named` columns. An empty file has no `table`."""

    def __init__(self, source: Source, advance: Advance, form: str, named: Sequence[str], options: ReadOptions) -> None:
        delimiter = options.get("delimiter")
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\\\r\n'):
            raise SettingsError(f"--delimiter takes one character, or `tab`, and {delimiter!r} will not do.")
        csv.field_size_limit(max(csv.field_size_limit(), ROW_BYTES_MAX))
        self._name, self._named, self._options = source.name, named, options
        self._blocks = source.blocks(advance, lone_cr=True)
        self._held: list[bytes] = []
        self.table = self._find(form, may_wait=source.size is None)

    def _find(self, form: str, may_wait: bool) -> Table | None:
        lines, skipped = self._held, self._options.get("skip_lines") or 0
        for block in self._blocks:
            lines += block.splitlines(keepends=True)
            if len(lines) >= skipped + SAMPLE_LINES and any(line.strip(b',;|"\t\r\n ') for line in lines[skipped:]):
                break
            if may_wait:  # The next lines may be long in coming, so go by these if they are enough.
                try:
                    table = find_table(lines, self._name, form, self._named, self._options)
                except FirstseenError:
                    continue
                if table and (self._named or all(table.columns[1:] or [""]) or len(lines) > _LINES_TO_TELL_A_TITLE):
                    return table
        table = find_table(lines, self._name, form, self._named, self._options)
        if not table and any(line.strip(b',;|"\t\r\n ') for line in lines):
            raise FirstseenError(f"{self._name} starts with over {SAMPLE_LINES} empty lines. Give --skip-lines.")
        return table

    def grids(self) -> Iterator[Grid]:
        """Yield every row below the header, an empty one too."""
        if not (table := self.table):
            return
        above = len((table.title + table.header).splitlines())
        dialect, line, text, tried = _with_habits(table), above + 1, b"", 0
        start, self._held = b"".join(self._held[above:]), []
        for block in chain([start], self._blocks, [None]):
            text += block or b""
            if not text or (block and _SHORT_ROW_BYTES < len(text) < min(2 * tried, ROW_BYTES_MAX)):
                continue  # Scanning a long row anew for each block would be slow.
            grid = Grid(text, dialect, line)
            text, line = text[grid.size :], grid.next_line
            tried = len(text)
            self._refuse_doubtful_quotes(grid, len(table.columns))
            if grid.broken is not None:
                raise self._bad_quote(np.append(grid.lines, line)[grid.broken])
            if text and (block is None or len(text) > ROW_BYTES_MAX):
                raise self._bad_quote(line)
            step = _CELLS_IN_BATCH // len(table.columns) + 1  # Short rows under a wide header would take much memory.
            yield from (grid.take(slice(at, at + step)) for at in range(0, len(grid), step))

    def _bad_quote(self, line: int) -> FirstseenError:
        return FirstseenError(
            f"{self._name}, line {line}: a cell opens a quote and does not close it at its end. "
            'If quotes are plain text here, add --quoting none; if one inside a cell is written \\", add --quoting '
            "backslash."
        )

    def _refuse_doubtful_quotes(self, grid: Grid, width: int) -> None:
        """Look at the rows that have several lines or the wrong number of cells, unless the quoting was stated."""
        separator = grid.dialect.separator
        if self._options.get("quoting") or (b"\\" if separator in ",;" else b'"') not in grid.block:
            return
        odd = (grid.counts != width) | (np.diff(grid.lines, append=grid.next_line) > 1)
        suspects = np.flatnonzero(odd[: grid.broken])
        for index, row in zip(suspects.tolist(), grid.take(suspects).raw()):
            if b'"' in row and (doubt := _doubt(row, grid.row(index), separator, width)):
                raise FirstseenError(
                    f"{self._name}, line {grid.lines[index]} can be read in two ways. Add --quoting {doubt}, or "
                    "--quoting standard if quotes enclose cells as in CSV."
                )

    def records(self, *, refuse_repeats: bool = False) -> Iterator[Rows]:
        """Yield the rows that hold data, and count the others: empty ones, and the headers of files joined by `cat`.

        The rows below such a header are read by it, and come out with their cells in the order of the first.
        """
        if not (table := self.table):
            return
        non_data, places = _NonData(table, by_name=bool(self._named)), list(range(len(table.columns)))
        for grid in self.grids():
            is_data, start = np.ones(len(grid), np.bool_), 0
            for index, order in non_data.find(grid):
                is_data[index] = False
                if order and (refuse_repeats or not (order == places or self._named or self._options.get("header"))):
                    raise FirstseenError(
                        f"{self._name}, line {grid.lines[index]} repeats the first line"
                        f"{' in another order' * (order != places)}. Add --no-header if both are data, or --header if "
                        "they name the columns."
                    )
                if order and order != places:
                    yield reordered(_rows(grid.take(slice(start, index)), is_data[start:index]), places)
                    start, places = index, order
            yield reordered(_rows(grid.take(slice(start, None)), is_data[start:]), places)


class _NonData:
    """Finds empty rows and repeats of the header.

    Unless the settings name some of its columns, the first line may be data, so only its very cells repeat it.
    """

    def __init__(self, table: Table, *, by_name: bool) -> None:
        self._table, self._same = table, plain if by_name else str.strip
        has_header = table.header and (len(table.columns) > 1 or not by_name)
        names = table.columns if has_header else []
        self._names = sorted(map(self._same, names))
        self._first_cells = {"", *map(_roughly, names)}
        # Almost every row of data is ruled out by some cell's first byte.
        self._initials = np.ones(256, np.bool_)
        self._initials[ord("!") : 127] = False
        for name in ("_", '"', *names, *plain_names(names)):
            self._initials[list((name[:1].lower() + name[:1].upper()).encode(errors="surrogateescape"))] = True

    def find(self, grid: Grid) -> Iterator[tuple[int, list[int] | None]]:
        """Yield the index of each such row and, for a header, where the table's columns stand in it."""
        suspects = grid.starting_with(self._initials)
        for index, first in zip(suspects.tolist(), grid.take(suspects).column(0) if len(suspects) else ()):
            if _roughly(first) not in self._first_cells:
                continue
            cells = grid.row(index)
            if cells[0].startswith("\ufeff"):  # A byte-order mark hides the quotes of the first name.
                cells[0] = cells[0][1:].strip('"')
            if not "".join(cells).strip():
                yield index, None
            elif sorted(map(self._same, cells)) == self._names:
                yield index, self._table.places_in(replace(self._table, columns=cells))


def _roughly(name: str) -> str:
    return name.strip('\ufeff"').casefold().replace("_", " ").strip()


def _with_habits(table: Table) -> Dialect:
    """The table's dialect, with what its header shows to be only layout."""
    header = Grid(table.header, table.dialect)
    names = header.spellings(0) if len(header) else [b""]
    return replace(
        table.dialect,
        padded=len(names) > 1 and all(name.startswith(b" ") for name in names[1:]),
        quotes_all=table.dialect.quoting != "none" and all(name.strip().startswith(b'"') for name in names),
    )


def _rows(grid: Grid, is_data: Flags) -> Rows:
    grid = grid.take(is_data)
    longest = int((grid.row_ends - grid.row_starts).max(initial=0))
    return Rows(grid.raw(), grid.lines.tolist(), grid, skipped=len(is_data) - len(grid), longest=longest)


def reordered(rows: Rows, places: list[int]) -> Rows:
    """Move the cells, each spelled as it was, so that the one at `places[0]` comes first."""
    grid, width = rows.cells, len(places)
    if places == sorted(places) or not rows.raw:
        return rows
    assert isinstance(grid, Grid)
    separator, raw = grid.dialect.separator.encode(errors="surrogateescape"), []
    for index, row in enumerate(rows.raw):
        cells = grid.spellings(index)
        cells += [b""] * (width - len(cells))
        cells[:width] = map(cells.__getitem__, places)
        raw.append(separator.join(cells) + row[len(without_ending(row)) :])
    return replace(rows, raw=raw, cells=Grid(b"".join(raw), grid.dialect))


def _doubt(row: bytes, cells: list[str], separator: str, width: int) -> str | None:
    """The other quoting that a row may have. CSV has a standard, but where tabs or bars separate, many never quote."""
    if b'\\"' in row and len(cells) != width:
        return 'backslash if \\" is a quote inside a cell'
    if separator not in ",;":
        for cell in cells:
            broken = "\n" in cell or "\r" in cell
            if (separator in cell and (broken or len(cells) != width)) or (broken and width == 1):
                return "none if its quotes are plain text"
    return None
