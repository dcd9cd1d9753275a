"""Splitting a table into rows and a lookup table, and joining them again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import compress, pairwise
from operator import itemgetter, not_
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from firstseen.batch.files.atomic import OutputFile
from firstseen.batch.files.batch import Numbers, pieces
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.documents import starts_document
from firstseen.batch.files.grid import Grid, neighbours
from firstseen.batch.files.header import Table, plain, plain_names
from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.sink import Sink
from firstseen.batch.files.source import PARQUET_MARK, Advance, Source, no_advance
from firstseen.batch.files.table import TableFile
from firstseen.batch.normalize import manifest as manifests
from firstseen.batch.normalize.manifest import Manifest
from firstseen.errors import FirstseenError, SettingsError

Stretches = tuple[bytes, ...]
"""A row's moved cells as they are spelled, joined where their columns are neighbours."""


@dataclass(slots=True)
class Normalized:
    rows: int
    distinct: int
    id_column: str | None
    files: list[str]
    bytes_before: int
    bytes_after: int


def open_table(
    source: Source, columns: Sequence[str], options: ReadOptions, advance: Advance
) -> tuple[TableFile, Table]:
    head = source.head
    if source.suffix in (".json", ".jsonl", ".ndjson") or head.startswith(PARQUET_MARK) or starts_document(head):
        raise SettingsError(f"{source.name} is not CSV or TSV. Export it as one of those.")
    file = TableFile(source, advance, "tsv" if source.suffix in (".tsv", ".tab") else "csv", columns, options)
    if not file.table:
        raise FirstseenError(f"{source.name} is empty. Name a CSV or TSV file.")
    return file, file.table


def normalize(
    source: Source, columns: Sequence[str], folder: Path, options: ReadOptions, advance: Advance
) -> Normalized:
    """Write the rows, the lookup table and, last, the manifest into a folder that is new or empty."""
    file, table = open_table(source, columns, options, advance)
    places = sorted(set(map(table.place_of, columns)))
    manifest = Manifest(
        columns=[table.columns[at] for at in places],
        places=places,
        rows=0,
        delimiter=table.separator,
        quoting=table.dialect.quoting,
        encoding=source.encoding,
        header=bool(table.header),
        title=table.title,
    )
    with ExitStack() as stack:
        _make_folder(folder, stack)
        paths = [manifest.path(folder, "rows"), manifest.path(folder, "lookup"), folder / manifests.NAME]
        outputs = [stack.enter_context(closing(OutputFile(path))) for path in paths]
        rows, lookup, described = (Sink(each.file, each.name, lone_cr=True) for each in outputs)
        splitter = _Splitter(table.dialect, places)
        for sink in (rows, lookup):
            sink.begin(source.bom, source.encoding)
        id_column = _id_column(table, manifest.columns) if table.header else None
        if id_column:
            _write(splitter.header(Grid(table.header, table.dialect), id_column), rows, lookup)
        before = len(source.bom + table.title + table.header)
        for grid in file.grids():
            if overfull := grid.overfull(len(table.columns)):
                raise FirstseenError(
                    f"{source.name}, line {grid.lines[overfull[0]]} has more cells than the header, so its columns are "
                    "in doubt. Quote the cell that holds a separator, or leave a title out with --skip-lines."
                )
            _write(splitter.rows(grid), rows, lookup)
            manifest.rows += len(_rows_with(grid, 0))
            before += int(grid.row_ends[-1] - grid.row_starts[0])
        described.write(manifest.dump())
        for output in outputs:
            output.finish()
        for output in outputs:
            output.publish()
    after = rows.position + lookup.position
    return Normalized(manifest.rows, splitter.distinct, id_column, list(map(str, paths)), before, after)


def _write(texts: tuple[bytes, bytes], rows: Sink, lookup: Sink) -> None:
    rows.write(texts[0])
    lookup.write(texts[1])


class _Splitter:
    """Turns rows into the text of the file of rows and the text that the lookup table gains."""

    def __init__(self, dialect: Dialect, places: list[int]) -> None:
        self._separator = dialect.separator.encode(errors="surrogateescape")
        self._stretches = neighbours(places)
        self._ids: dict[bytes, bytes] = {}

    @property
    def distinct(self) -> int:
        return len(self._ids)

    def header(self, grid: Grid, id_column: str) -> tuple[bytes, bytes]:
        return self._split(grid, {}, id_column.encode())

    def rows(self, grid: Grid) -> tuple[bytes, bytes]:
        return self._split(grid, self._ids)

    def _split(self, grid: Grid, ids: dict[bytes, bytes], name: bytes = b"") -> tuple[bytes, bytes]:
        """A short row gives the cells that it has. Every stretch but the first takes the separator before it along."""
        (first, last), *others = self._stretches
        rows = _rows_with(grid, first)
        byte_ranges = [(rows.starts_of(first), rows.ends_of(last))]
        byte_ranges += [(rows.ends_of(first - 1), rows.ends_of(last)) for first, last in others]
        values = list(map(b"".join, zip(*(pieces(grid.block, *each) for each in byte_ranges))))
        found = list(map(ids.get, values))
        new: list[bytes] = []
        if None in found:
            endings = pieces(grid.block, rows.ends_of(len(grid.block)), rows.row_ends)
            for index in compress(range(len(found)), map(not_, found)):
                if (value := values[index]) not in ids:
                    ids[value] = name or b"%d" % (len(ids) + 1)
                    new += (ids[value], self._separator, value, endings[index] or b"\n")
            found = list(map(ids.get, values))
        return _replaced(grid, byte_ranges, [found, *([[b""] * len(rows)] * len(others))]), b"".join(new)


def expand(folder: Path, manifest: Manifest, output: BinaryIO, advance: Advance = no_advance) -> int:
    """Write the table that `normalize` read, and return how many rows it has. `advance` follows the file of rows."""
    lookup_file = Source(manifest.path(folder, "lookup"), manifest.encoding)
    names, lookup = _read_lookup(lookup_file, manifest)
    source, sink = Source(manifest.path(folder, "rows"), manifest.encoding), Sink(output, "the output", lone_cr=True)
    first, count = manifest.places[0], -manifest.header
    # The id stands for the first stretch of moved columns. Each other one goes back behind this cell of the rows.
    behind = [start - manifest.places.index(start) for start, _ in neighbours(manifest.places)[1:]]
    for batch, grid in enumerate(_grids(source, manifest, advance)):
        if not batch:
            sink.begin(source.bom, manifest.encoding)
            sink.write(manifest.title)
        rows = _rows_with(grid, first)
        numbers = rows.column(first)
        found: list[Any] = list(map(lookup.get, numbers))
        if count < 0 and found:
            found[0] = names
        if None in found:
            index = found.index(None)
            row = count + 1 + int(np.searchsorted(_rows_with(grid, 0).lines, rows.lines[index]))
            raise FirstseenError(f"{lookup_file.name} lacks the id {numbers[index][:40]}, which row {row:,} has.")
        byte_ranges = [(rows.starts_of(first), rows.ends_of(first)), *((rows.ends_of(at),) * 2 for at in behind)]
        sink.write(_replaced(grid, byte_ranges, [list(map(itemgetter(at), found)) for at in range(len(byte_ranges))]))
        count += len(_rows_with(grid, 0))
    if count != manifest.rows:
        raise FirstseenError(
            f"{source.name} has {max(count, 0):,} rows, and had {manifest.rows:,}. If that is meant, set `rows` in "
            f"{folder / manifests.NAME}."
        )
    return count


def _read_lookup(source: Source, manifest: Manifest) -> tuple[Stretches | None, dict[str, Stretches]]:
    """Return the names of the moved columns, if there is a header, and the cells that each id stands for."""
    places = manifest.places
    lasts = [places.index(last) + 1 for _, last in neighbours(places)]
    names: Stretches | None = None
    lookup: dict[str, Stretches] = {}
    for grid in _grids(source, manifest, no_advance):
        rows = _rows_with(grid, 0)
        bounds = pairwise([rows.starts_of(1), *map(rows.ends_of, lasts)])
        for number, cells in zip(rows.column(0), zip(*(pieces(grid.block, *each) for each in bounds))):
            if manifest.header and names is None:
                names = cells
            elif lookup.setdefault(number, cells) is not cells:
                raise FirstseenError(f"{source.name} has the id {number[:40]} twice. Leave one row for it.")
    return names, lookup


def _grids(source: Source, manifest: Manifest, advance: Advance) -> Iterator[Grid]:
    """Every row, the header too."""
    options = ReadOptions(delimiter=manifest.delimiter, quoting=manifest.quoting, header=False)
    return TableFile(source, advance, "csv", (), options).grids()


def _rows_with(grid: Grid, place: int) -> Grid:
    """The rows that have a cell at this place. An empty line has none."""
    return grid.take((grid.counts > place) & ((grid.counts > 1) | (grid.ends_of(0) > grid.row_starts)))


def _replaced(grid: Grid, byte_ranges: Sequence[tuple[Numbers, Numbers]], texts: Sequence[list[Any]]) -> bytes:
    """The grid's bytes, with a text in the place of each range. Both come as columns, with an item for each row."""
    starts, ends = (np.stack(bounds, axis=1).ravel() for bounds in zip(*byte_ranges))
    parts = [b""] * (2 * len(starts) + 1)
    parts[::2] = pieces(grid.block, np.append(grid.row_starts[0], ends), np.append(starts, grid.row_ends[-1]))
    for at, column in enumerate(texts):
        parts[2 * at + 1 :: 2 * len(texts)] = column
    return b"".join(parts)


def _id_column(table: Table, columns: list[str]) -> str:
    """A name that needs no quotes and that no other column has."""
    name = "_".join([*re.findall(r"[^\W_]+", " ".join(columns)), "id"])
    while plain(name) in plain_names(table.columns):
        name += "2"
    return name.replace(table.separator, "")


def _make_folder(folder: Path, stack: ExitStack) -> None:
    def remove_if_empty() -> None:
        with suppress(OSError):
            folder.rmdir()

    try:
        if not folder.exists():
            folder.mkdir(parents=True)
            stack.callback(remove_if_empty)
        elif any(folder.iterdir()):
            raise SettingsError(f"{folder} is not empty. Give --into a new folder.")
    except OSError as error:
        raise FirstseenError(f"Cannot write to {folder}: {error.strerror}.") from None
