"""What a file's reader yields."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, AnyStr, Protocol

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from firstseen.model.records import Identities, Records

Numbers = NDArray[np.int64]

_ODD_MULTIPLIER = 0x2545F4914F6CDD1D


class Cells(Protocol):
    """The cells of some rows of a table, by their columns' places. They are text, or Parquet's values."""

    is_text: bool

    def row(self, index: int) -> list[Any]: ...

    def column(self, place: int) -> list[Any]:
        """A column as keys and times are read from it."""

    def exact_columns(self, places: Sequence[int]) -> list[list[Any]]:
        """Columns as they are compared."""

    def hashes(self, places: Sequence[int]) -> Numbers:
        """A number for each row, which two rows share if their `exact_columns` at these rising places are equal."""

    def overfull(self, width: int) -> list[int]:
        """The indexes of the rows that have something beyond this many cells."""


@dataclass(slots=True)
class Rows:
    """Some rows of one file."""

    raw: list[bytes] = field(default_factory=list)
    """Each as it came, with its line ending."""
    lines: list[int] = field(default_factory=list)
    """The line that each starts on, or its number where rows are not lines."""
    cells: Cells | None = None
    """Tables only."""
    skipped: int = 0
    """What lay among these rows and is no row: blank lines, empty rows, repeats of the header, a later file's title."""
    values: list[bytes] = field(default_factory=list)
    """Protobuf only: each message without its length."""
    block: tuple[int, int, int] | None = None
    """JSON Lines only: the first line, the offset and the size of the text that these rows were cut from."""
    longest: int | None = None
    """The size of the longest row, where that is known without measuring each."""


@dataclass(slots=True)
class FileBatch:
    """Rows of one file as records: the topic is the file's name, the partition its number, the offset the line."""

    raw: list[bytes]
    records: Records
    identities: Identities
    untimed: list[int]
    """The records whose --time is missing or unreadable. The clock stands in for it."""
    cells: Cells | None
    """Tables only: the cells under `FileReader.table.columns`."""
    earlier: Sequence[Identities] = ()
    """What earlier key versions make of the rows, where saved state began under one."""
    block: tuple[int, int, int] | None = None
    """As in `Rows`."""


def pieces(data: AnyStr, starts: Numbers, ends: Numbers) -> list[AnyStr]:
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist())]


def hashes_of(items: Iterable[bytes], count: int) -> Numbers:
    return np.frombuffer(b"".join(map(xxh3_64_digest, items)), np.int64, count)


def combined(parts: Sequence[Numbers]) -> Numbers:
    """Mix numbers into one for each row. Each part has one number for a row, or several."""
    numbers = np.column_stack(parts).view(np.uint64)
    numbers ^= numbers >> 32  # A product's low bits do not depend on high ones, which is where doubles differ.
    mixed: Numbers = (numbers @ np.cumprod(np.full(numbers.shape[1], _ODD_MULTIPLIER, np.uint64))).view(np.int64)
    return mixed
