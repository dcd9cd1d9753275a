"""The rule of mode `changes`: keep a record unless it repeats its entity's last kept value."""

import struct
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from itertools import count
from typing import TypeVar

from firstseen.model.claims import (
    CLAIM_BYTES,
    SOURCE_AND_TIME,
    UNKNOWN_PARTITION,
    Candidates,
    Verdicts,
    source_and_offset,
)

# A state is the kept record's claim, its Kafka timestamp, then its reading. This is a stored format.
_TIMESTAMP = struct.Struct("<q")
READING_AT = CLAIM_BYTES + _TIMESTAMP.size
_STATE_HEAD = struct.Struct(SOURCE_AND_TIME.format + "q").unpack_from
_LIKE_NO_READING = b"\0"

ELSEWHERE = b""
"""In place of a reading: this is another worker's record. It gets no verdict, but it ends its entity's state."""

_Item = TypeVar("_Item")


def judge_changes(
    candidates: Candidates,
    states: MutableMapping[bytes, bytes],
    window_ms: int,
    unchanged: Callable[[bytes, bytes], bool],
) -> Verdicts:
    """Judge in order, updating `states`, where an entity with no state is absent or empty.

    `unchanged(kept, new)` is asked only about readings whose bytes differ.
    """
    verdicts, may_drop = Verdicts(), candidates.may_drop
    heads = SOURCE_AND_TIME.iter_unpack(b"".join(candidates.claims))
    columns = zip(
        count(), candidates.keys, candidates.claims, heads, candidates.times, candidates.timestamps, candidates.readings
    )
    for index, key, claim, (topic, partition, _), time, timestamp, reading in _in_order(columns, candidates.order):
        if reading is None:
            states[key] = verdicts.states[key] = b""
            continue
        if state := states.get(key):
            kept_topic, kept_partition, kept_time, kept_timestamp = _STATE_HEAD(state)
            if partition != kept_partition or topic != kept_topic:
                if kept_partition != UNKNOWN_PARTITION:  # as in a state that was rebuilt
                    verdicts.moved.append(index)
                # Rule *late-move*: a reading that may be older than the state must not become the state, or a later
                # one could be dropped against it although another came in between.
                if reading == ELSEWHERE and (timestamp < kept_timestamp or is_overtaken(state)):
                    continue  # its own worker sees to a late one
                if reading == ELSEWHERE or timestamp <= kept_timestamp:
                    states[key] = verdicts.states[key] = overtaken(state)
                    continue
            # Kafka's time comes first, so that one reading dated 2099 holds the state for a window and no longer.
            elif reading and timestamp - kept_timestamp < window_ms:
                if time < kept_time:
                    states[key] = verdicts.states[key] = overtaken(state)
                    continue
                deleted = candidates.barriers and source_and_offset(state)[1] < candidates.barriers[index]
                kept = _LIKE_NO_READING if deleted else state[READING_AT:]
                if may_drop and time - kept_time < window_ms and (kept == reading or unchanged(kept, reading)):
                    verdicts.originals[index] = state[:CLAIM_BYTES]
                    continue
        if reading:
            states[key] = verdicts.states[key] = state_of(claim, timestamp, reading)
    return verdicts


def _in_order(items: Iterable[_Item], order: Sequence[int]) -> Iterable[_Item]:
    return map(list(items).__getitem__, order) if order else items


def overtaken(state: bytes) -> bytes:
    """Another reading was published after this state's, so the next is news even if it equals the last kept one."""
    return state[:READING_AT] + _LIKE_NO_READING


def is_overtaken(state: bytes) -> bool:
    """Whether a late reading, or one of another partition, was published after this state's record."""
    return state[READING_AT:] == _LIKE_NO_READING


def state_of(claim: bytes, timestamp: int, reading: bytes | None) -> bytes:
    """An entity's state after a kept record. A tombstone, which has no reading, leaves none."""
    return b"" if reading is None else claim + _TIMESTAMP.pack(timestamp) + reading
