"""The chunks themselves. A few rows alone hardly compress, so about a megabyte of chunks make one numbered pack.

A pointer names a pack and a slot in it, and never changes. The slot of a chunk that is freed or lost is empty.
"""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firstseen.batch.archive.disk import Damage, compress, decompress, reading, replacing

Numbers = NDArray[np.int64]

SLOT_BITS = 16
SLOT_MASK = 2**SLOT_BITS - 1
PACK_BYTES = 2**20
_HEAD = struct.Struct("<II")  # the pack's number, which shows up a file copied over another, and its count of slots


def by_pack(pointers: Numbers) -> Iterator[tuple[int, list[int], list[int]]]:
    """Yield each pack that the pointers lead to, with their places among `pointers` and their slots."""
    order = np.argsort(pointers, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(pointers[order] >> SLOT_BITS)) + 1):
        yield int(pointers[places[0]] >> SLOT_BITS), places.tolist(), (pointers[places] & SLOT_MASK).tolist()


class Packs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def numbers(self) -> set[int]:
        return {int(path.stem) for path in self._directory.glob("*.zst") if path.stem.isdecimal()}

    def read(self, number: int) -> list[bytes]:
        """Return a pack's chunks by slot, or none at all if it is missing or fails its checksum."""
        try:
            with reading(self._path(number)) as file:
                data = decompress(file.read())
                found, count = _HEAD.unpack_from(data)
        except Damage:
            return []
        if found != number:
            return []
        start = _HEAD.size + 4 * count
        ends = (start + np.cumsum(np.frombuffer(data, "<u4", count, _HEAD.size), dtype=np.int64)).tolist()
        return [data[begin:end] for begin, end in zip([start, *ends], ends)]

    def write(self, number: int, chunks: list[bytes]) -> None:
        lengths = np.fromiter(map(len, chunks), "<u4", len(chunks))
        with replacing(self._path(number)) as file:
            file.write(compress(b"".join([_HEAD.pack(number, len(chunks)), lengths.tobytes(), *chunks])))

    def delete(self, number: int) -> None:
        self._path(number).unlink()

    def fetch(self, pointers: Numbers) -> list[bytes]:
        """Return the chunks that the pointers lead to, reading each pack once. Raises Damage if one is lost."""
        chunks = [b""] * len(pointers)
        for number, places, slots in by_pack(pointers):
            stored = self.read(number)
            if slots[-1] >= len(stored):
                raise Damage
            for place, slot in zip(places, slots):
                chunks[place] = stored[slot]
        if not all(chunks):
            raise Damage
        return chunks

    def refill(self, pointers: Numbers, chunks: list[bytes]) -> set[int]:
        """Put lost chunks back in their slots, which heals every file that points there. Return the packs mended."""
        mended = set()
        for number, places, slots in by_pack(pointers):
            stored = self.read(number)
            stored += [b""] * (slots[-1] + 1 - len(stored))
            if lost := [(place, slot) for place, slot in zip(places, slots) if stored[slot] != chunks[place]]:
                for place, slot in lost:
                    stored[slot] = chunks[place]
                self.write(number, stored)
                mended.add(number)
        return mended

    def _path(self, number: int) -> Path:
        return self._directory / f"{number:08}.zst"
