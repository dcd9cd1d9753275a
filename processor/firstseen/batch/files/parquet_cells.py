"""The cells of some rows of a Parquet file, which become Python values only where they are needed."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstseen.batch.files.batch import Numbers, combined, hashes_of, pieces
from firstseen.errors import FirstseenError
from firstseen.identity.oddities import Unparsable
from firstseen.identity.paths import Path
from firstseen.identity.values import MISSING, canonical_all, normalise

_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_NULL_NUMBER = 0x5BD1E9955BD1E995


class ParquetCells:
    """The first `width` columns of a `pyarrow.RecordBatch`, and then one for each of the `fields` inside those.

    The path of such a field starts with its column's place. Where it maps to True, it no longer counts in that column.
    """

    is_text = False

    def __init__(self, arrow: Any, name: str, width: int, fields: Mapping[Path, bool]) -> None:
        self.arrow, self._name, self._width = arrow, name, width
        self._fields, self._moved = list(fields), [path for path, moved in fields.items() if moved]
        self._rows: list[Any] = []

    def row(self, index: int) -> list[Any]:
        self._rows = self._rows or list(zip(*self.exact_columns(range(self._width + len(self._fields)))))
        return list(self._rows[index])

    def column(self, place: int) -> list[Any]:
        if place >= self._width:
            first, *steps = self._fields[place - self._width].steps
            values = Path(tuple(steps)).get_all(self._values(int(first)))
            return [None if value is MISSING else value for value in values]
        values = self._values(place)
        for path in self._moved:
            if path.steps[0] == place:
                Path(path.steps[1:]).remove_all(values)
        return values

    def exact_columns(self, places: Sequence[int]) -> list[list[Any]]:
        return list(map(self.column, places))

    def overfull(self, width: int) -> list[int]:
        return []

    def hashes(self, places: Sequence[int]) -> Numbers:
        count, texts = self.arrow.num_rows, []
        parts = [np.zeros(count, np.int64)]
        for place in places:
            column = self.arrow.column(place) if place < self._width else pa.nulls(count)
            if pa.types.is_dictionary(column.type):
                column = column.dictionary_decode()
            kind = column.type
            if pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
                texts.append(column.cast(pa.large_string()))
            elif kind in _TEXTS:
                texts.append(column)
            elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind):
                parts.append(_bits(column))
            else:
                parts.append(hashes_of(canonical_all(self.column(place)), count))
        if texts:
            parts.append(hashes_of(_joined(texts), count))
        return combined(parts)

    def _values(self, place: int) -> list[Any]:
        column = self.arrow.column(place)
        try:
            kind = _plain_type(column.type)
            values: list[Any] = column.cast(kind).to_pylist()
            if pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_()):
                return values
            return list(map(normalise, values))
        except (pa.ArrowException, ValueError, TypeError, OverflowError, Unparsable) as error:
            name = self.arrow.schema.names[place]
            raise FirstseenError(f"Cannot read the column {name!r} of {self._name}: {error}") from None


def _bits(column: Any) -> Numbers:
    """The bits of each value of a column of fixed width. Zero has no sign, and there is only one NaN."""
    kind = "f" if pa.types.is_floating(column.type) else "i"
    stored = np.frombuffer(column.buffers()[1], f"{kind}{column.type.byte_width}", column.offset + len(column))
    values = stored[column.offset :].astype(f"{kind}8")
    bits = (np.where(np.isnan(values), np.nan, values) + 0.0 if kind == "f" else values).view(np.int64)
    if column.null_count:
        valid = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
        bits[valid[column.offset : column.offset + len(column)] == 0] = _NULL_NUMBER
    return bits


def _joined(columns: list[Any]) -> list[bytes]:
    """Each row's texts as one, with marks between them and for nulls that no ordinary text holds."""
    binary = pa.large_binary()
    separator = pa.Array.from_buffers(binary, 1, [None, pa.py_buffer(np.array([0, 2])), pa.py_buffer(b"\xff\0")])[0]
    joined = pc.binary_join_element_wise(
        *(column.cast(binary) for column in columns), separator, null_handling="replace", null_replacement=b"\xfe\0"
    )
    offsets = np.frombuffer(joined.buffers()[1], np.int64, len(joined) + 1)
    return pieces(joined.buffers()[2].to_pybytes(), offsets[:-1], offsets[1:])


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
