"""Under --sliding, a dropped copy prolongs its original's claim. The journal holds a copy as two claims: the one
that it would have made, and then its original's.

Of the copies in one window-long bucket of time, only the earliest and the latest matter: whatever is within a window of
another one is within a window of one of these.
"""

from collections.abc import Iterable, Mapping
from operator import add

from firstseen.model.claims import CLAIM_BYTES, Candidates, time_of

COPY_BYTES = 2 * CLAIM_BYTES  # this is a stored format


def original_of(copy: bytes) -> bytes:
    return copy[CLAIM_BYTES:]


def prolonging(
    candidates: Candidates, originals: Mapping[int, bytes], window_ms: int
) -> tuple[list[bytes], list[bytes]]:
    """Of a batch's dropped candidates, the keys and the copies that the journal needs."""
    keys, claims = list(map(candidates.keys.__getitem__, originals)), map(candidates.claims.__getitem__, originals)
    if len(set(keys)) == len(keys):  # each is its key's only copy here, so none lies between two others
        return keys, list(map(add, claims, originals.values()))
    outermost = Outermost(window_ms)
    outermost.add(zip(keys, claims, map(candidates.times.__getitem__, originals), originals.values()))
    return outermost.stored()


class Outermost:
    """For each key, original and bucket: the earliest and the latest copy."""

    def __init__(self, window_ms: int) -> None:
        self._window_ms = window_ms
        self._ends: dict[tuple[bytes, bytes, int], tuple[int, bytes, int, bytes]] = {}

    def add(self, copies: Iterable[tuple[bytes, bytes, int, bytes]]) -> None:
        """Each comes as its key, the claim that it would have made, its time and its original's claim."""
        ends, window = self._ends, self._window_ms
        for key, claim, time, original in copies:
            name = key, original, time // window
            if (held := ends.get(name)) is None:
                ends[name] = time, claim, time, claim
            elif time >= held[2]:
                ends[name] = held[0], held[1], time, claim
            elif time < held[0]:
                ends[name] = time, claim, held[2], held[3]

    def add_stored(self, keys: Iterable[bytes], copies: Iterable[bytes]) -> None:
        self.add((key, copy[:CLAIM_BYTES], time_of(copy), original_of(copy)) for key, copy in zip(keys, copies))

    def remove(self, keys: set[bytes]) -> None:
        self._ends = {name: held for name, held in self._ends.items() if name[0] not in keys}

    def stored(self) -> tuple[list[bytes], list[bytes]]:
        """The keys, and the copies as the journal holds them."""
        keys, copies = [], []
        for (key, original, _), (earliest, first, latest, last) in self._ends.items():
            if earliest < latest:
                keys.append(key)
                copies.append(first + original)
            keys.append(key)
            copies.append(last + original)
        return keys, copies
