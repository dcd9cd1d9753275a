"""Removing files, and freeing the chunks that no other file needs."""

import errno
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from firstseen.batch.archive.disk import Damage, sync_directory
from firstseen.batch.archive.index import Index
from firstseen.batch.archive.manifests import read_segments
from firstseen.batch.archive.packs import by_pack
from firstseen.batch.archive.store import Store
from firstseen.errors import FirstseenError


@dataclass(frozen=True)
class Removed:
    removed: list[str]
    freed_bytes: int
    packs_left: int
    """Those that still hold chunks of no file, because the disk had no room to rewrite them."""


def remove(store: Store, names: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Removed:
    """Each step leaves the other files whole, and the next removal frees what this one did not. Advances by packs.

    Names that are all gone already are no mistake if chunks are left to free, since a removal was then cut short.
    """
    is_repeat = not any(store.manifest(name).exists() for name in names)
    paths = set() if is_repeat else {store.existing(name) for name in names}
    needed = _needed(store, [name for name in store.headers() if store.manifest(name) not in paths])
    before = store.size()
    for path in paths:
        path.unlink(missing_ok=True)
        sync_directory(path.parent)  # or a power cut could bring the name back without its chunks
    store.tidy()
    rewritten, without_room = set(), 0
    # Whole packs go first: on a full disk, that makes the room to rewrite the others.
    for number in sorted(store.packs.numbers(), key=needed.__contains__):
        if number in needed:
            stored = store.packs.read(number)
            kept = [chunk if wanted else b"" for chunk, wanted in zip(stored, needed[number].tolist())]
            if sum(map(len, kept)) < sum(map(len, stored)):
                rewritten.add(number)
                without_room += not _finds_room(partial(store.packs.write, number, kept))
        else:
            store.packs.delete(number)
        advance(1)
    if is_repeat and not rewritten and store.size() == before:
        store.existing(names[0])
    # Whoever opens the index next makes what it lacks.
    _finds_room(lambda: Index(store.index_directory, store.packs, stale=rewritten).save())
    return Removed([] if is_repeat else list(dict.fromkeys(names)), before - store.size(), without_room)


def _finds_room(write: Callable[[], None]) -> bool:
    try:
        write()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def _needed(store: Store, names: list[str]) -> dict[int, NDArray[np.bool_]]:
    """Mark the slots that these files point to."""
    needed: dict[int, NDArray[np.bool_]] = {}
    for name in names:
        try:
            for segment in read_segments(store.manifest(name)):
                for number, _, slots in by_pack(segment.pointers):
                    marks = needed.get(number, np.zeros(0, bool))
                    needed[number] = np.pad(marks, (0, max(0, slots[-1] + 1 - len(marks))))
                    needed[number][slots] = True
        except Damage:
            raise FirstseenError(
                f"Nothing was removed: the list of chunks of {name!r} is damaged, so there is no telling which it "
                "needs. Add that file again to heal it or, if you have no copy, remove it as well."
            ) from None
    return needed
