"""Whether records that share a key, yet differ, are one event sent again or several events of one entity.

A resend may get a new time, sender or delivery id. Anything else that differs is taken for another event. So is what
merely could be: a wrong "same" drops real data, and a wrong "different" only lets a copy through.
"""

import numpy as np

from firstseen.profile.fields import Field, Fields
from firstseen.profile.history import Column, first_of
from firstseen.profile.kinds import Kind

_RECORDS_A_KEY_MAX = 4  # A key with more on average is an entity's.
_PAIRS_MIN = 3
_SOON = 0.05  # of the rows that were read
_MOSTLY = 0.85


class Repeats:
    """The rows whose key came before (`later`), each with its key's first row (`earlier`)."""

    def __init__(self, fields: Fields, keys: Column) -> None:
        self._fields = fields
        firsts = first_of(keys, fields.scopes)
        self.later = np.flatnonzero((keys > 0) & (firsts != np.arange(len(keys))))
        self.earlier = firsts[self.later]
        self.coverage = float((keys > 0).mean())
        self._keys = int((keys > 0).sum()) - len(self.later)
        self._most_come_once = len(np.unique(self.earlier)) < self._keys / 2

    def differ(self, column: Column) -> Column:
        found: Column = column[self.earlier] != column[self.later]
        return found

    def may_change_in_resend(self, field: Field) -> bool:
        """Whether sending a record again could change this field as it changes here."""
        if len(self.later) > (_RECORDS_A_KEY_MAX - 1) * self._keys:
            return False
        changed = self.differ(field.numbers)
        old, new = field.numbers[self.earlier[changed]], field.numbers[self.later[changed]]
        if field.kind is Kind.TIME:
            return True
        if field.kind is Kind.ID:  # A delivery's id is its own, and a reference to a product is not.
            return len(np.unique(new)) > len(new) / 2
        if not self._most_come_once or field.kind is Kind.CONTENT:
            return False
        if field.kind is Kind.NUMBER:  # Attempts count up from one number.
            return len(np.unique(old)) == 1
        # Senders take turns, so a later record's sender sends first records too. `refunded` never comes first.
        return field.kind is Kind.HOST or np.isin(new, field.numbers[self.earlier]).mean() > _MOSTLY

    def are_resends(self, per_send: list[Field], shared: list[Field]) -> bool:
        """Whether the evidence is clear that rows which differ only in the `per_send` fields are copies."""
        changed = np.any([self.differ(it.numbers) for it in per_send], axis=0)
        earlier, later = self.earlier[changed], self.later[changed]
        if len(later) < _PAIRS_MIN or not self._most_come_once or not all(map(self._is_per_send, per_send)):
            return False
        if any(it.follows_the_log() for it in shared):
            return True
        # With no time of the event to go by, it takes an id, something else in common, and the timing of a retry or
        # of a replay. A customer who comes back has none of those timings.
        varied = [it for it in shared if len(it.values) > 2]
        has_id = any(it.kind is Kind.ID and len(it.values) > _MOSTLY * self._keys for it in varied)
        soon = np.median(later - earlier) < _SOON * len(self._fields)
        replayed = max(np.mean(np.diff(earlier) > 0), np.mean(np.diff(later) == 1)) > _MOSTLY
        return has_id and len(varied) > 1 and bool(soon or replayed)

    def _is_per_send(self, field: Field) -> bool:
        """A counter may be a version, and a word a type. An id that is ever sent twice is an event's own."""
        if field.kind is Kind.ID:
            return len(field.values) - 1 == np.count_nonzero(field.numbers)
        if field.kind is Kind.TIME:  # A time of sending is newer than any before it, unlike a changed due date.
            changed = self.differ(field.numbers)
            onward = field.numbers[self.later[changed]] > field.numbers[self.earlier[changed]]
            return bool(onward.mean() > _MOSTLY) and (len(field.values) < 10 or field.follows_the_log())
        return field.kind is Kind.HOST
