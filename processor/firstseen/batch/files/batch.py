"""What a file's reader yields."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from firstseen.model.records import Identities, Records


@dataclass(slots=True)
class Rows:
    """Some rows of one file."""

    raw: list[bytes] = field(default_factory=list)
    """Each as it came, with its line ending."""
    lines: list[int] = field(default_factory=list)
    """The line that each starts on, or its number where rows are not lines."""
    cells: list[list[Any]] = field(default_factory=list)
    """Tables only: text, or Parquet's values."""
    exact: dict[int, list[str | None]] = field(default_factory=dict)
    """By index, the cells of rows whose spelling says more than `cells` does. See `Dialect.exact`."""
    skipped: int = 0
    """What lay among these rows and is no row: blank lines, empty rows, repeats of the header, a later file's title."""
    arrow: Any = None
    """Parquet only: the rows as a `pyarrow.RecordBatch`."""
    values: list[bytes] = field(default_factory=list)
    """Protobuf only: each message without its length."""


@dataclass(slots=True)
class FileBatch:
    """Rows of one file as records: the topic is the file's name, the partition its number, the offset the line."""

    raw: list[bytes]
    records: Records
    identities: Identities
    untimed: list[int]
    """The records whose --time is missing or unreadable. The clock stands in for it."""
    cells: list[list[Any]]
    """Tables only: each row's cells, under `FileReader.table.columns`."""
    arrow: Any = None
    """As in `Rows`."""
    earlier: Sequence[Identities] = ()
    """What earlier key versions make of the rows, where saved state began under one."""
