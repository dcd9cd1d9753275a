"""Finding what is left of a stretch of the journal once only the last entry of each key counts.

The last ones are found by sorting hashes in memory. A temporary SQLite table would be plainer, but with 500,000
entities it takes eight times the CPU, which is about as much as all the rest that a worker does for a changed reading.
"""

import secrets
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import compress
from typing import Any

import numpy as np

from firstseen.stream.entries import Barriers, Entry, Forget
from firstseen.stream.journal.replay import Forgets

_SORTED_AT_ONCE = 500_000
_KEYS_IN_AN_ENTRY = 4000


def compacted(read: Callable[[], Iterable[Entry]], epoch: int) -> Iterator[Entry | None]:
    """Read the entries twice, and yield fewer that stand for them. None comes wherever the caller may pause.

    Each new entry has the time of the latest one that was read before it was full.
    """
    survives = yield from _last_of_each_key(Forgets().standing(read()))
    made, seen = 0, 0
    unfinished: dict[type[Entry], Entry] = {}
    for entry in Forgets().standing(read()):
        chosen = survives[seen : seen + len(entry.keys)].tolist()
        seen, made = seen + len(entry.keys), max(made, entry.at)
        if isinstance(entry, Forget):  # it may void a state that was in flight, and `verify` needs it
            yield entry
            continue
        live = [last and bool(value) for last, value in zip(chosen, entry.values)]
        joined = unfinished.setdefault(type(entry), type(entry)(epoch=epoch, at=0, keys=[], values=[]))
        joined.keys += compress(entry.keys, live)
        joined.values += compress(entry.values, live)
        joined.at = made
        yield unfinished.pop(type(entry)) if len(joined.keys) >= _KEYS_IN_AN_ENTRY else None
    yield from (joined for joined in unfinished.values() if joined.keys)


def _last_of_each_key(entries: Iterable[Entry]) -> Generator[None, None, "np.ndarray[Any, Any]"]:
    """For each key of each entry, whether nothing after it is about that key. This takes 17 bytes for each."""
    salt = secrets.token_bytes(8)
    pairs = [np.empty((2, 0), np.int64)]
    for entry in entries:
        salted = salt + (b"barrier" if isinstance(entry, Barriers) else b"")
        pairs.append(np.array([[*map(hash, entry.keys)], [*map(hash, map(salted.__add__, entry.keys))]], np.int64))
        yield
    hashes, checks = np.concatenate(pairs, axis=1)
    del pairs
    last, parts = np.ones(len(hashes), bool), len(hashes) // _SORTED_AT_ONCE + 1
    for part in range(parts):
        indexes = np.flatnonzero(hashes % parts == part)
        indexes = indexes[np.lexsort((checks[indexes], hashes[indexes]))]  # equal keys stay in the journal's order
        before, after = indexes[:-1], indexes[1:]
        last[before] = (hashes[before] != hashes[after]) | (checks[before] != checks[after])
        yield
    return last
