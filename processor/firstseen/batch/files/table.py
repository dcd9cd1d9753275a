"""Rows of CSV and TSV files."""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise, repeat
from operator import itemgetter

from firstseen.batch.files.batch import Rows
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.header import SAMPLE_LINES, Table, find_table, plain_names
from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.source import ROW_BYTES_MAX, Advance, Source, without_ending
from firstseen.errors import FirstseenError, SettingsError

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
        self._line = 1  # the number of the first line that is held
        self._ends = [0]  # where rows end among the held lines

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
        self._line, before, ends = above + 1, 0, self._ends
        found: list[list[str]] = []
        try:
            for cells in reader:
                found.append(cells)
                ends.append(end := reader.line_num - before)
                if end == len(held) or len(found) == _ROWS_IN_BATCH:
                    yield self._checked(self._release(found), table)
                    found, before = [], before + end
        except csv.Error:
            raise self._bad_quote() from None

    def _release(self, cells: list[list[str]]) -> Rows:
        """Give parsed rows the held lines that they came from."""
        held, ends, line = self._held, self._ends, self._line
        raw = held[: ends[-1]] if ends[-1] == len(cells) else [b"".join(held[a:b]) for a, b in pairwise(ends)]
        rows = Rows(raw, list(map(line.__add__, ends[:-1])), cells)
        self._line += ends[-1]
        del held[: ends[-1]], ends[1:]
        return rows

    def _hold(self, block: bytes) -> Iterator[str]:
        if sum(map(len, self._held[self._ends[-1] :])) > ROW_BYTES_MAX:
            raise self._bad_quote()
        lines = block.splitlines(keepends=True)
        self._held += lines
        return map(bytes.decode, lines, repeat("utf-8"), repeat("surrogateescape"))

    def _bad_quote(self) -> FirstseenError:
        return FirstseenError(
            f"{self._name}, line {self._line + self._ends[-1]}: a cell opens a quote and does not close it at its end. "
            'If quotes are plain text here, add --quoting none; if one inside a cell is written \\", add --quoting '
            "backslash."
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
        exactness = _Exactness(table)
        # Unless names have proved it a header, the first line may be data, which only its very copy repeats.
        same, first = plain_names if self._named else _trimmed, table.columns[0]
        header = same(table.columns) if table.header and (len(table.columns) > 1 or not self._named) else None
        for rows in self.rows():
            firsts = list(map(itemgetter(0), rows.cells)) if all(rows.cells) else [""]
            if not all(map(str.strip, firsts)) or (header and first + "\0" in "\0".join([*firsts, ""])):
                kept = []
                for index, cells in enumerate(rows.cells):
                    if header and cells and cells[0].endswith(first) and same(cells) == header:
                        if refuse_repeats:
                            raise FirstseenError(
                                f"{self._name}, line {rows.lines[index]} repeats the first line. Add --no-header if "
                                "both are data, or --header if they name the columns."
                            )
                    elif "".join(cells).strip():
                        kept.append(index)
                rows = _only(rows, kept)
            exactness.add_to(rows)
            yield rows


class _Exactness:
    """Fills in `Rows.exact`. `Dialect.exact` is slow, so counting comes first, and rules most rows out."""

    def __init__(self, table: Table) -> None:
        self._dialect = dialect = table.dialect
        names = dialect.spellings(text_of(table.header))
        self._padded = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
        self._quotes_all = dialect.quoting != "none" and all(name.strip().startswith('"') for name in names)

    def add_to(self, rows: Rows) -> None:
        separator = self._dialect.separator
        gap, joined = (separator + " ").encode(), separator.encode().join([b"", *rows.raw])
        gaps, pairs = 0 if self._padded else joined.count(gap), joined.count(b'""')
        if not (gaps or pairs or self._quotes_all):
            return
        cells = list(chain.from_iterable(rows.cells))
        text, empties = "\0".join(cells), cells.count("")
        doubtful: set[int] = set()
        if gaps and gaps != text.count(separator + " "):  # Each that the cells no longer have was at the start of one.
            doubtful.update(at for at, row in enumerate(rows.raw) if gap in row or row.startswith(b" "))
        if empties and (pairs or self._quotes_all):
            if pairs != empties or '"' in text:
                doubtful.update(
                    at for at, row in enumerate(rows.cells) if "" in row and (self._quotes_all or b'""' in rows.raw[at])
                )
            elif not self._quotes_all:  # Every empty cell is quoted.
                rows.exact = {at: [cell or None for cell in row] for at, row in enumerate(rows.cells) if "" in row}
        for at in doubtful:
            rows.exact[at] = self._dialect.exact(
                text_of(rows.raw[at]), rows.cells[at], padded=self._padded, quotes_all=self._quotes_all
            )


def _only(rows: Rows, kept: list[int]) -> Rows:
    raw, lines, cells = rows.raw, rows.lines, rows.cells
    skipped = len(raw) - len(kept)
    return Rows([raw[at] for at in kept], [lines[at] for at in kept], [cells[at] for at in kept], skipped=skipped)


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
