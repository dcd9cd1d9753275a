"""Reading an earlier row of JSON Lines again, so that payloads are compared by value only where their bytes differ.

Parsing all of every row would be the larger part of a run, and nearly every copy has its original's very bytes.
"""

from array import array
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from typing import BinaryIO, NamedTuple

from firstseen.batch.files.batch import Rows
from firstseen.batch.files.documents import row_bounds
from firstseen.batch.files.source import Source


class _Block(NamedTuple):
    file: int
    first_line: int
    offset: int
    size: int


class Rereader:
    """It notes where each block lies. Where its rows lie is found only once one of them is wanted."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources
        self._blocks: list[_Block] = []
        self._bounds: dict[_Block, array[int]] = {}

    def add(self, file: int, rows: Rows) -> None:
        if rows.block:
            first_line, offset, size = rows.block
            self._blocks.append(_Block(file, first_line, len(self._sources[file].bom) + offset, size))

    def rows(self, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        """Return the rows at these files' numbers and lines, but for those that can no longer be read."""
        found = {}
        for number, wanted in groupby(sorted(set(places)), lambda place: place[0]):
            with suppress(OSError, IndexError), open(self._sources[number].name, "rb", buffering=0) as file:
                for place in wanted:
                    block = self._blocks[bisect_right(self._blocks, (number, place[1] + 1)) - 1]
                    if block.file == number:
                        found[place] = self._row(file, block, place[1] - block.first_line)
        return found

    def _row(self, file: BinaryIO, block: _Block, index: int) -> bytes:
        if block not in self._bounds:
            file.seek(block.offset)
            self._bounds[block] = array("I", row_bounds(file.read(block.size)))
        start, end = self._bounds[block][index], self._bounds[block][index + 1]
        file.seek(block.offset + start)
        return file.read(end - start).strip()
