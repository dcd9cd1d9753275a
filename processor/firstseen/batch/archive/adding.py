"""Adding a file, and healing the store from one that it has already."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import zip_longest
from typing import BinaryIO, Literal

import numpy as np

from firstseen.batch.archive.chunking import segments
from firstseen.batch.archive.disk import replacing
from firstseen.batch.archive.index import PACK_NUMBER_MAX, Index, signatures
from firstseen.batch.archive.manifests import HEADER_BYTES, Header, Segment, is_sound, read_segments, sign
from firstseen.batch.archive.packs import PACK_BYTES, SLOT_BITS, Numbers, Packs
from firstseen.batch.archive.store import Store
from firstseen.errors import FirstseenError

Segments = Iterator[tuple[list[bytes], bytes]]  # chunks, and the same bytes joined


@dataclass(frozen=True)
class Added:
    name: str
    outcome: Literal["added", "unchanged", "healed"]
    size: int
    stored_bytes: int
    """How much the store has grown."""
    sha256: str


def add(store: Store, name: str, file: BinaryIO, advance: Callable[[int], None] = lambda _: None) -> Added:
    """Archive a file under a name that is new, or that holds the same bytes and may need healing."""
    path, last_pack = store.manifest(name), store.tidy()
    before, known = store.size(), store.headers().get(name)
    outcome: Literal["added", "unchanged", "healed"] = "healed" if path.exists() else "added"
    if known and is_sound(path):
        header = known
        outcome = "healed" if _refill(store, name, _read(file, advance)) else "unchanged"
    else:
        try:
            header = _write(store, name, _read(file, advance), last_pack, known)
        except BaseException:
            with suppress(OSError):  # The next writer tidies too.
                store.tidy()
            raise
    return Added(name, outcome, header.size, store.size() - before, header.sha256.hex())


def _read(file: BinaryIO, advance: Callable[[int], None]) -> Segments:
    before = os.fstat(file.fileno())
    for chunks in segments(file):
        data = b"".join(chunks)
        yield chunks, data
        advance(len(data))
    after = os.fstat(file.fileno())
    if stat.S_ISREG(after.st_mode) and (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise FirstseenError("The file changed while it was read, so it was not archived. Add it once it is complete.")


def _name_taken(name: str) -> FirstseenError:
    return FirstseenError(
        f"The archive has other content under the name {name!r}. Give this file a name of its own with --as."
    )


def _refill(store: Store, name: str, source: Segments) -> bool:
    mended: set[int] = set()
    for archived, read in zip_longest(read_segments(store.manifest(name)), source):
        if archived is None or read is None or archived.signature != sign(*read):
            raise _name_taken(name)
        mended |= store.packs.refill(archived.pointers, read[0])
    if mended:
        Index(store.index_directory, store.packs, stale=mended).save()
    return bool(mended)


def _write(store: Store, name: str, source: Segments, last_pack: int, known: Header | None) -> Header:
    """The manifest appears last, once all that it points to is on disk."""
    index = Index(store.index_directory, store.packs)
    whole, size, count, highest = sha256(), 0, 0, 0
    with replacing(store.manifest(name)) as manifest, ThreadPoolExecutor(2) as threads:
        packer = _Packer(store.packs, index, last_pack, threads)
        manifest.seek(HEADER_BYTES)
        for chunks, data in source:
            pointers = packer.place(chunks)
            manifest.write(Segment(sign(chunks, data), pointers).encode())
            whole.update(data)
            size, count, highest = size + len(data), count + 1, max(highest, int(pointers.max()) >> SLOT_BITS)
        packer.wait()
        index.save()
        if known and known.sha256 != whole.digest():
            raise _name_taken(name)
        header = Header(size, known.added_ms if known else time.time_ns() // 10**6, count, highest, whole.digest())
        manifest.seek(0)
        manifest.write(header.encode())
    return header


class _Packer:
    """Finds chunks in the store, and writes the others to new packs while the next segment is being cut."""

    def __init__(self, packs: Packs, index: Index, last_pack: int, threads: Executor) -> None:
        self._packs, self._index, self._last_pack, self._threads = packs, index, last_pack, threads
        self._writing: list[Future[None]] = []

    def place(self, chunks: list[bytes]) -> Numbers:
        """Return a pointer for each chunk."""
        self.wait()
        pointers = dict.fromkeys(chunks, 0)  # No pack has the number 0.
        # Chunks that were stored together come back together, so a few lead to most of the rest, unhashed.
        searched = self._index.find(signatures(chunks[::64]))
        self._find(pointers, searched)
        unknown = [chunk for chunk, pointer in pointers.items() if not pointer]
        signed = signatures(unknown)
        self._find(pointers, self._index.find(signed) - searched)

        new = np.flatnonzero([not pointers[chunk] for chunk in unknown])
        ends = np.cumsum(np.fromiter(map(len, unknown), np.int64, len(unknown))[new])
        for places in np.split(new, np.flatnonzero(np.diff(ends // PACK_BYTES)) + 1) if len(new) else ():
            number, pack = self._next_number(), [unknown[place] for place in places.tolist()]
            pointers.update(zip(pack, range(number << SLOT_BITS, (number + 1) << SLOT_BITS)))
            self._writing.append(self._threads.submit(self._packs.write, number, pack))
            self._index.add(number, signed[places])
        return np.fromiter(map(pointers.__getitem__, chunks), np.int64, len(chunks))

    def wait(self) -> None:
        while self._writing:
            self._writing.pop().result()

    def _find(self, pointers: dict[bytes, int], numbers: set[int]) -> None:
        for number in sorted(numbers):
            for pointer, chunk in enumerate(self._packs.read(number), number << SLOT_BITS):
                if chunk in pointers:
                    pointers[chunk] = pointer

    def _next_number(self) -> int:
        if self._last_pack == PACK_NUMBER_MAX:
            raise FirstseenError(f"The archive has used all its {PACK_NUMBER_MAX:,} packs. Start another.")
        self._last_pack += 1
        return self._last_pack
