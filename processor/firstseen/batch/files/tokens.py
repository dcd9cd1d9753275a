"""Tokens in files. One is `"@firstseen:START:LENGTH:CHECKSUM"`, which is both a JSON value and a CSV cell.

It points to the bytes of its original, earlier in the same file. Data that spells the prefix gets a second colon.
"""

import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from firstseen.batch.files.source import ROW_BYTES_MAX, Source, whole_lines
from firstseen.errors import FirstseenError

_PREFIX = b'"@firstseen:'
_TOKEN = re.compile(_PREFIX + rb'(?!:)(?:([0-9]{1,18}):([0-9]{1,9}):([0-9a-f]{8})")?')


def escape(data: bytes) -> bytes:
    return data.replace(_PREFIX, _PREFIX + b":")


def token(start: int, length: int, checksum: int) -> bytes:
    return b'%s%d:%d:%08x"' % (_PREFIX, start, length, checksum)


def expand_file(path: str | Path, output: BinaryIO) -> int:
    """Copy what `pipe --on-duplicate token` wrote, with each token replaced by its original. `-` is standard input.

    Returns the number of tokens. Raises FirstseenError at one whose original is no longer in its place.
    """
    source = Source(path)
    tokens = lines = read = 0
    with ExitStack() as stack:
        spooled = not source.head or source.packed  # A stream has no head to look at.
        earlier: BinaryIO | None = stack.enter_context(TemporaryFile()) if spooled else None
        for block in whole_lines(source.chunks(), source.name, lone_cr=True):
            earlier = earlier or stack.enter_context(open(path, "rb"))
            if spooled:
                earlier.seek(read)
                earlier.write(block)
            for piece, match in _pieces(block):
                output.write(_unescape(piece))
                if match:
                    original = _original(earlier, match, read + match.start())
                    if original is None:
                        line = lines + block.count(b"\n", 0, match.start()) + 1
                        raise FirstseenError(
                            f"{source.name}, line {line}: this token's original is not in its place. The file was "
                            "cut, joined or edited after it was written. Expand it whole, as `pipe` wrote it."
                        )
                    output.write(_unescape(original))
                    tokens += 1
            output.flush()
            lines, read = lines + block.count(b"\n"), read + len(block)
    return tokens


def _pieces(block: bytes) -> Iterator[tuple[bytes, re.Match[bytes] | None]]:
    at = 0
    for match in _TOKEN.finditer(block):
        yield block[at : match.start()], match
        at = match.end()
    yield block[at:], None


def _original(file: BinaryIO, match: re.Match[bytes], before: int) -> bytes | None:
    if not match[1]:
        return None
    start, length = int(match[1]), int(match[2])
    if start + length > before or length > 2 * ROW_BYTES_MAX:
        return None
    file.seek(start)
    original = file.read(length)
    return original if zlib.crc32(original) == int(match[3], 16) else None


def _unescape(data: bytes) -> bytes:
    return data.replace(_PREFIX + b":", _PREFIX)
