"""The fast path for plain lines: a set of 128-bit digests, worked a batch at a time, in about 25 bytes a line."""

from collections.abc import Collection
from io import BytesIO
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from firstseen.files.source import without_ending

_FIRST_SLOTS = 2**16
_REINSERT_BATCH = 2**15
_FEW = 16  # Below this many, a plain loop is quicker than another round of numpy calls.


class SeenLines:
    """Remembers lines by two independent 64-bit hashes.

    One is Python's own, SipHash under a key drawn for each process, so nobody can prepare two lines that collide.
    As in a dict, the digests lie end to end, and a table that is at most half full holds their numbers.
    """

    def __init__(self) -> None:
        self._digests = bytearray(16)  # Number 0 marks an empty slot.
        self._count = 1
        self._slots: NDArray[np.unsignedinteger] = np.zeros(_FIRST_SLOTS, np.uint32)

    def keep_new(self, block: bytes) -> tuple[bytes, int, int]:
        """Return the lines of a block that were never seen, how many lines it has, and how many are new."""
        lines = BytesIO(block).readlines()
        if b"\r" in block or not block.endswith(b"\n"):
            firsts: dict[bytes, bytes] = {}
            for line in lines:
                firsts.setdefault(without_ending(line) + b"\n", line)
            kept = list(compress(firsts.values(), self._add(firsts)))
        else:
            distinct = dict.fromkeys(lines)
            kept = list(compress(distinct, self._add(distinct)))
        return b"".join(kept), len(lines), len(kept)

    def _add(self, distinct: Collection[bytes]) -> bytes:
        """Add lines that differ from each other, and return a byte for each that says whether it is new."""
        self._make_room(len(distinct))
        digests = np.empty((len(distinct), 2), np.int64)
        digests[:, 0] = np.fromiter(map(hash, distinct), np.int64, len(distinct))
        digests[:, 1] = np.frombuffer(b"".join(map(xxh3_64_digest, distinct)), np.int64)
        new, places = self._find(digests[:, 0], digests[:, 1])
        self._digests += digests[new].tobytes()
        self._count += self._place(places[new], self._count)
        return new.tobytes()

    def _find(self, first: NDArray[np.int64], second: NDArray[np.int64]) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Return which digests are absent, and the empty slot where the search for each ended."""
        slots, mask = self._slots, len(self._slots) - 1
        known = np.frombuffer(self._digests, np.int64)
        new = np.ones(len(first), np.bool_)
        places = first & mask
        searching = np.flatnonzero(slots[places])
        while len(searching):
            at = places[searching]
            held = slots[at].astype(np.int64) * 2
            found = (known[held] == first[searching]) & (known[held + 1] == second[searching])
            new[searching[found]] = False
            places[searching] = at = (at + 1) & mask
            searching = searching[~found & (slots[at] != 0)]
        return new, places

    def _place(self, places: NDArray[np.int64], start: int) -> int:
        """Put the numbers from `start` on at these slots, or the next empty ones. Return how many there were."""
        slots, mask, count = self._slots, len(self._slots) - 1, len(places)
        numbers = np.arange(start, start + count, dtype=slots.dtype)
        while len(places) > _FEW:
            empty = slots[places] == 0
            slots[places[empty]] = numbers[empty]
            lost = slots[places] != numbers  # The slot was full, or two wanted it.
            places, numbers = (places[lost] + 1) & mask, numbers[lost]
        for place, number in zip(places.tolist(), numbers.tolist()):
            while slots[place]:
                place = (place + 1) & mask
            slots[place] = number
        return count

    def _make_room(self, more: int) -> None:
        size = len(self._slots)
        if 2 * (self._count + more) <= size:
            return
        while 2 * (self._count + more) > size:
            size *= 2
        del self._slots  # The table is made again from the digests, so two never exist at once.
        self._slots = np.zeros(size, np.uint32 if size <= 2**32 else np.uint64)
        firsts = np.frombuffer(self._digests, np.int64)[::2]
        for start in range(1, self._count, _REINSERT_BATCH):
            self._place(firsts[start : start + _REINSERT_BATCH] & (size - 1), start)
