"""The grid finds the rows and cells that the `csv` module does."""

import csv
import random

import pytest

from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.grid import Grid


def by_the_csv_module(block, dialect):
    """Each whole row's first line and cells, and whether the block has a fault or ends inside quotes."""
    reader = dialect.reader((line.decode() for line in block.splitlines(keepends=True)), strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, cells or [""]))
            line = reader.line_num + 1
    except csv.Error:
        return rows, True
    return rows, False


@pytest.mark.parametrize(
    "dialect", [Dialect(","), Dialect("§"), Dialect(" "), Dialect("\t", "none"), Dialect(",", "backslash")], ids=str
)
def test_random_text(dialect):
    draw, mark = random.Random(1), dialect.separator
    pieces = ["a", "é", "\0", " ", mark, mark, '"', '""', "\n", "\r\n", "\r", f'{mark}"', f'"{mark}', '"\n']
    pieces += ['a\\"a', "a\\\\a", "a\\,a"]  # The csv module reads an escape next to a closing quote in its own way.
    for _ in range(700):
        block = "".join(draw.choices(pieces, k=draw.randrange(1, 14))).encode()
        (rows, fails), grid = by_the_csv_module(block, dialect), Grid(block, dialect)
        assert (grid.broken is not None or grid.size < len(block)) == fails, block
        assert b"".join(grid.raw()) == block[: grid.size]
        grid = grid.take(slice(grid.broken))
        assert [(line, grid.row(index)) for index, line in enumerate(grid.lines)] == rows, block
        assert grid.column(1) == [[*cells, ""][1] for _, cells in rows], block


@pytest.mark.parametrize("dialect", [Dialect(","), Dialect(",", padded=True), Dialect(",", quotes_all=True)], ids=str)
@pytest.mark.parametrize("places", [[0, 1, 2], [0, 2], [1]])
def test_rows_have_one_hash_exactly_where_their_cells_are_equal(dialect, places):
    draw, cells = (
        random.Random(2),
        ["", '""', " ", "a", " a", '"a"', ' "a"', '" a"', "aa", "a\0", '"a,"', '"a"""', 'a"'],
    )
    rows = (",".join(draw.choices(cells, k=draw.randrange(1, 4))) + draw.choice(["\n", "\r\n"]) for _ in range(3000))
    grid = Grid("".join(rows).encode(), dialect)
    contents, hashes = list(zip(*grid.exact_columns(places))), grid.hashes(places).tolist()
    assert len(set(contents)) == len(set(hashes)) == len(set(zip(contents, hashes)))
