"""Which pack may hold a chunk, by the chunk's SHA-256.

An entry is only a hint: a chunk counts as stored once its bytes have been read back from the pack and compared. So a
damaged index or a clash of signatures costs space at worst, and the index can always be made again from the packs.
"""

import secrets
from collections.abc import Collection, Iterable
from hashlib import sha256
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_hexdigest

from firstseen.batch.archive.disk import Damage, reading, replacing
from firstseen.batch.archive.packs import Packs

Entries = NDArray[np.uint64]
"""The first 40 bits of a signature, then a pack's number."""

PACK_NUMBER_MAX = 2**24 - 1
_PACK = np.uint64(PACK_NUMBER_MAX)
_RUN_ENTRIES = 2**21  # 16 MB, which is all of the index that is ever in memory
_ENTRY = np.dtype("<u8")


def signatures(chunks: Iterable[bytes]) -> Entries:
    digests = b"".join([sha256(chunk).digest() for chunk in chunks])
    return np.frombuffer(digests, ">u8")[::4].astype(np.uint64) & ~_PACK


class Index:
    """Sorted runs of entries, each in a file that is named by its checksum. A pack's entries are all in one run."""

    def __init__(self, directory: Path, packs: Packs, stale: Collection[int] = ()) -> None:
        """Open the index, and make it agree with the packs, of which the `stale` ones have been rewritten."""
        self._directory = directory
        self._runs: list[Path] = []
        self._superseded: list[Path] = []
        self._recent: list[Entries] = [np.empty(0, _ENTRY)]
        numbers = packs.numbers()
        trusted = np.zeros(PACK_NUMBER_MAX + 1, bool)
        trusted[list(numbers.difference(stale))] = True
        covered = np.zeros(PACK_NUMBER_MAX + 1, bool)
        for path in list(directory.glob("*.run")):
            entries = _read(path)
            packs_named = (entries & _PACK).view(np.int64)
            keep = trusted[packs_named]
            covered[packs_named] = True
            if len(entries) >= _RUN_ENTRIES and keep.all():
                self._runs.append(path)
            else:
                self._superseded.append(path)
                self._extend(entries[keep])
        for number in sorted(numbers):
            if not (covered[number] and trusted[number]):
                self.add(number, signatures(filter(None, packs.read(number))))

    def add(self, number: int, signed: Entries) -> None:
        self._extend(signed | np.uint64(number))

    def find(self, signed: Entries) -> set[int]:
        """Return the packs that may hold chunks with these signatures."""
        wanted = np.sort(signed)
        found = _search(self._merge_recent(), wanted)
        for path in self._runs:
            found |= _search(np.memmap(path, _ENTRY, "r"), wanted)
        return found

    def save(self) -> None:
        entries = self._merge_recent()
        # A crash just here leaves packs with no entries, which the next opening makes again. The other order would
        # leave entries twice over for good.
        while self._superseded:
            self._superseded.pop().unlink()
        if len(entries):
            path = self._directory / f"{secrets.token_hex(4)}-{xxh3_64_hexdigest(entries.data)}.run"
            with replacing(path) as file:
                file.write(entries.data)
            self._runs.append(path)
        self._recent = [np.empty(0, _ENTRY)]

    def _extend(self, entries: Entries) -> None:
        self._recent.append(np.sort(entries))
        if sum(map(len, self._recent)) >= _RUN_ENTRIES:
            self.save()

    def _merge_recent(self) -> Entries:
        if len(self._recent) > 1:
            self._recent = [np.concatenate(self._recent, dtype=_ENTRY)]
            self._recent[0].sort(kind="stable")  # which merges the parts that are in order already
        return self._recent[0]


def _read(path: Path) -> Entries:
    try:
        with reading(path) as file:
            data = file.read()
    except Damage:
        data = b""
    return np.frombuffer(data if path.stem.endswith(xxh3_64_hexdigest(data)) else b"", _ENTRY)


def _search(run: Entries, wanted: Entries) -> set[int]:
    found: set[int] = set()
    places = np.searchsorted(run, wanted)
    while len(places):  # One signature may have several entries, side by side.
        inside = places < len(run)
        places, wanted = places[inside], wanted[inside]
        hit = (run[places] & ~_PACK) == wanted
        found.update((run[places[hit]] & _PACK).tolist())
        places, wanted = places[hit] + 1, wanted[hit]
    return found
