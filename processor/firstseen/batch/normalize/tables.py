"""Splitting a table into rows and a lookup table, and joining them again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from firstseen.batch.files.atomic import OutputFile
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.documents import starts_document
from firstseen.batch.files.header import Table, plain, plain_names
from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.sink import Sink
from firstseen.batch.files.source import PARQUET_MARK, Advance, Source, no_advance, without_ending
from firstseen.batch.files.table import TableFile
from firstseen.batch.normalize import manifest as manifests
from firstseen.batch.normalize.manifest import Manifest
from firstseen.errors import FirstseenError, SettingsError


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
            for sink, row in zip((rows, lookup), splitter.header(table.header, id_column)):
                sink.write(row)
        before, width = len(source.bom + table.title + table.header), len(table.columns)
        for found in file.rows():
            for line, cells in zip(found.lines, found.cells):
                if "".join(cells[width:]).strip():
                    raise FirstseenError(
                        f"{source.name}, line {line} has more cells than the header, so its columns are in doubt. "
                        "Quote the cell that holds a separator, or leave a title out with --skip-lines."
                    )
            rows.write(b"".join(map(splitter.row, found.raw)))
            lookup.write(splitter.take_new())
            manifest.rows += sum(map(bool, found.cells))
            before += sum(map(len, found.raw))
        described.write(manifest.dump())
        for output in outputs:
            output.finish()
        for output in outputs:
            output.publish()
    after = rows.position + lookup.position
    return Normalized(manifest.rows, splitter.distinct, id_column, list(map(str, paths)), before, after)


class _Splitter:
    def __init__(self, dialect: Dialect, places: list[int]) -> None:
        self._dialect, self._places = dialect, places
        self._ids: dict[tuple[str, ...], str] = {}
        self._new: list[bytes] = []

    @property
    def distinct(self) -> int:
        return len(self._ids)

    def header(self, header: bytes, id_column: str) -> tuple[bytes, bytes]:
        """The headers of the rows and of the lookup table."""
        cells, ending = _cut(header, self._dialect)
        names = self._remove(cells)
        cells.insert(self._places[0], id_column)
        return _join(cells, ending, self._dialect), _join([id_column, *names], ending or b"\n", self._dialect)

    def row(self, row: bytes) -> bytes:
        cells, ending = _cut(row, self._dialect)
        if not (values := self._remove(cells)):
            return row
        if values not in self._ids:
            self._ids[values] = str(len(self._ids) + 1)
            self._new.append(_join([self._ids[values], *values], ending or b"\n", self._dialect))
        cells.insert(self._places[0], self._ids[values])
        return _join(cells, ending, self._dialect)

    def take_new(self) -> bytes:
        """The lookup table's rows since the last call."""
        new, self._new = self._new, []
        return b"".join(new)

    def _remove(self, cells: list[str]) -> tuple[str, ...]:
        """A short row gives the cells that it has."""
        return tuple([cells.pop(at) for at in reversed(self._places) if at < len(cells)][::-1])


def expand(folder: Path, manifest: Manifest, output: BinaryIO, advance: Advance = no_advance) -> int:
    """Write the table that `normalize` read, and return how many rows it has. `advance` follows the file of rows."""
    dialect, first = Dialect(manifest.delimiter, manifest.quoting), manifest.places[0]
    lookup_file = Source(manifest.path(folder, "lookup"), manifest.encoding)
    lookup: dict[str, list[str]] = {}
    entries = (_cut(row, dialect)[0] for rows in _rows(lookup_file, manifest, no_advance) for row in rows)
    names = next(entries, [])[1:] if manifest.header else None
    for number, *values in filter(None, entries):
        if lookup.setdefault(dialect.value(number), values) is not values:
            raise FirstseenError(f"{lookup_file.name} has the id {number[:40]} twice. Leave one row for it.")
    source, sink = Source(manifest.path(folder, "rows"), manifest.encoding), Sink(output, "the output", lone_cr=True)
    count = -manifest.header
    for batch, rows in enumerate(_rows(source, manifest, advance)):
        if not batch:
            sink.begin(source.bom, manifest.encoding)
            sink.write(manifest.title)
        for index, row in enumerate(rows):
            cells, ending = _cut(row, dialect)
            count += bool(cells)
            if len(cells) > first:
                number = cells.pop(first)
                found = lookup.get(dialect.value(number)) if count else names
                if found is None:
                    raise FirstseenError(f"{lookup_file.name} lacks the id {number[:40]}, which row {count:,} has.")
                for place, value in zip(manifest.places, found):
                    cells.insert(place, value)
                rows[index] = _join(cells, ending, dialect)
        sink.write(b"".join(rows))
    if count != manifest.rows:
        raise FirstseenError(
            f"{source.name} has {max(count, 0):,} rows, and had {manifest.rows:,}. If that is meant, set `rows` in "
            f"{folder / manifests.NAME}."
        )
    return count


def _rows(source: Source, manifest: Manifest, advance: Advance) -> Iterator[list[bytes]]:
    """Every row, the header too."""
    options = ReadOptions(delimiter=manifest.delimiter, quoting=manifest.quoting, header=False)
    return (rows.raw for rows in TableFile(source, advance, "csv", (), options).rows())


def _cut(row: bytes, dialect: Dialect) -> tuple[list[str], bytes]:
    """A row's cells as they are spelled, and its line ending."""
    text = without_ending(row)
    return dialect.spellings(text.decode(errors="surrogateescape")) if text else [], row[len(text) :]


def _join(cells: list[str], ending: bytes, dialect: Dialect) -> bytes:
    return dialect.separator.join(cells).encode(errors="surrogateescape") + ending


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
