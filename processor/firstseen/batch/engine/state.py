"""Where claims wait between batches."""

import time
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from operator import itemgetter
from typing import Protocol

Slot = tuple[bytes, int]
"""A key and a bucket of time. Buckets are a window wide, so a key with many claims costs no more to look up."""


class State(Protocol):
    """A slot holds claims laid end to end or, in mode `changes`, an entity's state. Either call may be repeated."""

    def find(self, keys: Sequence[bytes], buckets: Sequence[int], steps: Sequence[int]) -> dict[Slot, bytes]:
        """Return what is held for each key, in the buckets that lie these steps from the one beside it."""

    def save(self, values: Mapping[Slot, bytes]) -> None:
        """Replace what these slots hold."""


class RecentState:
    """For an input that may never end. A slot lives for between one and two times `retain_ms`.

    As in Redis, that goes by the clock and never by the records' times, so late records are judged like any other.
    With `renew`, finding a slot starts its life again.
    """

    def __init__(self, retain_ms: int, *, renew: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._retain_s, self._renew, self._clock = retain_ms / 1000, renew, clock
        self._young: dict[Slot, bytes] = {}
        self._old: dict[Slot, bytes] = {}
        self._young_keys: set[bytes] = set()  # Most keys are new, and these sets say so quicker than their slots do.
        self._old_keys: set[bytes] = set()
        self._young_since = clock()

    def __len__(self) -> int:
        return len(self._young.keys() | self._old.keys())

    def find(self, keys: Sequence[bytes], buckets: Sequence[int], steps: Sequence[int]) -> dict[Slot, bytes]:
        self._age()
        found: dict[Slot, bytes] = {}
        for held, known in ((self._old, self._old_keys), (self._young, self._young_keys)):
            pairs = compress(zip(keys, buckets), map(known.__contains__, keys)) if known else ()
            slots = [(key, bucket + step) for key, bucket in pairs for step in steps]
            found |= {slot: held[slot] for slot in filter(held.__contains__, slots)}
        if self._renew:
            self.save(found)
        return found

    def save(self, values: Mapping[Slot, bytes]) -> None:
        self._age()
        self._young.update(values)
        self._young_keys.update(map(itemgetter(0), values))

    def _age(self) -> None:
        now = self._clock()
        age = now - self._young_since
        if age >= self._retain_s:
            self._old, self._old_keys = (self._young, self._young_keys) if age < 2 * self._retain_s else ({}, set())
            self._young, self._young_keys, self._young_since = {}, set(), now
