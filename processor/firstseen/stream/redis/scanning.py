"""Going through all of Redis's keys without holding up its other clients."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from firstseen.stream.redis.link import Link

PAGE_KEYS = 500
"""How many keys go into one command. Redis then finishes it in about half a millisecond."""

_SLICE_S = 0.02
_PAUSE_S = 0.002

_Item = TypeVar("_Item")


class Pace:
    """Call it between commands. It pauses once a slice of time has been used."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._began >= _SLICE_S:
            time.sleep(_PAUSE_S)
            self._began = time.monotonic()


def scan(link: Link, glob: bytes | None, select: Callable[[list[bytes]], list[_Item]]) -> Iterator[list[_Item]]:
    """Pass once over every primary, and yield what `select` makes of each page of names. A name may come twice.

    `select` runs while Redis finds the next page.
    """
    options = ("COUNT", PAGE_KEYS, *(("MATCH", glob) if glob else ()))
    pace = Pace()
    for node in link.nodes:
        cursor, names = link.call(node, "SCAN", 0, *options)
        while cursor != b"0":
            receive = link.send([(node, ("SCAN", cursor, *options))])
            selected = select(names)
            cursor, names = link.checked(receive())[0]
            yield selected
            pace()
        yield select(names)


def pages(items: Sequence[_Item], size: int = PAGE_KEYS) -> Iterator[Sequence[_Item]]:
    """Yield the items a command's worth at a time, with pauses."""
    pace = Pace()
    for first in range(0, len(items), size):
        yield items[first : first + size]
        pace()
