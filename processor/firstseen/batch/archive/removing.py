"""Removing files, and freeing the chunks that no other file needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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


def remove(store: Store, names: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> Removed:
    """Each step leaves the other files whole, and the next removal frees what this one did not. Advances by packs."""
    paths = {store.existing(name) for name in names}
    needed = _needed(store, [name for name in store.headers() if store.manifest(name) not in paths])
    before = store.size()
    for path in paths:
        path.unlink(missing_ok=True)
        sync_directory(path.parent)  # or a power cut could bring the name back without its chunks
    store.tidy()
    rewritten = set()
    # Whole packs go first: on a full disk, that makes the room to rewrite the others.
    for number in sorted(store.packs.numbers(), key=needed.__contains__):
        if number in needed:
            stored = store.packs.read(number)
            kept = [chunk if wanted else b"" for chunk, wanted in zip(stored, needed[number].tolist())]
            if sum(map(len, kept)) < sum(map(len, stored)):
                store.packs.write(number, kept)
                rewritten.add(number)
        else:
            store.packs.delete(number)
        advance(1)
    Index(store.index_directory, store.packs, stale=rewritten).save()
    return Removed(list(dict.fromkeys(names)), before - store.size())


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
