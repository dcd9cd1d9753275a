"""Rows of CSV and TSV files."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, repeat

from firstseen.errors import FirstseenError, SettingsError
from firstseen.files.batch import Rows
from firstseen.files.dialect import Dialect
from firstseen.files.header import SAMPLE_LINES, Table, find_table, plain_names
from firstseen.files.options import ReadOptions
from firstseen.files.source import ROW_BYTES_MAX, Advance, Source, without_ending

_ROWS_IN_BATCH = 5000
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
        self._end = 0  # how many of the held lines are in rows already
        self._line = 1  # where the next row starts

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

    def rows(self) -> Iterator[Rows]:
        """Yield every row below the header, an empty one too. The csv module finds where each ends."""
        if not (table := self.table):
            return
        above = len((table.title + table.header).splitlines())
        rest, held = b"".join(self._held[above:]), self._held
        held.clear()
        reader = table.dialect.reader(chain.from_iterable(map(self._hold, chain([rest], self._blocks))))
        rows, before = Rows(), 0
        self._line = above + 1
        try:
            for cells in reader:
                start, end = self._end, reader.line_num - before
                rows.raw.append(held[start] if end - start == 1 else b"".join(held[start:end]))
                rows.lines.append(self._line)
                rows.cells.append(cells)
                self._line += end - start
                self._end = end
                if end == len(held) or len(rows.raw) == _ROWS_IN_BATCH:
                    del held[:end]
                    before, self._end = before + end, 0
                    yield self._checked(rows, table)
                    rows = Rows()
        except csv.Error:
            raise self._bad_quote() from None

    def _hold(self, block: bytes) -> Iterator[str]:
        if sum(map(len, self._held[self._end :])) > ROW_BYTES_MAX:
            raise self._bad_quote()
        lines = block.splitlines(keepends=True)
        self._held += lines
        return map(bytes.decode, lines, repeat("utf-8"), repeat("surrogateescape"))

    def _bad_quote(self) -> FirstseenError:
        return FirstseenError(
            f"{self._name}, line {self._line}: a cell opens a quote and does not close it at its end. If quotes are "
            'plain text here, add --quoting none; if one inside a cell is written \\", add --quoting backslash.'
        )

    def _checked(self, rows: Rows, table: Table) -> Rows:
        """Settle what the csv module cannot: MySQL's escapes, and quotes that may be plain text."""
        dialect, width, stated = table.dialect, len(table.columns), self._options.get("quoting")
        separator = dialect.separator
        if stated == "backslash":
            for index, row in enumerate(rows.raw):
                if b"\\" in row:
                    rows.cells[index] = list(map(dialect.value, dialect.spellings(text_of(row))))
        elif not stated and (b"\\" if separator in ",;" else b'"') in b"".join(rows.raw):
            for row, line, cells in zip(rows.raw, rows.lines, rows.cells):
                if b'"' in row and (doubt := _doubt(row, cells, separator, width)):
                    raise FirstseenError(
                        f"{self._name}, line {line} can be read in two ways. Add --quoting {doubt}, or --quoting "
                        "standard if quotes enclose cells as in CSV."
                    )
        return rows

    def records(self, *, refuse_repeats: bool = False) -> Iterator[Rows]:
        """Yield the rows that hold data, and count the others: empty ones, and the headers of files joined by `cat`."""
        if not (table := self.table):
            return
        dialect, columns = table.dialect, table.columns
        spellings = dialect.spellings(text_of(table.header))
        padded = len(spellings) > 1 and all(name.startswith(" ") for name in spellings[1:])
        quotes_all = dialect.quoting != "none" and all(name.strip().startswith('"') for name in spellings)
        inexact = _Inexact(dialect, padded, quotes_all)
        # Unless names have proved it a header, the first line may be data, which only its very copy repeats.
        same = plain_names if self._named else _trimmed
        header = same(columns) if table.header and (len(columns) > 1 or not self._named) else None
        first = columns[0]
        for rows in self.rows():
            kept = []
            for index, cells in enumerate(rows.cells):
                if header and cells and cells[0].endswith(first) and same(cells) == header:
                    if refuse_repeats:
                        raise FirstseenError(
                            f"{self._name}, line {rows.lines[index]} repeats the first line. Add --no-header if both "
                            "are data, or --header if they name the columns."
                        )
                elif cells and (cells[0].strip() or "".join(cells).strip()):
                    kept.append(index)
            if skipped := len(rows.raw) - len(kept):
                raw, lines, cells = rows.raw, rows.lines, rows.cells
                rows = Rows([raw[at] for at in kept], [lines[at] for at in kept], [cells[at] for at in kept])
                rows.skipped = skipped
            for index in inexact.among(rows):
                exact = dialect.exact(text_of(rows.raw[index]), rows.cells[index], padded=padded, quotes_all=quotes_all)
                if exact != rows.cells[index]:
                    rows.exact[index] = exact
            yield rows


class _Inexact:
    """Finds the few rows that `Dialect.exact` may have something to say about, since it is slow."""

    def __init__(self, dialect: Dialect, padded: bool, quotes_all: bool) -> None:
        self._separator, self._padded, self._quotes_all = dialect.separator, padded, quotes_all

    def among(self, rows: Rows) -> set[int]:
        found: set[int] = set()
        separator = self._separator.encode()
        joined = separator + separator.join(rows.raw)
        if self._quotes_all:
            pairs = enumerate(zip(rows.raw, rows.cells))
            found.update(at for at, (row, cells) in pairs if "" in cells and self._has_bare_empty(row, cells))
        elif b'""' in joined:
            found.update(at for at, row in enumerate(rows.raw) if b'""' in row and "" in rows.cells[at])
        if not self._padded and (gap := separator + b" ") in joined:
            # Each gap that the cells no longer have was at the start of one.
            text = gap.decode()
            found.update(
                at
                for at, row in enumerate(rows.raw)
                if row[0] == 32 or (gap in row and row.count(gap) != "\0".join(rows.cells[at]).count(text))
            )
        return found

    def _has_bare_empty(self, row: bytes, cells: list[str]) -> bool:
        return row.count(b'""') != cells.count("") or '"' in "".join(cells)


def reordered(rows: Rows, dialect: Dialect, places: list[int]) -> Rows:
    """Move the cells, each spelled as it was, so that the one at `places[0]` comes first."""
    width = len(places)
    for index, row in enumerate(rows.raw):
        text = without_ending(row)
        spellings = dialect.spellings(text.decode(errors="surrogateescape"))
        for cells in filter(None, (spellings, rows.cells[index], rows.exact.get(index))):
            cells.extend([""] * (width - len(cells)))
            cells[:width] = [cells[place] for place in places]
        rows.raw[index] = dialect.separator.join(spellings).encode(errors="surrogateescape") + row[len(text) :]
    return rows


def text_of(row: bytes) -> str:
    return without_ending(row).decode(errors="surrogateescape")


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


def _trimmed(cells: list[str]) -> list[str]:
    return [cell.removeprefix("\ufeff").strip() for cell in cells]
