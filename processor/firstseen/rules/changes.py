"""The rule of mode `changes`: keep a record unless it repeats its entity's last kept value."""

import struct
from collections.abc import Callable, MutableMapping

from firstseen.model.claims import ROW_BYTES, Candidates, Verdicts, same_source, source_and_offset, time_of

# A state is the kept record's row, its Kafka timestamp, then its reading. This is a stored format.
_TIMESTAMP = struct.Struct("<q")
READING_AT = ROW_BYTES + _TIMESTAMP.size
_LIKE_NO_READING = b"\0"


def judge_changes(
    candidates: Candidates,
    states: MutableMapping[bytes, bytes],
    window_ms: int,
    unchanged: Callable[[bytes, bytes], bool],
) -> Verdicts:
    """Judge in order, updating `states`, where an entity with no state is absent or empty.

    `unchanged(kept, new)` is asked only about readings whose bytes differ.
    """
    verdicts = Verdicts()
    columns = zip(candidates.keys, candidates.rows, candidates.times, candidates.timestamps, candidates.readings)
    for index, (key, row, time, timestamp, reading) in enumerate(columns):
        if reading is None:
            states[key] = verdicts.states[key] = b""
            continue
        if state := states.get(key):
            kept_time, (kept_timestamp,) = time_of(state), _TIMESTAMP.unpack_from(state, ROW_BYTES)
            if not same_source(state, row):
                verdicts.moved.append(index)
            # Kafka's time comes first, so that one reading dated 2099 holds the state for a window and no longer.
            elif timestamp - kept_timestamp < window_ms:
                if time < kept_time:
                    # It is published, so the next reading is news even if it equals the last kept one.
                    states[key] = verdicts.states[key] = state[:READING_AT] + _LIKE_NO_READING
                    continue
                deleted = candidates.barriers and source_and_offset(state)[1] < candidates.barriers[index]
                kept = _LIKE_NO_READING if deleted else state[READING_AT:]
                if time - kept_time < window_ms and (kept == reading or unchanged(kept, reading)):
                    verdicts.originals[index] = state[:ROW_BYTES]
                    continue
        states[key] = verdicts.states[key] = state_of(row, timestamp, reading)
    return verdicts


def is_overtaken(state: bytes) -> bool:
    """Whether a late reading was published after this state's record."""
    return state[READING_AT:] == _LIKE_NO_READING


def state_of(row: bytes, timestamp: int, reading: bytes | None) -> bytes:
    """An entity's state after a kept record. A tombstone, which has no reading, leaves none."""
    return b"" if reading is None else row + _TIMESTAMP.pack(timestamp) + reading
