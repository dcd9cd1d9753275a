"""Reading files back, and finding those that cannot be."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firstseen.batch.archive.disk import Damage
from firstseen.batch.archive.manifests import read_segments, sign
from firstseen.batch.archive.packs import by_pack
from firstseen.batch.archive.store import Store


@dataclass(frozen=True)
class Checked:
    files: int
    damaged: list[str]


def content(store: Store, name: str) -> Iterator[bytes]:
    """Yield a file's bytes, none before its signature has been checked. Raises Damage."""
    for segment in read_segments(store.existing(name)):
        chunks = store.packs.fetch(segment.pointers)
        data = b"".join(chunks)
        if sign(chunks, data) != segment.signature:
            raise Damage
        yield data


def check(store: Store, advance: Callable[[int], None] = lambda _: None) -> Checked:
    """Read each pack once, however many files share it, and follow every pointer. Advances by packs."""
    filled: dict[int, NDArray[np.bool_]] = {}

    def holds(number: int, slots: list[int]) -> bool:
        if number not in filled:
            filled[number] = np.fromiter(map(bool, store.packs.read(number)), bool)
            advance(1)
        return slots[-1] < len(filled[number]) and bool(filled[number][slots].all())

    def is_whole(name: str) -> bool:
        try:
            segments = read_segments(store.manifest(name))
            return all(holds(number, slots) for each in segments for number, _, slots in by_pack(each.pointers))
        except Damage:
            return False

    names = store.headers()
    return Checked(len(names), [name for name in names if not is_whole(name)])
