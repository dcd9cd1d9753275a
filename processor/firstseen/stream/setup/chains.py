"""Rebuilding a sliding window.

Under --sliding, a dropped copy keeps its key's window open. A chain is a run of one key's records in which each is less
than a window from the next. The copies in a chain that holds a published record must be journalled again with it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from firstseen.model.claims import pack_claims, time_of
from firstseen.model.records import Identities, Records
from firstseen.stream.entries import Copies, Entry

_KEYS_IN_AN_ENTRY = 10_000


@dataclass(slots=True)
class _Bucket:
    """One key's records within one window's length of time. Only the earliest, the latest and a published one count."""

    earliest: bytes
    latest: bytes
    published: bytes = b""


class Chains:
    """Collects records in any order. The caller sets the epoch and the time of the entries that it yields."""

    def __init__(self, window_ms: int, checksums: Mapping[str, int]) -> None:
        self._window_ms, self._checksums = window_ms, checksums
        self._buckets: dict[tuple[bytes, int], _Bucket] = {}

    def add(self, records: Records, found: Identities, published: Sequence[bool]) -> None:
        claims = pack_claims(records, found, self._checksums)
        for key, time, claim, is_published in zip(found.keys, found.times, claims, published):
            if key is None:
                continue
            bucket = self._buckets.setdefault((key, time // self._window_ms), _Bucket(claim, claim))
            bucket.earliest = min(bucket.earliest, claim, key=time_of)
            bucket.latest = max(bucket.latest, claim, key=time_of)
            bucket.published = claim if is_published else bucket.published

    def entries(self) -> Iterator[Entry]:
        """Yield the copies in each chain that has a published record. Of any other chain, readers have seen nothing."""
        copies: list[tuple[bytes, bytes]] = []
        for key, names in groupby(sorted(self._buckets), lambda name: name[0]):
            for chain in self._split([self._buckets[name] for name in names]):
                original = next((bucket.published for bucket in chain if bucket.published), b"")
                for bucket in chain if original else ():
                    original = bucket.published or original
                    copies += (
                        (key, claim + original) for claim in sorted({bucket.earliest, bucket.latest} - {original})
                    )
        for first in range(0, len(copies), _KEYS_IN_AN_ENTRY):
            keys, claims = map(list, zip(*copies[first : first + _KEYS_IN_AN_ENTRY]))
            yield Copies(epoch=0, at=0, keys=keys, values=claims)

    def _split(self, buckets: list[_Bucket]) -> list[list[_Bucket]]:
        chains: list[list[_Bucket]] = []
        for bucket in buckets:
            if not chains or time_of(bucket.earliest) - time_of(chains[-1][-1].latest) >= self._window_ms:
                chains.append([])
            chains[-1].append(bucket)
        return chains
