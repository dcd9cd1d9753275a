"""Parquet, read as a table whose cells have types. Rows are written from what was read, so no type changes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from firstseen.batch.files.batch import FileBatch, Rows
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.header import Table, no_column, plain_names
from firstseen.batch.files.sink import Sink
from firstseen.batch.files.source import Advance, Source
from firstseen.batch.files.writers import TAG, Dropping
from firstseen.errors import FirstseenError
from firstseen.identity.oddities import Unparsable
from firstseen.identity.values import normalise

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise FirstseenError("Parquet needs pyarrow. Install it with: pip install 'firstseen[parquet]'") from None

_ROWS_IN_BATCH = 5000
_ROW_GROUP_BYTES = 32 * 2**20
_as_json = msgspec.json.Encoder(enc_hook=str).encode


class ParquetFile:
    """One input. Given the `schema` of the first, it yields its columns in that order."""

    def __init__(self, source: Source, named: Sequence[str], schema: Any = None) -> None:
        self._source = source
        try:
            with open(source.name, "rb") as file:
                self._unit, self.int96 = _int96_layout(file, source.name)
                own = _opened(file, self._unit).schema_arrow
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        self.schema = schema or own
        self.table = Table(Dialect(","), self.schema.names)
        if not set(plain_names(named)) <= set(plain_names(own.names)):
            raise FirstseenError(no_column(source.name, named, own.names, "It has"))
        self._places = self.table.places_in(Table(Dialect(","), own.names))
        if self._places is None or [own.types[at] for at in self._places] != self.schema.types:
            raise FirstseenError(
                f"{source.name} has other columns or types than the file before it. Export the files alike, or give "
                "them one at a time."
            )
        if not all(own.field(at).nullable <= field.nullable for at, field in zip(self._places, self.schema)):
            raise FirstseenError(f"{source.name} allows nulls where the file before it does not. Name it first.")

    def rows(self, advance: Advance) -> Iterator[Rows]:
        read, size = 0, self._source.size or 0
        try:
            with open(self._source.name, "rb") as file:
                parquet = _opened(file, self._unit)
                total = parquet.metadata.num_rows
                for found in parquet.iter_batches(_ROWS_IN_BATCH, use_threads=False):
                    arrow = pa.RecordBatch.from_arrays(found.select(self._places).columns, schema=self.schema)
                    cells = list(map(list, zip(*map(_values, arrow.columns))))
                    lines = list(range(read + 1, read + 1 + len(cells)))
                    advance(size * (read + len(cells)) // total - size * read // total)
                    read += len(cells)
                    yield Rows([_as_json(row) + b"\n" for row in cells], lines, cells, arrow=arrow)
        except (OSError, pa.ArrowException, ValueError, TypeError, OverflowError, Unparsable) as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> FirstseenError:
        return FirstseenError(f"Cannot read {self._source.name} as Parquet: {error}")


def _opened(file: BinaryIO, int96_unit: str) -> Any:
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit)


def _int96_layout(file: BinaryIO, name: str) -> tuple[str, bool]:
    """Return the unit that holds the file's INT96 times exactly, and whether those are its only timestamps.

    Spark and Hive write them. In nanoseconds, pyarrow's default, the year 9999 overflows silently and becomes 1816.
    """
    micro, nano = _opened(file, "us"), _opened(file, "ns")
    columns = [each.path for each in micro.schema if each.physical_type == "INT96"]
    if not columns:
        return "us", False
    only = all(each.logical_type.type != "TIMESTAMP" for each in micro.schema)
    for unit, ours, other in (("us", micro, nano), ("ns", nano, micro)):
        pairs = zip(*(each.iter_batches(_ROWS_IN_BATCH, columns=columns, use_threads=False) for each in (ours, other)))
        if all(mine.cast(theirs.schema, safe=False).equals(theirs) for mine, theirs in pairs):
            return unit, only
    raise FirstseenError(
        f"{name} has INT96 times with nanoseconds, and others too far off to be read as finely. Export it with its "
        "times in microseconds."
    )


class ParquetWriter(Dropping):
    """Writes the rows that are kept or, given `place_of`, every row with a column that names its original."""

    def __init__(self, sink: Sink, schema: Any, place_of: Callable[[int], str] | None, *, int96: bool) -> None:
        super().__init__(sink)
        self._place_of, self._file = place_of, _Binary(sink)
        self._schema = schema.append(pa.field(TAG, pa.string())) if place_of else schema
        self._writer = pq.ParquetWriter(self._file, self._schema, use_deprecated_int96_timestamps=int96)
        self._waiting: list[Any] = []
        self._bytes = 0

    def write(self, batch: FileBatch, base: int, originals: dict[int, int], left_out: set[int]) -> None:
        everything = range(len(batch.raw))
        if self._place_of:
            tags = [self._place_of(originals[at]) if at in originals else None for at in everything]
            rows = pa.RecordBatch.from_arrays([*batch.arrow.columns, pa.array(tags, pa.string())], schema=self._schema)
            self._take(rows, [at for at in everything if at not in left_out])
        else:
            self.copy(batch, [at for at in everything if at not in originals and at not in left_out])

    def copy(self, batch: FileBatch, indexes: Sequence[int]) -> None:
        self._take(batch.arrow, indexes)

    def _take(self, rows: Any, indexes: Sequence[int]) -> None:
        try:
            taken = [rows.take(pa.array(indexes, pa.int64()))]
        except pa.ArrowNotImplementedError:  # for string and binary views
            taken = (
                pa.Table.from_batches([rows.slice(at, 1) for at in indexes], rows.schema).combine_chunks().to_batches()
            )
        self._waiting += taken
        self._bytes += sum(each.nbytes for each in taken)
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


class _Binary:
    """A sink as the file that pyarrow expects."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self.closed = self.abandoned = False

    def write(self, data: bytes) -> None:
        if not self.abandoned:
            self._sink.write(bytes(data), ends_row=False)


def _values(column: Any) -> list[Any]:
    kind = _plain_type(column.type)
    values: list[Any] = column.cast(kind).to_pylist()
    if pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_boolean(kind):
        return values
    return list(map(normalise, values))


def _plain_type(kind: Any) -> Any:
    """Python's own times stop at microseconds, so times are read as text."""
    types = pa.types
    if types.is_duration(kind):
        return pa.int64()
    if types.is_temporal(kind):
        return pa.string()
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return pa.large_list(_plain_type(kind.value_type))
    return kind
