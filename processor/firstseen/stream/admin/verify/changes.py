"""The promise of mode `changes`, checked by replaying each entity's records in the order in which they arrived.

An entity's state cannot be known where records are gone, or where timestamps leave the order of two partitions open.
So the replay carries every state that would explain the output so far, and finds fault only when none is left.
"""

import math
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from firstseen.stream.admin.verify.audit import Audit
from firstseen.stream.admin.verify.changelogs import LAST_TOMBSTONE


class Row(NamedTuple):
    key: bytes
    log: int
    id: int
    time: int
    timestamp: int
    arrival: int
    reading: bytes | None
    outcome: str | None
    scope: str
    tombstone: int | None
    """The id of the last tombstone of its Kafka key."""

    wanders: bool
    """Whether its entity also comes through another partition. A worker may then publish an unchanged reading."""

    overtaken: bool = False
    """As a state: whether an older reading was published after it, so that readers no longer hold this one."""


class Unknown(NamedTuple):
    """Some record that is gone, with a Kafka timestamp up to this one."""

    timestamp: float


State = Row | Unknown | None
_ANY_OTHER = -1  # stands for the partitions that the entity has not come through yet


def judge_changes(audit: Audit, unchanged: Callable[[bytes, bytes], bool]) -> None:
    rows = audit.rows(f"""
        SELECT key, log, id, time, timestamp, arrival, reading, outcome, scope, {LAST_TOMBSTONE},
            key IN (SELECT key FROM inputs WHERE scope != 'before' GROUP BY key HAVING min(log) < max(log)), 0
        FROM inputs i WHERE key IS NOT NULL AND scope IN ('before', 'decided') AND outcome IS NOT 'dead-letter'
        ORDER BY key, arrival, id""")
    replay = _Replay(audit, unchanged)
    for _, entity in groupby(map(Row._make, rows), attrgetter("key")):
        replay.judge(entity)


def _after_another_partition(states: set[State], published: Row) -> set[State]:
    """A record that another partition has published replaces each state that is older for certain."""

    def is_older(state: Row) -> bool:
        in_order = state.timestamp == state.arrival < published.arrival == published.timestamp
        return in_order or state.log == published.log

    left = {state for state in states if not (isinstance(state, Row) and is_older(state))}
    return left | {None if published.reading is None else published}


class _Replay:
    def __init__(self, audit: Audit, unchanged: Callable[[bytes, bytes], bool]) -> None:
        self._audit, self._unchanged = audit, unchanged
        self._windows = {audit.history.narrowest_ms, audit.history.widest_ms}

    def judge(self, entity: Iterable[Row]) -> None:
        """A partition's states are what a reader may have seen last when that partition's next record arrives."""
        gone_until = self._audit.input_gone_until
        states: dict[int, set[State]] = {_ANY_OTHER: {Unknown(gone_until) if gone_until > -math.inf else None}}
        for _, group in groupby(entity, attrgetter("arrival")):
            rows = list(group)
            for row in rows:
                states[row.log] = self._after(states.setdefault(row.log, states[_ANY_OTHER]), row)
            for row in rows:  # only now, since nothing orders two partitions' records of one millisecond
                if row.wanders and row.outcome == "kept":
                    for log in states.keys() - {row.log}:
                        states[log] = _after_another_partition(states[log], row)

    def _after(self, states: set[State], row: Row) -> set[State]:
        if row.scope == "before":  # a warm-up took it as published, if it lay within a window of the start
            return {None, row if row.reading is not None else None}
        if row.outcome is None and row.id <= self._audit.outcomes_gone_to[row.log]:
            if row.reading is not None:
                self._audit.doubt("output_removed")
            return {Unknown(max([row.timestamp, *(state.timestamp for state in states if state)]))}
        if self._audit.era.starts and not self._audit.is_of_era(row.id):  # a rebuild took what had been published
            return {None, row if row.reading is not None else None} if row.outcome == "kept" else states
        if row.reading is None:
            return {None, *(state for state in states if isinstance(state, Unknown))}
        return self._after_kept(states, row) if row.outcome == "kept" else self._after_dropped(states, row)

    def _after_kept(self, states: set[State], row: Row) -> set[State]:
        after: set[State] = {row} if row.wanders else set()
        for state in states:
            for window in self._windows:
                if state is None or row.timestamp - state.timestamp >= window:
                    after.add(row)
                elif isinstance(state, Unknown):
                    after |= {row, state}
                elif row.time < state.time:
                    after.add(state._replace(overtaken=True))
                    if self._audit.history.rekeyed:  # a rebuilt state is the last published record, however old
                        after.add(row)
                elif not self._repeats(state, row, window):
                    after.add(row)
        known = [state for state in states if isinstance(state, Row)]
        apart_ms = max((row.arrival - state.arrival for state in known), default=0)
        if after:
            expired = apart_ms >= min(self._windows) and not self._audit.history.young
            return after | {row} if expired else after
        if excuse := self._audit.excuse(row.key, apart_ms):
            self._audit.doubt(excuse)
        else:
            self._audit.rows("CREATE INDEX IF NOT EXISTS by_input ON outputs (input_id)")
            sink = self._audit.one("SELECT id FROM outputs WHERE input_id = ?", row.id)
            last = self._audit.place("inputs", max(state.id for state in known))
            self._audit.find("repeated", row.id, sink, f"has the value of {last}, its entity's last kept record")
        return {row}

    def _after_dropped(self, states: set[State], row: Row) -> set[State]:
        window = max(self._windows)
        after: set[State] = {
            state
            for state in states
            if state and row.timestamp - state.timestamp < window
            if isinstance(state, Unknown) or self._repeats(state, row, window)
        }
        if any(isinstance(state, Row) for state in after):
            self._audit.check_dropped(row.id, row.log, row.outcome)
        elif after:
            self._audit.doubt("original_removed")
        elif self._audit.is_indistinct(row.key):
            self._audit.doubt("indistinct")
        else:
            how = "marked as a duplicate" if row.outcome else "not in the output"
            self._audit.find("lost", row.id, None, f"{how}, and does not repeat what its readers saw last")
        return after or {row}

    def _repeats(self, kept: Row, row: Row, window: int) -> bool:
        if kept.overtaken or (kept.log == row.log and kept.id < (row.tombstone or 0)):
            return False
        same = kept.reading == row.reading or self._unchanged(kept.reading or b"", row.reading or b"")
        return same and 0 <= row.time - kept.time < window
