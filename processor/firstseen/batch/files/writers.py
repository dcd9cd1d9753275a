"""The three things that can happen to a duplicate in the output: drop, tag and token."""

import json
import struct
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import BinaryIO, cast

from firstseen.batch.files import tokens
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.grid import Grid
from firstseen.batch.files.header import Table
from firstseen.batch.files.positions import position_in
from firstseen.batch.files.sink import Sink
from firstseen.batch.files.source import without_ending

TAG = "firstseen_duplicate_of"
_POINTER = struct.Struct("<QII")


class Dropping:
    """Writes the rows that are kept. Rows are named by their position: a number that grows through all the files."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def begin(self, table: Table | None) -> None:
        if table:
            self._sink.write(self._heading(table))

    def write(self, batch: FileBatch, base: int, originals: Mapping[int, bytes], left_out: Collection[int]) -> None:
        """Write a batch, whose positions are `base` plus its lines. `originals` has the claim that each copy met."""
        rows = batch.raw.copy()
        for index in (*left_out, *originals):
            rows[index] = b""
        self._sink.write(b"".join(rows))

    def copy(self, batch: FileBatch, indexes: Sequence[int]) -> None:
        """Write just these rows."""
        self._sink.write(b"".join(map(batch.raw.__getitem__, indexes)))

    def finish(self) -> None:
        self._sink.finish()

    def _heading(self, table: Table) -> bytes:
        return table.title + table.header


class Tagging(Dropping):
    """Writes every row, and adds to a duplicate the place of its original."""

    def __init__(self, sink: Sink, form: str, place_of: Callable[[int], str]) -> None:
        super().__init__(sink)
        self._form, self._place_of = form, place_of
        self._table: Table | None = None

    def write(self, batch: FileBatch, base: int, originals: Mapping[int, bytes], left_out: Collection[int]) -> None:
        rows = []
        for index, row in enumerate(batch.raw):
            place = self._place_of(position_in(originals[index])) if index in originals else ""
            if self._table:
                row = _tagged_row(row, cast(Grid, batch.cells), index, len(self._table.columns), place)
            elif place:
                row = (
                    _tagged_json(row, place)
                    if self._form == "json"
                    else _extended(row, f"\t{TAG}={ascii(place)[1:-1]}")
                )
            if index not in left_out:
                rows.append(row)
        self._sink.write(b"".join(rows))

    def _heading(self, table: Table) -> bytes:
        self._table = table
        return table.title + (table.header and _extended(table.header, table.separator + TAG))


class Tokenising(Dropping):
    """Writes a token in each duplicate's place. Where the kept rows landed is noted on disk, to spare memory."""

    def __init__(self, sink: Sink, scratch: BinaryIO) -> None:
        super().__init__(sink)
        self._pointers = scratch

    def write(self, batch: FileBatch, base: int, originals: Mapping[int, bytes], left_out: Collection[int]) -> None:
        rows: list[bytes] = []
        at, lines = self._sink.position, batch.records.offsets
        first = base + lines[0]
        pointers = bytearray((lines[-1] - lines[0] + 1) * _POINTER.size)
        for index, row in enumerate(batch.raw):
            if index in left_out:
                continue
            text = without_ending(row)
            ending, original = row[len(text) :], position_in(originals[index]) if index in originals else None
            if original is None:
                text = tokens.escape(text)
                _POINTER.pack_into(pointers, (lines[index] - lines[0]) * _POINTER.size, at, len(text), zlib.crc32(text))
            elif original >= first:
                text = tokens.token(*_POINTER.unpack_from(pointers, (original - first) * _POINTER.size))
            else:
                self._pointers.seek(original * _POINTER.size)
                text = tokens.token(*_POINTER.unpack(self._pointers.read(_POINTER.size)))
            rows += (text, ending)
            at += len(text) + len(ending)
        self._pointers.seek(first * _POINTER.size)
        self._pointers.write(pointers)
        self._sink.write(b"".join(rows))

    def _heading(self, table: Table) -> bytes:
        return tokens.escape(super()._heading(table))


def _extended(row: bytes, addition: str) -> bytes:
    text = without_ending(row)
    return text + addition.encode(errors="surrogateescape") + row[len(text) :]


def _tagged_row(row: bytes, grid: Grid, index: int, width: int, place: str) -> bytes:
    """The tag stands under its name, however many cells the row has."""
    tag, separator, cells = place and grid.dialect.spell(place), grid.dialect.separator, int(grid.counts[index])
    if cells <= width:
        return _extended(row, separator * (width - cells + 1) + tag)
    spellings = grid.spellings(index)
    spellings.insert(width, tag.encode(errors="surrogateescape"))
    return separator.encode(errors="surrogateescape").join(spellings) + row[len(without_ending(row)) :]


def _tagged_json(row: bytes, place: str) -> bytes:
    text, member = row.rstrip(), f'"{TAG}":{json.dumps(place)}'.encode()
    if not text.endswith(b"}"):
        return b'{"record":%s,%s}%s' % (text, member, row[len(text) :])
    comma = b"" if text[:-1].rstrip().endswith(b"{") else b","
    return text[:-1] + comma + member + row[len(text) - 1 :]
