"""Which columns repeat together, and what a lookup table would save."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice

from firstseen.batch.files.batch import pieces
from firstseen.batch.files.grid import Grid
from firstseen.batch.files.header import Table
from firstseen.batch.files.table import TableFile

ROWS_MAX = 100_000
_CELLS_MAX = 2_000_000
_COLUMNS_MAX = 40  # Each is tried with the others.
_TOGETHER = 1.1  # A column joins a group if it adds under a tenth to the group's distinct values.

Column = list[bytes]


@dataclass(slots=True)
class Group:
    columns: list[str]
    distinct: int
    bytes_saved: int


@dataclass(slots=True)
class Repeats:
    """The figures are for the rows that were read: all of them if `whole`, or else the first."""

    rows: int
    bytes: int
    whole: bool
    groups: list[Group]


def find_repeats(file: TableFile, table: Table) -> Repeats:
    width = len(table.columns)
    rows = chain.from_iterable(found.raw for found in file.records())
    sample = list(islice(rows, min(ROWS_MAX, _CELLS_MAX // width + 1)))
    grid = Grid(b"".join(sample), table.dialect)
    columns = [pieces(grid.block, grid.starts_of(at), grid.ends_of(at)) for at in range(width if sample else 0)]
    distinct = [len(set(column)) for column in columns]
    nameable = [at for at, name in enumerate(table.columns[: len(columns)]) if name and table.columns.count(name) == 1]
    repeating = [at for at in nameable if 2 * distinct[at] <= len(sample)]
    longest = sorted(repeating, key=lambda at: -sum(map(len, columns[at])))[:_COLUMNS_MAX]
    groups: list[list[int]] = []
    for at in sorted(longest, key=lambda at: -distinct[at]):
        for group in groups:
            if len(set(zip(columns[group[0]], columns[at]))) <= _TOGETHER * distinct[group[0]]:
                group.append(at)
                break
        else:
            groups.append([at])
    measured = [_measure(sorted(group), columns, table) for group in groups]
    worthwhile = sorted((group for group in measured if group.bytes_saved > 0), key=lambda group: -group.bytes_saved)
    return Repeats(len(sample), sum(map(len, sample)), next(rows, None) is None, worthwhile)


def _measure(places: list[int], columns: list[Column], table: Table) -> Group:
    counts = Counter(zip(*(columns[at] for at in places)))
    saved, separator = 0, table.separator.encode(errors="surrogateescape")
    for number, (values, count) in enumerate(counts.items(), 1):
        size, id_size = len(separator.join(values)), len(str(number))
        saved += count * (size - id_size) - (id_size + size + 2)  # The lookup row has a separator and an ending.
    return Group([table.columns[at] for at in places], len(counts), saved)
