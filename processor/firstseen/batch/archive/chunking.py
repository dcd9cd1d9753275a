"""Cutting a file by its content, so that a change in one place moves no cut elsewhere."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np
from fastcdc import fastcdc
from xxhash import xxh32_intdigest

SEGMENT_CHUNKS_MAX = 2**16
_SEGMENT_BYTES = 2**24
_BLOCK_BYTES = 2**20
_CHUNK_BYTES_MAX = 2**16
_ROW_BYTES_MIN = 6  # A chunk for every few blank lines would cost more than the lines.
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


def segments(file: BinaryIO) -> Iterator[list[bytes]]:
    """Yield a file's chunks, about 16 MB at a time. Everything else works on one such segment at once."""
    segment: list[bytes] = []
    size = 0
    for chunk in chain.from_iterable(_chunks(file)):
        segment.append(chunk)
        size += len(chunk)
        if size >= _SEGMENT_BYTES or len(segment) == SEGMENT_CHUNKS_MAX:
            yield segment
            segment, size = [], 0
    if segment:
        yield segment


def _chunks(file: BinaryIO) -> Iterator[list[bytes]]:
    first = file.read(_BLOCK_BYTES)
    is_text = b"\0" not in first[:8192] or first.startswith(_UTF16_MARKS)
    rest = b""
    for block in chain([first], iter(partial(file.read, _BLOCK_BYTES), b"")):
        chunks = _between_lines(rest + block) if is_text else _anywhere(rest + block, 8192)
        rest = chunks.pop() if chunks else b""  # It ends where the block does, which says nothing of the content.
        yield chunks
    if rest:
        yield [rest]


def _between_lines(data: bytes) -> list[bytes]:
    """Cut after two lines in five, and more often where lines are long. A line's hash decides."""
    lines = data.splitlines(keepends=True)
    lengths = np.fromiter(map(len, lines), np.int64, len(lines))
    hashes = np.fromiter(map(xxh32_intdigest, lines), np.int64, len(lines))
    cut = (hashes % 360 < np.maximum(lengths, 144)) & (lengths >= _ROW_BYTES_MIN)
    cut[-1:] = True
    ends = np.cumsum(lengths)[cut].tolist()
    chunks = [data[start:end] for start, end in zip([0, *ends], ends)]
    if max(map(len, chunks), default=0) <= _CHUNK_BYTES_MAX:
        return chunks
    # Text with no lines, such as one JSON document, still changes a record at a time, so its chunks stay small.
    return [
        piece for chunk in chunks for piece in (_anywhere(chunk, 512) if len(chunk) > _CHUNK_BYTES_MAX else [chunk])
    ]


def _anywhere(data: bytes, average_bytes: int) -> list[bytes]:
    return [data[cut.offset : cut.offset + cut.length] for cut in fastcdc(data, avg_size=average_bytes)]
