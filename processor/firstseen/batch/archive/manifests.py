"""An archived file: a header, then the pointers to its chunks, a segment at a time."""

import struct
import zlib
from collections.abc import Iterator
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firstseen.batch.archive.disk import Damage, compress, decompress, reading
from firstseen.batch.archive.packs import SLOT_BITS, Numbers

_HEADER = struct.Struct("<QQII32s")
_WORD = struct.Struct("<I")
HEADER_BYTES = _HEADER.size + _WORD.size


class Header(NamedTuple):
    size: int
    added_ms: int
    segments: int
    last_pack: int
    sha256: bytes

    def encode(self) -> bytes:
        fields = _HEADER.pack(*self)
        return fields + _WORD.pack(zlib.crc32(fields))


class Segment(NamedTuple):
    signature: bytes
    pointers: Numbers

    def encode(self) -> bytes:
        """Say which pack each chunk is in, and then how far it lies from the last one taken from that pack.

        Both are small numbers that repeat, even once a file's chunks come from the changes of a hundred days.
        """
        packs = self.pointers >> SLOT_BITS
        order = np.argsort(packs, kind="stable")
        numbers = np.concatenate([packs, np.diff(self.pointers[order] - (packs[order] << SLOT_BITS), prepend=0)])
        frame = compress(self.signature + numbers.astype("<i4").view(np.uint8).reshape(-1, 4).T.tobytes())
        return _WORD.pack(len(frame)) + frame

    @classmethod
    def decode(cls, frame: bytes) -> "Segment":
        data = decompress(frame)
        planes = np.frombuffer(data, np.uint8, offset=32).reshape(4, -1)
        packs, steps = np.ascontiguousarray(planes.T).view("<i4").reshape(2, -1).astype(np.int64)
        pointers = packs << SLOT_BITS
        pointers[np.argsort(packs, kind="stable")] += np.cumsum(steps)
        return cls(data[:32], pointers)


def sign(chunks: list[bytes], data: bytes) -> bytes:
    """Return the SHA-256 of a segment: of where its chunks end, and of `data`, which is all of them joined."""
    signature = sha256(np.fromiter(map(len, chunks), "<u4", len(chunks)).tobytes())
    signature.update(data)
    return signature.digest()


def read_header(path: Path) -> Header:
    with reading(path) as file:
        data = file.read(HEADER_BYTES)
        header = Header(*_HEADER.unpack_from(data))
    if header.encode() != data:
        raise Damage
    return header


def read_segments(path: Path) -> Iterator[Segment]:
    count = read_header(path).segments
    with reading(path) as file:
        file.seek(HEADER_BYTES)
        for _ in range(count):
            (length,) = _WORD.unpack(file.read(_WORD.size))
            yield Segment.decode(file.read(min(length, 2**22)))


def is_sound(path: Path) -> bool:
    try:
        for _ in read_segments(path):
            pass
    except Damage:
        return False
    return True
