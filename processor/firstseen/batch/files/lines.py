"""Rows of plain lines."""

import re
from collections.abc import Iterator
from io import BytesIO

from firstseen.batch.files.batch import Rows
from firstseen.batch.files.documents import starts_document
from firstseen.errors import FirstseenError

_STARTS_A_CELL = (b"", b"\n", b",", b";", b"\t", b"|")
_NOT_QUOTE_OR_BREAK = bytes(set(range(256)) - set(b'"\n'))
_CELLS = rb'(?:(?:"(?:[^"\n]|"")*+"|[^",;\t|\n]*+)[,;\t|])'
# A cell that opens after a separator and runs over its line, or one that opens a line and closes on a later one.
_BROKEN_CELL = re.compile(
    rb'^%s++"(?:[^"\n]|"")*+\n(?:[^"]|"")*+(?:"[,;\t|\r\n]|"?\Z)|^"(?:[^"\n]|"")*+\n(?:[^"]|"")*+"(?:[,;\t|\r\n]|\Z)'
    % _CELLS,
    re.MULTILINE,
)


def plain_rows(blocks: Iterator[bytes]) -> Iterator[Rows]:
    """Every line is a row, an empty one too."""
    line = 1
    for block in blocks:
        raw = BytesIO(block).readlines()
        yield Rows(raw, list(range(line, line + len(raw))))
        line += len(raw)


def only_lines(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """Pass blocks on, but refuse records of several lines, which would lose the lines that they share."""
    started, may_be_table = False, None
    for block in blocks:
        if not started and starts_document(block):
            raise FirstseenError(
                f"{name} looks like JSON whose records are not lines. Add --format json, or --format raw to compare "
                "its lines."
            )
        started = started or not block.isspace()
        if may_be_table is None and (at := block.find(b'"')) >= 0:  # Logs and JSON Lines are ruled out here.
            may_be_table = block[max(at - 1, 0) : at] in _STARTS_A_CELL
        if may_be_table and _has_open_quote(block) and _BROKEN_CELL.search(block):
            raise FirstseenError(
                f"{name} looks like a table with a quoted cell of several lines. Add --format csv, or --format raw to "
                "compare its lines."
            )
        yield block


def _has_open_quote(block: bytes) -> bool:
    return b'"' in block and b'"' in block.translate(None, _NOT_QUOTE_OR_BREAK).replace(b'""', b"")
