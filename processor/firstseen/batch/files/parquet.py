"""Parquet, read as a table whose cells have types. Rows are written from what was read, so no value changes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from firstseen.batch.files.batch import FileBatch, Rows
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.header import Table, no_column, plain, plain_names
from firstseen.batch.files.positions import position_in
from firstseen.batch.files.sink import Sink
from firstseen.batch.files.source import Advance, Source
from firstseen.batch.files.writers import TAG, Dropping
from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity.paths import Path, parse_path
from firstseen.settings import Settings

try:
    import pyarrow as pa

    from firstseen.batch.files.parquet_cells import ParquetCells
    from firstseen.batch.files.parquet_layout import Layout
except ImportError:
    raise FirstseenError("Parquet needs pyarrow. Install it with: pip install 'firstseen[parquet]'") from None

_ROWS_IN_BATCH = 8192
_ROW_GROUP_BYTES = 32 * 2**20


class ParquetFile:
    """One input. Given the layout of the `first`, it yields its columns in that order.

    A name that is no column's, such as `address.town`, may be the path of a field inside one.
    """

    def __init__(self, source: Source, named: Sequence[str], settings: Settings, first: Layout | None) -> None:
        self._source = source
        try:
            with open(source.name, "rb") as file:
                self.layout = Layout(file, source.name)
        except (OSError, ValueError, LookupError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        self._first = first = first or self.layout
        columns, own, wanted = first.columns.names, self.layout.schema, first.schema
        paths = {name: _field_at(name, first.columns) for name in named if plain(name) not in plain_names(columns)}
        if absent := [name for name, path in paths.items() if not path]:
            raise FirstseenError(no_column(source.name, absent, columns, "It has"))
        self.table = Table(Dialect(","), [*columns, *paths])
        # A column that the settings name keeps its fields, unless they are to be ignored.
        self._fields = {
            path: name in settings.ignore or plain(columns[int(path.steps[0])]) not in plain_names(named)
            for name, path in paths.items()
            if path
        }
        for name, path in paths.items():
            if path and name in settings.ignore and name in (settings.only or ""):
                raise SettingsError(f"In Parquet, --only cannot read {name}, since it is ignored. Use --compare.")
        self._places = Table(Dialect(","), wanted.names).places_in(Table(Dialect(","), own.names)) or []
        kinds = [{kind for _, kind, _, _ in layout.types} for layout in (self.layout, first)]
        if [own.types[at] for at in self._places] != wanted.types or kinds[0] != kinds[1]:
            raise FirstseenError(
                f"{source.name} has other columns or types than the file before it. Export the files alike, or give "
                "them one at a time."
            )
        if not all(own.field(at).nullable <= field.nullable for at, field in zip(self._places, wanted)):
            raise FirstseenError(f"{source.name} allows nulls where the file before it does not. Name it first.")

    def rows(self, advance: Advance) -> Iterator[Rows]:
        """A row has no bytes of its own, so blanks of the mean size stand for them."""
        read, size, index, name = 0, self._source.size or 0, self.layout.index, self._source.name
        try:
            with open(name, "rb") as file:
                parquet = self.layout.open(file)
                total, schema = parquet.metadata.num_rows, self._first.schema
                for found in parquet.iter_batches(_ROWS_IN_BATCH, use_threads=False):
                    start, read, columns = read, read + found.num_rows, found.columns
                    if index is not None:
                        columns.append(pa.array(index[start:read], pa.int64()))
                    arrow = pa.RecordBatch.from_arrays([columns[at] for at in self._places], schema=schema)
                    advance(size * read // total - size * start // total)
                    raw = [b" " * (found.get_total_buffer_size() // found.num_rows + 1)] * found.num_rows
                    cells = ParquetCells(arrow, name, len(self._first.columns), self._fields)
                    yield Rows(raw, list(range(start + 1, read + 1)), cells, longest=len(raw[0]))
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> FirstseenError:
        return FirstseenError(f"Cannot read {self._source.name} as Parquet: {error}")


def _field_at(name: str, schema: Any) -> Path | None:
    """The field inside a struct or a list that has this path, with its column's place as the first step."""
    with suppress(SettingsError, ValueError, TypeError, AttributeError):
        first, *steps = parse_path(name, "--key").steps
        place = plain_names(schema.names).index(plain(str(first)))
        kind = schema.types[place]
        for at, step in enumerate(steps):
            if isinstance(step, int):
                kind = kind.value_type
            else:
                field = kind[step if step in kind.names else plain_names(kind.names).index(plain(step))]
                steps[at], kind = field.name, field.type
        return Path((place, *steps)) if steps else None
    return None


class ParquetWriter(Dropping):
    """Writes the rows that are kept or, given `place_of`, every row with a column that names its original."""

    def __init__(self, sink: Sink, layout: Layout, place_of: Callable[[int], str] | None) -> None:
        super().__init__(sink)
        if place_of and TAG in layout.schema.names:
            raise SettingsError(f"The input is tagged already, and Parquet cannot have two columns {TAG}. Remove it.")
        self._place_of, self._file = place_of, _Binary(sink)
        self._writer = layout.writer(self._file, TAG if place_of else None)
        self._waiting: list[Any] = []
        self._bytes = 0

    def write(self, batch: FileBatch, base: int, originals: Mapping[int, bytes], left_out: Collection[int]) -> None:
        rows, wanted = _arrow(batch), np.ones(len(batch.raw), np.bool_)
        wanted[list(left_out)] = False
        if place_of := self._place_of:
            tags = [place_of(position_in(originals[at])) if at in originals else None for at in range(len(wanted))]
            rows = pa.RecordBatch.from_arrays([*rows.columns, pa.array(tags, pa.string())], schema=self._writer.schema)
        else:
            wanted[list(originals)] = False
        self._take(rows, np.flatnonzero(wanted))

    def copy(self, batch: FileBatch, indexes: Sequence[int]) -> None:
        self._take(_arrow(batch), np.array(indexes, np.int64))

    def _take(self, rows: Any, indexes: Any) -> None:
        try:
            # Unlike `pa.array`, this does not import pandas, which is slow to load.
            taken = [rows.take(pa.Array.from_buffers(pa.int64(), len(indexes), [None, pa.py_buffer(indexes)]))]
        except pa.ArrowNotImplementedError:  # for string and binary views
            taken = (
                pa.Table.from_batches([rows.slice(at, 1) for at in indexes], rows.schema).combine_chunks().to_batches()
            )
        self._waiting += taken
        self._bytes += sum(each.get_total_buffer_size() for each in taken)
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def abandon(self) -> None:
        """Without its footer, what was written cannot pass for a whole file."""
        self._file.abandoned = True
        self._writer.close()

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._bytes = [], 0


def _arrow(batch: FileBatch) -> Any:
    assert isinstance(batch.cells, ParquetCells)
    return batch.cells.arrow


class _Binary:
    """A sink as the file that pyarrow expects."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.closed = self.abandoned = False

    def write(self, data: bytes) -> None:
        if not self.abandoned:
            self._sink.write(bytes(data), ends_row=False)
