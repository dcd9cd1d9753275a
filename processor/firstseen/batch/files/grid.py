"""Where the rows and cells of a block of CSV or TSV lie, and what they say.

The `csv` module makes a string of every cell and does not tell where one came from. Most jobs need a row's bytes and
one or two of its cells, so this finds the boundaries with numpy, and makes strings only of the columns that are asked
for. It follows the rules of `csv.reader` with `strict` and `skipinitialspace`, and the tests hold it to them.
"""

import re
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from io import BytesIO
from itertools import groupby, repeat
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from firstseen.batch.files.batch import Numbers, combined, hashes_of, pieces
from firstseen.batch.files.dialect import Dialect

_QUOTE, _SPACE, _CR, _LF = b'" \r\n'
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_UNESCAPED = np.frombuffer(bytes.maketrans(b"nrt0", b"\n\r\t\0"), np.uint8)
_NOWHERE = np.empty(0, np.int64)

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]


class _Values(NamedTuple):
    """The cells without quotes and escapes, each followed by a NUL. A last, empty one stands for a missing cell."""

    data: bytes
    starts: Numbers
    ends: Numbers
    indents: Numbers | None
    """How many spaces each unquoted cell starts with, if any does."""
    odd_empties: Flags | None
    """Which cells are empty and are not spelled as this table's ordinary empty cell is, if any may be."""


class Grid:
    """The whole rows at the start of a block of lines. They take `size` bytes, and a row with an open quote follows.

    An empty line is a row with one empty cell. `broken` is the index of the first row in which text follows a closing
    quote, if there is one. `first_line` is the number of the block's first line.
    """

    is_text = True

    def __init__(self, block: bytes, dialect: Dialect, first_line: int = 1) -> None:
        self.block, self.dialect, self._first_line = block, dialect, first_line
        self._data = np.frombuffer(block if block.endswith((b"\n", b"\r")) else block + b"\n", np.uint8)
        self._escapes = _NOWHERE
        if dialect.quoting == "backslash":
            self._escapes = np.array([match.start() for match in _ESCAPE.finditer(block)], np.int64)
        ends, nexts, ends_line = self._boundaries()
        line_ends = ends[ends_line]
        self._quote_marks = faults = _NOWHERE
        if len(self._escapes):
            real = ~np.isin(ends, self._escapes + 1)
            ends, nexts, ends_line = ends[real], nexts[real], ends_line[real]
        if dialect.quoting != "none" and b'"' in block:
            real, self._quote_marks, faults = self._follow_quotes(ends, nexts)
            ends, nexts, ends_line = ends[real], nexts[real], ends_line[real]

        lasts = np.flatnonzero(ends_line)
        cells = int(lasts[-1]) + 1 if len(lasts) else 0
        self._starts, self._ends = _shifted(nexts[:cells]), ends[:cells]
        self._firsts = _shifted(lasts + 1)
        self.counts: Numbers = lasts + 1 - self._firsts
        """How many cells each row has."""
        self.row_starts: Numbers = self._starts[self._firsts]
        self.row_ends: Numbers = np.minimum(nexts[lasts], len(block))
        self.size = int(self.row_ends[-1]) if cells else 0
        self.lines: Numbers = first_line + np.searchsorted(line_ends, self.row_starts)
        self.next_line = first_line + int(np.searchsorted(line_ends, self.size))
        self.broken = int(np.searchsorted(self.row_ends, faults[0], "right")) if len(faults) else None

    def __len__(self) -> int:
        return len(self.counts)

    def take(self, rows: Numbers | Flags | slice) -> Self:
        """Return a grid of just these rows."""
        part = copy(self)
        for name in ("_firsts", "counts", "row_starts", "row_ends", "lines"):
            setattr(part, name, getattr(self, name)[rows])
        return part

    def raw(self) -> list[bytes]:
        """Each row as it came, with its line ending."""
        are_lines = len(self) == self.next_line - self._first_line
        if are_lines and (self._data[self.row_ends - 1] == _LF).all():
            return BytesIO(self.block).readlines()[: len(self)]
        return pieces(self.block, self.row_starts, self.row_ends)

    def starts_of(self, place: int) -> Numbers:
        """Where in the block each row's cell at this place starts. In a row that is too short, where its text ends."""
        return np.where(place < self.counts, self._starts[self._nearest(place)], self.ends_of(place))

    def ends_of(self, place: int) -> Numbers:
        """Where in the block each row's cell at this place ends. In a row that is too short, where its text ends."""
        return self._ends[self._nearest(place)]

    def spellings(self, index: int) -> list[bytes]:
        """One row's cells, with their quotes and spaces."""
        cells = self._cells_of(index)
        return pieces(self.block, self._starts[cells], self._ends[cells])

    def row(self, index: int) -> list[str]:
        """What one row's cells say, without the spaces in front of them."""
        return self._texts(self._cells_of(index), exact=False)

    def column(self, place: int) -> list[str]:
        """What each row's cell at this place says, without the spaces in front of it. A missing cell is empty."""
        return self._texts(self._cells_at([place])[:, 0], exact=False)

    def exact_columns(self, places: Sequence[int]) -> list[list[Any]]:
        """Columns as they are compared: with their leading spaces, and with None for the unusual kind of empty cell."""
        values, cells = self._values, self._cells_at(places).T
        width, is_whole = int(self.counts.max(initial=0)), len(values.starts) - 1 == self.counts.sum()
        is_regular = is_whole and self.counts.min(initial=width) == width > max(places)
        columns: list[list[Any]]
        if is_regular and 3 * len(places) > width and len(every := self._split()) == len(values.starts) + 1:
            columns = [every[place:-2:width] for place in places]  # Splitting all is quicker than cutting out many.
        else:
            columns = [self._texts(column, exact=True) for column in cells]
        if values.odd_empties is not None:
            for column, row in np.argwhere(values.odd_empties[cells]).tolist():
                columns[column][row] = None
        return columns

    def hashes(self, places: Sequence[int]) -> Numbers:
        """A number for each row, which two rows share if their `exact_columns` at these rising places are equal."""
        values, cells = self._values, self._cells_at(places)
        lengths = values.ends - values.starts
        parts = [(lengths if values.odd_empties is None else lengths - values.odd_empties)[cells]]
        for first, last in neighbours(places):
            ends = values.ends[self._nearest(last)]
            starts = np.where(first < self.counts, values.starts[self._nearest(first)], ends)
            parts.append(hashes_of(map(bytes.rstrip, pieces(values.data, starts, ends), repeat(b"\0")), len(self)))
        return combined(parts)

    def overfull(self, width: int) -> list[int]:
        """The indexes of the rows that have some text beyond this many cells."""
        longer = np.flatnonzero(self.counts > width)
        if not len(longer):
            return []
        firsts, counts, values = self._firsts[longer], self.counts[longer], self._values
        beyond = values.ends[firsts + counts - 1] - values.starts[firsts + width] - (counts - width - 1)
        return [index for index in longer[beyond > 0].tolist() if "".join(self.row(index)[width:]).strip()]

    def starting_with(self, initials: Flags) -> Numbers:
        """The indexes of the rows whose every cell starts with a flagged byte. An empty cell starts with NUL."""
        values = self._values
        others = np.cumsum(~initials[np.frombuffer(values.data, np.uint8)[values.starts]], dtype=np.int32)
        return np.flatnonzero(others[self._firsts + self.counts - 1] == _shifted(others)[self._firsts])

    def _split(self) -> list[str]:
        """Every cell and two empty strings, or more than that if some cell holds a NUL."""
        return (self._ascii or self._values.data.decode(errors="surrogateescape")).split("\0")

    def _cells_of(self, index: int) -> slice:
        return slice(first := int(self._firsts[index]), first + int(self.counts[index]))

    def _cells_at(self, places: Sequence[int]) -> Numbers:
        """The number of the cell at each place of each row, or -1 where the row is too short."""
        wanted = np.array(places, np.int64)
        cells: Numbers = self._firsts[:, None] + wanted
        if max(places, default=0) >= self.counts.min(initial=2**62):
            cells[wanted >= self.counts[:, None]] = -1
        return cells

    def _nearest(self, place: int) -> Numbers:
        cells: Numbers = self._firsts + np.minimum(place, self.counts - 1)
        return cells

    def _texts(self, cells: Numbers | slice, *, exact: bool) -> list[str]:
        values = self._values
        starts, ends = values.starts[cells], values.ends[cells]
        if values.indents is not None and not exact:
            starts = starts + values.indents[cells]
        if self._ascii is not None:
            return pieces(self._ascii, starts, ends)
        return list(map(bytes.decode, pieces(values.data, starts, ends), repeat("utf-8"), repeat("surrogateescape")))

    @cached_property
    def _ascii(self) -> str | None:
        return self._values.data.decode("ascii") if self._values.data.isascii() else None

    def _boundaries(self) -> tuple[Numbers, Numbers, Flags]:
        """For each separator and line ending, quoted or not: where it starts and ends, and whether it ends a line."""
        data, separator = self._data, self.dialect.separator.encode(errors="surrogateescape")
        found = data == separator[0]
        for offset, byte in enumerate(separator[1:], 1):
            found &= np.roll(data, -offset) == byte
        found |= data == _LF
        if has_cr := b"\r" in self.block:
            found |= data == _CR
        ends = np.flatnonzero(found)
        kinds = data[ends]
        ends_line = kinds != separator[0]
        nexts = ends + (1 if len(separator) == 1 else np.where(ends_line, 1, len(separator)))
        if has_cr:
            crs = np.flatnonzero((kinds[:-1] == _CR) & (kinds[1:] == _LF) & (nexts[:-1] == ends[1:]))
            nexts[crs] += 1
            return np.delete(ends, crs + 1), np.delete(nexts, crs + 1), np.delete(ends_line, crs + 1)
        return ends, nexts, ends_line

    def _follow_quotes(self, ends: Numbers, nexts: Numbers) -> tuple[Flags, Numbers, Numbers]:
        """Return which boundaries are outside quotes, the quotes that are not text, and misplaced closing quotes.

        Only a run of an odd number of quotes changes anything. Inside a quoted cell it closes that cell. Outside one
        it opens a cell if it stands at a cell's start, and is plain text otherwise. So a run at a possible start
        toggles the state, and after any other the state is "outside".
        """
        is_quote = self._data == _QUOTE
        is_quote[self._escapes + 1] = False
        edges = np.flatnonzero(is_quote != _shifted(is_quote))
        starts, stops = edges[::2], edges[1::2]
        lengths: Numbers = stops - starts
        at_start = self._flags(self._after_spaces(np.append(0, nexts[nexts < len(is_quote)])))[starts]
        odd = lengths & 1 == 1
        toggles = np.cumsum(odd & at_start)
        inside_after = ((toggles - np.maximum.accumulate(toggles * (odd & ~at_start))) & 1).astype(np.bool_)
        inside = _shifted(inside_after)
        opens = at_start & ~inside
        faults = starts[(inside | opens) & ~inside_after & ~self._flags(ends)[stops]]
        marks = _ranges(starts, inside * ((lengths + 1) >> 1) + opens * (1 + (lengths >> 1)))
        return ~np.append(inside_after, False)[np.searchsorted(starts, ends) - 1], marks, faults

    def _flags(self, positions: Numbers) -> Flags:
        flags = np.zeros(len(self._data), np.bool_)
        flags[positions] = True
        return flags

    def _after_spaces(self, positions: Numbers) -> Numbers:
        """Move each position past the spaces at it."""
        if self.dialect.separator == " " or b" " not in self.block:
            return positions
        spaced = np.flatnonzero(self._data[positions] == _SPACE)
        if not len(spaced):
            return positions
        is_space = self._data == _SPACE
        stops = np.flatnonzero(is_space[:-1] & ~is_space[1:]) + 1
        moved = positions.copy()
        moved[spaced] = stops[np.searchsorted(stops, positions[spaced])]
        return moved

    @cached_property
    def _values(self) -> _Values:
        dialect, starts, ends = self.dialect, self._starts, self._ends
        size = int(ends[-1]) + 1 if len(ends) else 0
        data = np.append(self._data[:size], np.uint8(0))
        texts = self._after_spaces(starts)
        quoted = (data[texts] == _QUOTE) & (dialect.quoting != "none")
        syntax, indents = [self._quote_marks, self._unescape(data)], None
        if b"\r" in self.block or not dialect.separator.isascii():
            syntax.append(_ranges(ends[:-1] + 1, starts[1:] - ends[:-1] - 1))
        if texts is not starts:
            is_layout = quoted | dialect.padded
            syntax.append(_ranges(starts, (texts - starts) * is_layout))
            indents = np.append((texts - starts) * ~is_layout, 0)
        ends = np.append(ends, size)
        data[ends] = 0
        if len(gone := np.concatenate(syntax)):
            gone = np.sort(gone[gone < size], kind="stable")
            data, ends = np.delete(data, gone), ends - np.searchsorted(gone, ends)
        starts, odd_empties = _shifted(ends + 1), None
        if dialect.quotes_all or len(self._quote_marks):
            odd_empties = (starts == ends) & np.append(quoted != dialect.quotes_all, False)
        return _Values(data.tobytes(), starts, ends, indents, odd_empties)

    def _unescape(self, data: Bytes) -> Numbers:
        """Turn MySQL's `\\n` and its like into what they stand for. Return the positions that are not text."""
        escapes = self._escapes[self._escapes < len(data) - 2]
        if not len(escapes):
            return escapes
        letters = data[escapes + 1]
        # Any other backslash stays, or `C:\dir` would equal `C:dir`.
        known = escapes[np.isin(letters, list(b'"\\\r\nnrt0' + self.dialect.separator.encode()[:1]))]
        data[known + 1] = _UNESCAPED[data[known + 1]]
        nulls = escapes[(letters == ord("N")) & np.isin(escapes, self._starts) & np.isin(escapes + 2, self._ends)]
        return np.concatenate([known, nulls, nulls + 1])


def neighbours(places: Sequence[int]) -> list[tuple[int, int]]:
    """Group rising places into unbroken stretches, and return the first and the last of each."""
    stretches = ([place for _, place in each] for _, each in groupby(enumerate(places), lambda it: it[1] - it[0]))
    return [(each[0], each[-1]) for each in stretches]


def _shifted(items: NDArray[Any]) -> NDArray[Any]:
    """Each item's predecessor, and zero for the first."""
    return np.concatenate([np.zeros(1, items.dtype), items])[:-1]


def _ranges(starts: Numbers, lengths: Numbers) -> Any:
    """Every position of the ranges that have these starts and lengths."""
    if lengths.max(initial=0) <= 1:
        return starts[lengths == 1]
    return np.repeat(starts + lengths - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
