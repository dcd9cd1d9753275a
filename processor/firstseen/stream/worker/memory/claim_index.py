"""Many claims, sorted so that a batch finds those near its records. All but the newest lie in temporary files.

SQLite would take several microseconds to add a claim and look a record up, which is more than the rest of a worker
spends on it. Sorted arrays take a tenth of that.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firstseen.errors import Unavailable
from firstseen.model.claims import CLAIM_BYTES, times_of
from firstseen.rules.window import within_window
from firstseen.settings import FOREVER

SEGMENT_CLAIMS = 500_000
NO_DISK = (
    "Cannot write the index of shed keys to a temporary file ({cause}). Each worker has its own. "
    "Make room there, or set TMPDIR to a writable folder on a larger disk."
)
_FIELDS = [("check", "<i8"), ("time", "<i8"), ("made_at", "<i8"), ("forgets", "<u4")]
_MOST_BUCKETS = 2**60

Array = np.ndarray[Any, Any]


@dataclass
class _Segment:
    places: Array
    """Sorted. A place is a hash of the key plus the number of the claim's window, so neighbours lie side by side."""

    claims: Array
    buckets: tuple[int, int]
    """The least and the greatest number of a window."""

    made_until: int


class ClaimIndex:
    """A key is known by 126 bits of Python's own hash, which is quick, and good only within this process."""

    def __init__(self, window_ms: int, value_bytes: int = CLAIM_BYTES) -> None:
        self._claim = np.dtype([*_FIELDS, ("value", f"V{value_bytes}")])
        self._window_ms, self._salt = window_ms, os.urandom(8)
        self._filed: list[_Segment] = []
        self._newest: _Segment | None = None
        self._unsorted: list[_Segment] = []
        self._unsorted_claims = 0
        self._forgets = 0
        self._forgotten: dict[bytes, int] = {}  # by key: how many forgets there had been, with its own

    def __len__(self) -> int:
        return sum(len(segment.places) for segment in self._segments) + self._unsorted_claims

    def add(self, keys: Sequence[bytes], values: Sequence[bytes], made_at: int | Sequence[int]) -> Array:
        """Add claims, which were journalled at one time or each at its own, and return their records' times."""
        if self._unsorted_claims + (len(self._newest.places) if self._newest else 0) >= SEGMENT_CLAIMS:
            self._sort()
            assert self._newest
            self._filed.append(_to_file(self._newest))
            self._newest = None
        claims = np.empty(len(keys), self._claim)
        claims["check"], claims["time"], claims["forgets"] = self._checks(keys), times_of(values), self._forgets
        claims["value"] = np.frombuffer(b"".join(values), self._claim["value"])
        claims["made_at"], buckets = made_at, self._buckets(claims["time"])
        self._unsorted.append(
            _Segment(_hashes(keys) + buckets, claims, (buckets.min(), buckets.max()), np.max(made_at))
        )
        self._unsorted_claims += len(keys)
        return claims["time"]

    def forget(self, keys: Sequence[bytes]) -> None:
        """Void the claims of these keys so far."""
        self._forgets += 1
        self._forgotten |= dict.fromkeys(keys, self._forgets)

    def expire(self, made_before: int) -> None:
        """Free the segments that hold only claims made before then."""
        self._sort()
        self._filed = [segment for segment in self._filed if segment.made_until >= made_before]
        if self._newest and self._newest.made_until < made_before:
            self._newest = None
        if not self._segments:
            self._forgotten = {}

    def near(self, keys: Sequence[bytes], times: Sequence[int], made_since: int = 0) -> set[tuple[bytes, bytes]]:
        """Return the value and key of each claim that is less than a window from a record of that key.

        Keys may share a value, where the records' places in the input are unknown.
        """
        self._sort()
        record_times = np.fromiter(times, np.int64, len(times))
        buckets = self._buckets(record_times)
        places = _hashes(keys) + buckets
        order = np.argsort(places)  # sorted searches stay in the processor's caches
        places, buckets = places[order], buckets[order]
        found: set[tuple[bytes, bytes]] = set()
        for segment in self._segments:
            asking = np.flatnonzero((buckets >= segment.buckets[0] - 1) & (buckets <= segment.buckets[1] + 1))
            for indexes, claims in _around(segment, places[asking], order[asking]):
                if self._window_ms != FOREVER:
                    close = within_window(claims["time"], record_times[indexes], self._window_ms)
                    indexes, claims = indexes[close], claims[close]
                found.update(self._standing(list(map(keys.__getitem__, indexes.tolist())), claims, made_since))
        return found

    def _standing(self, keys: list[bytes], claims: Array, made_since: int) -> Iterator[tuple[bytes, bytes]]:
        standing = (self._checks(keys) == claims["check"]) & (claims["made_at"] >= made_since)
        if self._forgotten:
            standing &= claims["forgets"] >= np.array([self._forgotten.get(key, 0) for key in keys], np.int64)
        values = claims["value"].tolist()
        return ((values[index], keys[index]) for index in np.flatnonzero(standing).tolist())

    @property
    def _segments(self) -> list[_Segment]:
        return [*self._filed, self._newest] if self._newest else self._filed

    def _sort(self) -> None:
        if not self._unsorted:
            return
        parts = [self._newest, *self._unsorted] if self._newest else self._unsorted
        places = np.concatenate([part.places for part in parts])
        order = np.argsort(places)
        buckets = min(part.buckets[0] for part in parts), max(part.buckets[1] for part in parts)
        claims = np.concatenate([part.claims for part in parts]).take(order)
        self._newest = _Segment(places[order], claims, buckets, max(part.made_until for part in parts))
        self._unsorted, self._unsorted_claims = [], 0

    def _buckets(self, times: Array) -> Array:
        if self._window_ms == FOREVER:
            return np.zeros(len(times), np.int64)
        buckets: Array = np.clip(times // self._window_ms, -_MOST_BUCKETS, _MOST_BUCKETS)
        return buckets

    def _checks(self, keys: Sequence[bytes]) -> Array:
        return np.fromiter(map(hash, map(self._salt.__add__, keys)), np.int64, len(keys))


def _hashes(keys: Sequence[bytes]) -> Array:
    """Two bits short, so that a window's number can be added."""
    hashes: Array = np.fromiter(map(hash, keys), np.int64, len(keys)) >> 2
    return hashes


def _around(segment: _Segment, places: Array, indexes: Array) -> Iterator[tuple[Array, Array]]:
    """Yield indexes, each with a claim at or beside its place: every index's first, then its second, and so on."""
    at = np.searchsorted(segment.places, places - 1)
    while True:
        hit = (at < len(segment.places)) & (segment.places.take(at, mode="clip") <= places + 1)
        if not hit.any():
            return
        at, places, indexes = at[hit], places[hit], indexes[hit]
        yield indexes, segment.claims.take(at)
        at = at + 1


def _to_file(segment: _Segment) -> _Segment:
    """The file has no name, so it goes with the segment or the process. The kernel caches as much of it as it can."""
    try:
        with tempfile.TemporaryFile(prefix="firstseen-") as file:
            file.write(segment.places.data)
            file.write(segment.claims.view(np.uint8).data)
            file.flush()
            mapped = np.asarray(np.memmap(file, np.uint8, "r"))
    except OSError as error:
        raise Unavailable(NO_DISK.format(cause=error.strerror)) from None
    split = segment.places.nbytes
    return _Segment(
        mapped[:split].view(np.int64), mapped[split:].view(segment.claims.dtype), segment.buckets, segment.made_until
    )
