"""Rows of plain lines, of JSON Lines, and of an array in one JSON document."""

from collections.abc import Iterator
from io import BytesIO
from itertools import compress

import msgspec

from firstseen.errors import FirstseenError
from firstseen.files.batch import Rows
from firstseen.identity.paths import parse_path

DOCUMENT_BYTES_MAX = 2**30
_ITEMS_IN_BATCH = 2000


def plain_rows(blocks: Iterator[bytes]) -> Iterator[Rows]:
    """Every line is a row, an empty one too."""
    line = 1
    for block in blocks:
        raw = BytesIO(block).readlines()
        yield Rows(raw, list(range(line, line + len(raw))))
        line += len(raw)


def json_rows(blocks: Iterator[bytes]) -> Iterator[Rows]:
    """Every line that is not blank is a row."""
    line = 1
    for block in blocks:
        raw = block.splitlines(keepends=True)
        filled = [not row.isspace() for row in raw]
        yield Rows(list(compress(raw, filled)), list(compress(range(line, line + len(raw)), filled)))
        line += len(raw)


def item_rows(chunks: Iterator[bytes], name: str, each: str) -> Iterator[Rows]:
    """Every item of the array at the path `each` is a row, on one line and otherwise as it was spelled."""
    steps = () if each in (".", "$") else parse_path(each, "--each").steps
    document = bytearray()
    for chunk in chunks:
        document += chunk
        if len(document) > DOCUMENT_BYTES_MAX:
            raise FirstseenError(f"{name} is over 1 GiB, too large for --each. Turn it into JSON Lines first.")
    try:
        node = msgspec.Raw(document.removeprefix(b"\xef\xbb\xbf"))
        for step in steps:
            if isinstance(step, int):
                node = msgspec.json.decode(node, type=list[msgspec.Raw])[step]
            else:
                node = msgspec.json.decode(node, type=dict[str, msgspec.Raw])[step]
        items = msgspec.json.decode(node, type=list[msgspec.Raw])
    except (LookupError, msgspec.ValidationError):
        raise FirstseenError(f"{name} has no array at {each}. Give --each its path, or . for the top level.") from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise FirstseenError(f"{name} is not one JSON document ({error}). For JSON Lines, leave --each out.") from None
    for start in range(0, len(items), _ITEMS_IN_BATCH):
        texts = map(bytes, items[start : start + _ITEMS_IN_BATCH])
        # No JSON string holds a line break, so the space around one is never data.
        raw = [b"".join(map(bytes.strip, text.splitlines())) + b"\n" for text in texts]
        yield Rows(raw, list(range(start + 1, start + 1 + len(raw))))
