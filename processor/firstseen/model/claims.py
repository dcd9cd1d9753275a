"""A claim says which record was kept for a key. Redis and the journal both hold it as a row of 24 bytes.

Only this module knows those bytes. Python reads them through its functions, and Lua through `LUA_LAYOUT`.
"""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from firstseen.model.fingerprints import marked
from firstseen.model.records import Identities, Records

# Topic checksum; partition in the top 16 bits and offset in the lower 48; time; fingerprint. This is a stored format.
ROW = struct.Struct("<IQqI")
ROWS = np.dtype([("checksum", "<u4"), ("place", "<i8"), ("time", "<i8"), ("fingerprint", "<u4")])  # many at once
_TIME = struct.Struct("<12xq").unpack_from
_POSITION = struct.Struct("<IQ").unpack_from
ROW_BYTES = ROW.size
OFFSET_BITS = 48
OFFSET_MASK = (1 << OFFSET_BITS) - 1
PARTITION_BITS = 16
UNKNOWN_PARTITION = (1 << PARTITION_BITS) - 1
"""Stands in the claim of a record that was found only in the output. The offset is then its offset there."""

POSITION_BYTES = 12  # a row's first bytes, which name the record

# In Redis, a stamp in front of the row says which restore the claim belongs to.
_STAMP = struct.Struct("<I")
STAMP_BYTES = _STAMP.size
STAMPED_BYTES = STAMP_BYTES + ROW_BYTES

# A row's stem is what it shares with many others: the topic checksum, high offset with partition, and high time.
_STEM = [*range(4), *range(8, 12), *range(18, 20)]
_OTHER = [*range(4, 8), *range(12, 18), *range(20, 24)]  # low offset, low time, fingerprint
STEM_LAST = _OTHER + _STEM
"""The order in which the `compact` store takes a row's bytes."""

LUA_LAYOUT: dict[str, int | str] = {
    "ROW_BYTES": ROW_BYTES,
    "POSITION_BYTES": POSITION_BYTES,
    "STAMP_BYTES": STAMP_BYTES,
    "STAMPED_BYTES": STAMPED_BYTES,
    "POSITION_AND_TIME": "<c12i8",
    "CHECKSUM_AND_OFFSET": "<I4I6",
    "POSITION_WORDS": "<I4I4I4",
    "STEM_PARTS": "c4c4c2",
    "STEM_BYTES": len(_STEM),
    "OTHER_PARTS": "c4c6c4",
    "OTHER_BYTES": len(_OTHER),
    "SHORT_ROW_BYTES": len(_OTHER) + 3,  # with the number of a stem
}
"""Sizes, and formats for Lua's `struct`, under the names by which the scripts use them."""


def source_of(checksum: int, partition: int) -> int:
    """Number an input partition. The checksum comes from the topic's id, so a recreated topic is another source."""
    return checksum << PARTITION_BITS | partition


def split_source(source: int) -> tuple[int, int]:
    """Return a source's topic checksum and partition."""
    return divmod(source, 1 << PARTITION_BITS)


def pack_rows(
    records: Records, identities: Identities, checksums: Mapping[str, int], *, of_bytes: bool | None = None
) -> list[bytes]:
    """The row that each record would claim its key with. A pipeline's rows say which kind their fingerprints are."""
    rows = np.empty(len(records), ROWS)
    if len(checksums) == 1:
        (rows["checksum"],) = checksums.values()
    else:
        rows["checksum"] = _column(list(map(checksums.__getitem__, records.topics)))
    rows["place"] = _column(records.partitions) << OFFSET_BITS | _column(records.offsets)
    rows["time"], fingerprints = _column(identities.times), _column(identities.fingerprints)
    rows["fingerprint"] = fingerprints if of_bytes is None else marked(fingerprints, of_bytes=of_bytes)
    packed: list[bytes] = rows.view(f"V{ROW.size}").tolist()
    return packed


def _column(numbers: list[int]) -> "np.ndarray[Any, Any]":
    if numbers and numbers[0] is numbers[-1] and numbers.count(numbers[0]) == len(numbers):  # counting is quicker
        return np.full(len(numbers), numbers[0], np.int64)
    return np.fromiter(numbers, np.int64, len(numbers))


class Claim(NamedTuple):
    """A row, unpacked."""

    topic_checksum: int
    partition: int
    offset: int
    time: int
    fingerprint: int

    @classmethod
    def of(cls, row: bytes) -> "Claim":
        checksum, place, time, fingerprint = ROW.unpack_from(row)
        return cls(checksum, place >> OFFSET_BITS, place & OFFSET_MASK, time, fingerprint)

    @property
    def row(self) -> bytes:
        return ROW.pack(self.topic_checksum, self.partition << OFFSET_BITS | self.offset, self.time, self.fingerprint)

    @property
    def source(self) -> int:
        return source_of(self.topic_checksum, self.partition)

    @property
    def position(self) -> bytes:
        return position_of(self.row)


@dataclass(slots=True)
class Candidates:
    """The records of a batch that have a key, as a store sees them."""

    keys: list[bytes]
    rows: list[bytes]
    times: list[int]
    timestamps: list[int] = field(default_factory=list)  # mode `changes` only: Kafka's times
    readings: list[bytes | None] = field(default_factory=list)  # mode `changes` only
    barriers: list[int] = field(default_factory=list)
    """Mode `changes` only, and only if any has one: the offset of the last barrier of each one's Kafka key, or -1."""

    order: Sequence[int] = ()
    """Mode `changes` only, and only where it is not that of the columns: the indexes, in the order of judging."""

    may_drop: bool = True
    """Mode `changes` only. False while a partition that could hold other readings of these entities cannot be read."""

    known: Mapping[bytes, bytes] = field(default_factory=dict)
    """Mode `changes` only: the states that earlier batches of the transaction left, which Redis does not have yet.

    The store reads it again when it gives the verdicts, so the caller can add to it until then.
    """

    shed_states: Callable[[Sequence[bytes]], dict[bytes, bytes]] | None = None
    """Mode `changes` only, after a shed: finds the states of entities that Redis has nothing for."""


class Deferred(NamedTuple):
    """Claims or states that may be written to Redis only once their batch is committed."""

    keys: Sequence[bytes]
    rows: Sequence[bytes]


@dataclass(slots=True)
class Verdicts:
    """A store's answer. A candidate that is not in `originals` is kept."""

    originals: dict[int, bytes] = field(default_factory=dict)
    """For each dropped candidate's index, the row it was dropped against. Empty where the store knows no originals."""

    states: dict[bytes, bytes] = field(default_factory=dict)
    """Mode `changes` only: each changed entity's new state, which is empty after a tombstone."""

    known: dict[bytes, bytes] = field(default_factory=dict)
    """Mode `changes` only: the state of each of the batch's entities after it, changed or not."""

    deferred: Deferred | None = None
    """What to give to the store's `settle` if the batch is committed."""

    copies: tuple[Sequence[bytes], Sequence[bytes]] = ((), ())
    """Under --sliding: the keys and the dropped copies that have prolonged claims. See `firstseen.model.copies`."""

    moved: list[int] = field(default_factory=list)
    """Mode `changes` only: the candidates whose entity's state is from another partition."""

    at: int = 0
    """Redis's clock, in milliseconds, when judging began."""


def rows_in(claims: bytes) -> list[bytes]:
    """Split rows that lie end to end."""
    if len(claims) == ROW_BYTES:
        return [claims]
    return [claims[at : at + ROW_BYTES] for at in range(0, len(claims), ROW_BYTES)]


def without_position(row: bytes) -> bytes:
    """The same claim, by a record whose place no longer means anything. Whatever follows the row stays."""
    return bytes(POSITION_BYTES) + row[POSITION_BYTES:]


# These read one field faster than `Claim.of` does. Like it, they ignore whatever follows the row.


def position_of(row: bytes) -> bytes:
    """The bytes that name the claim's record. They are equal only for the same topic, partition and offset."""
    return row[:POSITION_BYTES]


def source_and_offset(row: bytes) -> tuple[int, int]:
    checksum, place = _POSITION(row)
    return checksum << PARTITION_BITS | place >> OFFSET_BITS, place & OFFSET_MASK


def same_source(row: bytes, other: bytes) -> bool:
    return row[:4] == other[:4] and row[10:12] == other[10:12]


def time_of(row: bytes) -> int:
    time: int = _TIME(row)[0]
    return time


def times_of(rows: Iterable[bytes]) -> list[int]:
    return [time for (time,) in map(_TIME, rows)]


def fingerprint_of(row: bytes) -> int:
    return int.from_bytes(row[20:24], "little")


def same_fingerprint(row: bytes, other: bytes) -> bool:
    return row[20:24] == other[20:24]


def stamp_of(epoch: int) -> bytes:
    return _STAMP.pack(epoch & 0xFFFFFFFF)


def stamped(stamp: bytes, rows: Sequence[bytes]) -> bytes:
    """Join one or more rows, each behind the stamp."""
    return stamp + stamp.join(rows)
