"""A table that numbers keys by their 128-bit digests, worked a batch at a time, in under 30 bytes a key."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

Numbers = NDArray[np.int64]

_FIRST_PLACES = 2**16
_FULL = 0.6
_REINSERT_BATCH = 2**15
_FEW = 16  # Below this many, a plain loop is quicker than another round of numpy calls.


def digests_of(keys: Collection[bytes]) -> Numbers:
    """Two independent 64-bit hashes of each key, which hold only in this process.

    One is Python's own, SipHash under a key drawn for each process, so nobody can prepare two keys that collide.
    """
    digests = np.empty((len(keys), 2), np.int64)
    digests[:, 0] = np.fromiter(map(hash, keys), np.int64, len(keys))
    digests[:, 1] = np.frombuffer(b"".join(map(xxh3_64_digest, keys)), np.int64)
    return digests


class DigestTable:
    """As in a dict, the digests lie end to end, and an open-addressed table holds their numbers, which start at 1.

    A digest's first half gives its first place, and its second half the stride to the next. Each round of a search
    costs several calls of numpy, and different strides keep the longest search short.
    """

    def __init__(self) -> None:
        self._digests = bytearray(16)  # Number 0 marks an empty place.
        self._count = 1
        self._places: NDArray[np.unsignedinteger] = np.zeros(_FIRST_PLACES, np.uint32)

    def find(self, digests: Numbers) -> Numbers:
        """Return each digest's number, or 0."""
        return self._places[self._search(digests)].astype(np.int64)

    def add(self, distinct: Numbers) -> tuple[Numbers, NDArray[np.bool_]]:
        """Add digests that differ from each other. Return their numbers, and which are new."""
        self._make_room(len(distinct))
        ends = self._search(distinct)
        numbers = self._places[ends].astype(np.int64)
        new = numbers == 0
        ends = ends[new]
        numbers[new] = np.arange(self._count, self._count + len(ends))
        self._digests += distinct.compress(new, axis=0).tobytes()
        self._insert(ends, distinct[:, 1][new] | 1, self._count)
        self._count += len(ends)
        return numbers, new

    def _search(self, digests: Numbers) -> Numbers:
        """Return the place of each digest, or the empty one where the search for it ended."""
        places, mask = self._places, len(self._places) - 1
        known, first, second = np.frombuffer(self._digests, np.int64), digests[:, 0], digests[:, 1]
        ends = first & mask
        searching, held = np.arange(len(ends)), places.take(ends)
        while len(taken := held.nonzero()[0]):
            searching, at = searching[taken], held[taken].astype(np.int64) * 2
            strides = second[searching]
            others = ((known.take(at) != first[searching]) | (known.take(at + 1) != strides)).nonzero()[0]
            searching = searching[others]
            ends[searching] = at = (ends[searching] + (strides[others] | 1)) & mask
            held = places.take(at)
        return ends

    def _insert(self, wanted: Numbers, strides: Numbers, start: int) -> None:
        """Put the numbers from `start` on at these places, or the next empty ones."""
        places, mask = self._places, len(self._places) - 1
        numbers = np.arange(start, start + len(wanted), dtype=places.dtype)
        while len(wanted) > _FEW:
            held = places.take(wanted)
            places[wanted] = np.where(held, held, numbers)
            lost = (places.take(wanted) != numbers).nonzero()[0]  # The place was full, or two wanted it.
            strides, numbers = strides[lost], numbers[lost]
            wanted = (wanted[lost] + strides) & mask
        for at, stride, number in zip(wanted.tolist(), strides.tolist(), numbers.tolist()):
            while places[at]:
                at = (at + stride) & mask
            places[at] = number

    def _make_room(self, more: int) -> None:
        size = len(self._places)
        if self._count + more <= size * _FULL:
            return
        while self._count + more > size * _FULL:
            size *= 2
        del self._places  # The table is made again from the digests, so two never exist at once.
        self._places = np.zeros(size, np.uint32 if size <= 2**32 else np.uint64)
        known = np.frombuffer(self._digests, np.int64).reshape(-1, 2)
        for start in range(1, self._count, _REINSERT_BATCH):
            some = known[start : start + _REINSERT_BATCH]
            self._insert(some[:, 0] & (size - 1), some[:, 1] | 1, start)
