"""Judging the plain cases of a batch from a file all at once, so that `Lookup` need only go through the rest.

The plain cases are a key that nothing is known of, and a copy that meets a claim without changing it. A test holds the
result to that of `Lookup` alone. Files have one partition and no tombstones, and deliver no row twice.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from firstseen.batch.engine.digests import Numbers, digests_of
from firstseen.batch.engine.lookup import Outcome
from firstseen.batch.engine.packed import Matrix, PackedState, as_bytes, as_matrix, in_buckets
from firstseen.batch.engine.rule import Rule
from firstseen.model.claims import CLAIM_BYTES, CLAIMS
from firstseen.rules.changes import READING_AT
from firstseen.rules.window import within_window


class Sifted(NamedTuple):
    outcome: Outcome
    """The copies that were found. The claims of the kept rows are in the state already."""
    rest: list[int]
    """The indexes of the rows that have a key and are still to be judged."""


class _Batch(NamedTuple):
    """The rows that have a key."""

    keys: Sequence[Any]
    digests: Numbers
    claims: Matrix
    firsts: Numbers
    """For each row, the index of the batch's first row with its key."""
    leaders: Numbers
    """Those first rows, once each."""


class Sieve:
    """With `lists_claims`, an outcome's `to_save` has the claims that were made, for a state that outlives the run."""

    def __init__(self, state: PackedState, rule: Rule, *, lists_claims: bool) -> None:
        self._state, self._rule, self._lists_claims = state, rule, lists_claims

    def sift(self, keys: Sequence[bytes | None], rows: Sequence[bytes], readings: Sequence[bytes | None]) -> Sifted:
        """`rows` are the claims that the rows would make."""
        indexes, claims = np.arange(len(keys)), as_matrix(rows)
        if not all(keys):
            keyed = [index for index, key in enumerate(keys) if key]
            indexes, claims, keys = indexes[keyed], claims[keyed], list(filter(None, keys))
            readings = readings and list(map(readings.__getitem__, keyed))
        changes = self._rule.compares_readings
        if not keys or (changes and len(set(map(len, filter(None, readings)))) > 1):
            return Sifted(Outcome(), indexes.tolist())
        present: Sequence[Any] = keys
        firsts = np.fromiter(map(dict[bytes, int]().setdefault, present, count()), np.int64, len(keys))
        batch = _Batch(keys, digests_of(present), claims, firsts, np.flatnonzero(firsts == np.arange(len(keys))))
        outcome = Outcome()
        kept, copies, met = self._changes(batch, readings, outcome) if changes else self._first(batch, outcome)
        outcome.originals = dict(zip(indexes[copies].tolist(), as_bytes(met)))
        if self._rule.finds_conflicts:
            theirs, own = _fields(met)["fingerprint"], _fields(claims)["fingerprint"][copies]
            outcome.conflicts = indexes[copies[(theirs != 0) & (theirs != own)]].tolist()
        return Sifted(outcome, np.delete(indexes, np.concatenate([kept, copies])).tolist())

    def _first(self, batch: _Batch, outcome: Outcome) -> tuple[Numbers, Numbers, Matrix]:
        """Return the kept rows, the copies, and the claim that each copy met."""
        rule, state, free, slots = self._rule, self._state, batch.leaders, batch.digests
        buckets = np.zeros(len(slots), np.int64)
        if rule.has_buckets:
            buckets = _fields(batch.claims)["time"] // rule.window
            for step in (-1, 1):
                free = free[state.numbers_of(in_buckets(batch.digests[free], buckets[free] + step)) == 0]
            slots = in_buckets(slots, buckets)
        numbers, kept = self._claim(batch, free, slots, buckets, batch.claims, outcome)
        if rule.has_buckets:
            unknown = np.flatnonzero(numbers == 0)
            numbers[unknown] = state.numbers_of(slots[unknown])
        else:
            numbers = numbers[batch.firsts]
        numbers[kept] = 0
        # A bucket is a window wide, so any claim in a row's own bucket is within the window. A sliding one would move.
        copies = np.flatnonzero(numbers * (not rule.slides))
        return kept, copies, state.beginnings(numbers[copies], CLAIM_BYTES)[0]

    def _changes(self, batch: _Batch, readings: Sequence[Any], outcome: Outcome) -> tuple[Numbers, Numbers, Matrix]:
        times = _fields(batch.claims)["time"]
        states = np.hstack([batch.claims, times.astype("<i8")[:, None].view(np.uint8), as_matrix(readings)])
        numbers, kept = self._claim(batch, batch.leaders, batch.digests, np.zeros_like(times), states, outcome)
        held, lengths = self._state.beginnings(numbers[batch.firsts], states.shape[1])
        since = _fields(held[:, :CLAIM_BYTES])["time"]
        same = (lengths == states.shape[1]) & (held[:, READING_AT:] == states[:, READING_AT:]).all(axis=1)
        same &= (since <= times) & within_window(since, times, self._rule.window)
        # Any other row changes its key's state, and with it the verdicts on that key's other rows.
        unsettled = np.zeros(len(times), np.bool_)
        unsettled[batch.firsts[~same]] = True
        is_copy = ~unsettled[batch.firsts]
        is_copy[kept] = False
        return kept, np.flatnonzero(is_copy), held[is_copy, :CLAIM_BYTES]

    def _claim(
        self, batch: _Batch, rows: Numbers, slots: Numbers, buckets: Numbers, values: Matrix, outcome: Outcome
    ) -> tuple[Numbers, Numbers]:
        """Let these rows fill their slots if those are empty. Return the slots' numbers, and the rows that did."""
        numbers = np.zeros(len(slots), np.int64)
        numbers[rows], new = self._state.fill(slots.take(rows, axis=0), values.take(rows, axis=0))
        kept = rows[new]
        if self._lists_claims:
            keys = map(batch.keys.__getitem__, kept.tolist())
            outcome.to_save = dict(zip(zip(keys, buckets[kept].tolist()), as_bytes(values[kept])))
        return numbers, kept


def _fields(claims: Matrix) -> Any:
    return np.ascontiguousarray(claims).view(CLAIMS)[:, 0]
