"""How a Parquet file stores its columns, and writing another that stores them alike."""

import json
import re
from io import BytesIO
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from firstseen.errors import FirstseenError

_ROWS_AT_ONCE = 5000
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
_ANNOTATED_GROUP = re.compile(r"group field_id=\S+ (.*) \((?!List\)|Map\))(\w+)\S*\) \{$", re.MULTILINE)
_SAYS_NOTHING = re.compile(r", (is_from_converted|force_set_converted)_type=\w+|Int\(bitWidth=(32|64), isSigned=true\)")
_UNNAMED_INDEX = "__index_level_0__"
_SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
_OTHER_SCHEMAS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema")


class Layout:
    """Read from a footer. `schema` is that of the batches to be written, and `columns` the part that is compared."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._name = name
        self._int96_unit = _int96_unit(file, name)
        parquet = self.open(file)
        self.columns: Any = parquet.schema_arrow
        self.types = _stored_types(parquet.schema)
        self._options = _writer_options(parquet)
        self.schema, self.index = _with_index_column(self.columns, parquet.metadata.num_rows)
        """A pandas index that only the footer describes. It gets a column, since dropping rows would leave gaps."""
        if self.index is not None and self.schema.names[-1] != _UNNAMED_INDEX:  # One that has a name is data.
            self.columns = self.schema

    def open(self, file: BinaryIO) -> Any:
        return _opened(file, self._int96_unit)

    def writer(self, file: object, text_column: str | None) -> Any:
        """Return a `ParquetWriter`, perhaps with one more column. Raises FirstseenError if a type would change."""
        schema = _with_text_column(self.schema, text_column) if text_column else self.schema
        pq.ParquetWriter(empty := BytesIO(), schema, **self._options).close()
        if changed := self.types - _stored_types(pq.ParquetFile(empty).schema):
            column, kind, *_ = min(changed)
            raise FirstseenError(
                f"{self._name} has the column {column!r} of type {kind}, which pyarrow would write as another type. "
                "Nothing was written. Export the file with that column as text or as a number."
            )
        return pq.ParquetWriter(file, schema, **self._options)


def _opened(file: BinaryIO, int96_unit: str) -> Any:
    return pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit)


def _int96_unit(file: BinaryIO, name: str) -> str:
    """Return the unit that holds the file's INT96 times exactly.

    Spark and Hive write them. In nanoseconds, pyarrow's default, the year 9999 overflows silently and becomes 1816.
    """
    micro, nano = _opened(file, "us"), _opened(file, "ns")
    columns = [each.path for each in micro.schema if each.physical_type == "INT96"]
    if not columns:
        return "us"
    for unit, ours, other in (("us", micro, nano), ("ns", nano, micro)):
        pairs = zip(*(each.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False) for each in (ours, other)))
        if all(mine.cast(theirs.schema, safe=False).equals(theirs) for mine, theirs in pairs):
            return unit
    raise FirstseenError(
        f"{name} has INT96 times with nanoseconds, and others too far off to be read as finely. Export it with its "
        "times in microseconds."
    )


def _stored_types(schema: Any) -> set[tuple[str, str, int, int]]:
    """Each column's name, type and nesting, without the choices of a writer that no reader can tell apart."""
    types = {(name, kind, 0, 0) for name, kind in _ANNOTATED_GROUP.findall(str(schema))}
    for column in schema:
        logical = _SAYS_NOTHING.sub("", str(column.logical_type).removeprefix("None"))
        name = column.path.partition(".")[0] if column.max_repetition_level else column.path
        types.add((name, logical or column.physical_type, column.max_definition_level, column.max_repetition_level))
    return types


def _writer_options(parquet: Any) -> dict[str, Any]:
    columns, metadata = list(parquet.schema), parquet.metadata
    chunks = list(map(metadata.row_group(0).column, range(len(columns)))) if metadata.num_row_groups else []
    codec = max(chunks, key=lambda chunk: chunk.total_compressed_size).compression if chunks else "SNAPPY"
    plain = {chunk.path_in_schema for chunk in chunks if not chunk.has_dictionary_page}
    return {
        "compression": _CODECS.get(codec, codec),
        "use_dictionary": [column.path for column in columns if column.path not in plain] if plain else True,
        "use_deprecated_int96_timestamps": any(column.physical_type == "INT96" for column in columns),
        "write_time_adjusted_to_utc": any("Time(isAdjustedToUTC=true" in str(each.logical_type) for each in columns),
        "store_decimal_as_integer": any(
            column.logical_type.type == "DECIMAL" and column.physical_type.startswith("INT") for column in columns
        ),
    }


def _with_index_column(schema: Any, rows: int) -> tuple[Any, range | None]:
    pandas = schema.pandas_metadata or {}
    described = next((each for each in pandas.get("index_columns", ()) if isinstance(each, dict)), None)
    if not described:
        return schema, None
    name, index = described["name"], range(described["start"], described["stop"], described["step"])
    if len(index) != rows or (name is None and index == range(rows)):  # It is out of date, or only counts the rows.
        return schema, None
    field = name if isinstance(name, str) and name not in schema.names else _UNNAMED_INDEX
    column = {"name": name, "field_name": field, "pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    pandas |= {"index_columns": [field], "columns": [*pandas["columns"], column]}
    metadata = schema.metadata | {b"pandas": json.dumps(pandas)}
    return schema.append(pa.field(field, pa.int64())).with_metadata(metadata), index


def _with_text_column(schema: Any, name: str) -> Any:
    """Readers that find a schema of their own in the footer see only the columns that it lists."""
    metadata = {key: value for key, value in (schema.metadata or {}).items() if key not in _OTHER_SCHEMAS}
    if _SPARK_SCHEMA in metadata:
        spark = json.loads(metadata[_SPARK_SCHEMA])
        spark["fields"].append({"name": name, "type": "string", "nullable": True, "metadata": {}})
        metadata[_SPARK_SCHEMA] = json.dumps(spark)
    return schema.append(pa.field(name, pa.string())).with_metadata(metadata)
