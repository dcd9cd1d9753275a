"""A claim says which record was kept for a key. Redis and the journal both hold it packed into 24 bytes.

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
CLAIM = struct.Struct("<IQqI")
CLAIMS = np.dtype([("checksum", "<u4"), ("place", "<i8"), ("time", "<i8"), ("fingerprint", "<u4")])  # many at once
_TIME = struct.Struct("<12xq").unpack_from
_POSITION = struct.Struct("<IQ").unpack_from
CLAIM_BYTES = CLAIM.size
SOURCE_AND_TIME = struct.Struct("<I6xHq4x")  # reads a claim's topic checksum, partition and time in one call
OFFSET_BITS = 48
OFFSET_MASK = (1 << OFFSET_BITS) - 1
PARTITION_BITS = 16
UNKNOWN_PARTITION = (1 << PARTITION_BITS) - 1
"""Stands in the claim of a record that was found only in the output. The offset is then its offset there."""

POSITION_BYTES = 12  # a claim's first bytes, which name the record

# In Redis, a stamp in front of the claim says which restore the claim belongs to.
_STAMP = struct.Struct("<I")
STAMP_BYTES = _STAMP.size
STAMPED_BYTES = STAMP_BYTES + CLAIM_BYTES

# A claim's stem is what it shares with many others: the topic checksum, high offset with partition, and high time.
_STEM = [*range(4), *range(8, 12), *range(18, 20)]
_OTHER = [*range(4, 8), *range(12, 18), *range(20, 24)]  # low offset, low time, fingerprint
STEM_LAST = _OTHER + _STEM
"""The order in which the `compact` store takes a claim's bytes."""

LUA_LAYOUT: dict[str, int | str] = {
    "CLAIM_BYTES": CLAIM_BYTES,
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
    "SHORT_CLAIM_BYTES": len(_OTHER) + 3,  # with the number of a stem
}
"""Sizes, and formats for Lua's `struct`, under the names by which the scripts use them."""


def source_of(checksum: int, partition: int) -> int:
    """Number an input partition. The checksum comes from the topic's id, so a recreated topic is another source."""
    return checksum << PARTITION_BITS | partition


def split_source(source: int) -> tuple[int, int]:
    """Return a source's topic checksum and partition."""
    return divmod(source, 1 << PARTITION_BITS)


def pack_claims(
    records: Records, identities: Identities, checksums: Mapping[str, int], *, of_bytes: bool | None = None
) -> list[bytes]:
    """The claim that each record would make. A pipeline's claims say which kind their fingerprints are."""
    claims = np.empty(len(records), CLAIMS)
    if len(checksums) == 1:
        (claims["checksum"],) = checksums.values()
    else:
        claims["checksum"] = _column(list(map(checksums.__getitem__, records.topics)))
    claims["place"] = _column(records.partitions) << OFFSET_BITS | _column(records.offsets)
    claims["time"], fingerprints = _column(identities.times), _column(identities.fingerprints)
    claims["fingerprint"] = fingerprints if of_bytes is None else marked(fingerprints, of_bytes=of_bytes)
    packed: list[bytes] = claims.view(f"V{CLAIM.size}").tolist()
    return packed


def _column(numbers: list[int]) -> "np.ndarray[Any, Any]":
    if numbers and numbers[0] is numbers[-1] and numbers.count(numbers[0]) == len(numbers):  # counting is quicker
        return np.full(len(numbers), numbers[0], np.int64)
    return np.fromiter(numbers, np.int64, len(numbers))


class Claim(NamedTuple):
    """A claim, unpacked."""

    topic_checksum: int
    partition: int
    offset: int
    time: int
    fingerprint: int

    @classmethod
    def of(cls, claim: bytes) -> "Claim":
        checksum, place, time, fingerprint = CLAIM.unpack_from(claim)
        return cls(checksum, place >> OFFSET_BITS, place & OFFSET_MASK, time, fingerprint)

    @property
    def packed(self) -> bytes:
        return CLAIM.pack(self.topic_checksum, self.partition << OFFSET_BITS | self.offset, self.time, self.fingerprint)

    @property
    def source(self) -> int:
        return source_of(self.topic_checksum, self.partition)

    @property
    def position(self) -> bytes:
        return position_of(self.packed)


@dataclass(slots=True)
class Candidates:
    """The records of a batch that have a key, as a store sees them."""

    keys: list[bytes]
    claims: list[bytes]
    times: list[int]
    timestamps: list[int] = field(default_factory=list)  # mode `changes` only: Kafka's times
    readings: list[bytes | None] = field(default_factory=list)  # mode `changes` only
    barriers: list[int] = field(default_factory=list)
    """Mode `changes` only, and only if any has one: the offset of the last barrier of each one's Kafka key, or -1."""

    order: Sequence[int] = ()
    """Mode `changes` only, and only where it is not that of the columns: the indexes, in the order of judging."""

    may_drop: bool = True
    """Mode `changes` only. False while a partition that could hold other readings of these entities cannot be read."""

    known: dict[bytes, bytes] = field(default_factory=dict)
    """Mode `changes` only: the states that earlier batches of the transaction left, which Redis does not have yet.

    When the store gives the verdicts, it puts the states of this batch's entities into it, for the next batch.
    """

    shed_states: Callable[[Sequence[bytes]], dict[bytes, bytes]] | None = None
    """Mode `changes` only, after a shed: finds the states of entities that Redis has nothing for."""


class Deferred(NamedTuple):
    """Claims or states that may be written to Redis only once their batch is committed."""

    keys: Sequence[bytes]
    values: Sequence[bytes]


@dataclass(slots=True)
class Verdicts:
    """A store's answer. A candidate that is not in `originals` is kept."""

    originals: dict[int, bytes] = field(default_factory=dict)
    """By a dropped candidate's index, the claim it was dropped against. Empty where the store knows no originals."""

    states: dict[bytes, bytes] = field(default_factory=dict)
    """Mode `changes` only: each changed entity's new state, which is empty after a tombstone."""

    deferred: Deferred | None = None
    """What to give to the store's `settle` if the batch is committed."""

    copies: tuple[Sequence[bytes], Sequence[bytes]] = ((), ())
    """Under --sliding: the keys and the dropped copies that have prolonged claims. See `firstseen.model.copies`."""

    moved: list[int] = field(default_factory=list)
    """Mode `changes` only: the candidates whose entity's state is from another partition."""

    at: int = 0
    """Redis's clock, in milliseconds, when judging began."""

    def kept_among(self, candidates: Candidates) -> list[bool]:
        """For each candidate, whether it is kept."""
        kept = [True] * len(candidates.keys)
        for index in self.originals:
            kept[index] = False
        return kept


def claims_in(claims: bytes) -> list[bytes]:
    """Split claims that lie end to end."""
    if len(claims) == CLAIM_BYTES:
        return [claims]
    return [claims[at : at + CLAIM_BYTES] for at in range(0, len(claims), CLAIM_BYTES)]


def without_position(claim: bytes) -> bytes:
    """The same claim, by a record whose place no longer means anything. Whatever follows the claim stays."""
    return bytes(POSITION_BYTES) + claim[POSITION_BYTES:]


# These read one field faster than `Claim.of` does. Like it, they ignore whatever follows the claim.


def position_of(claim: bytes) -> bytes:
    """The bytes that name the claim's record. They are equal only for the same topic, partition and offset."""
    return claim[:POSITION_BYTES]


def source_and_offset(claim: bytes) -> tuple[int, int]:
    checksum, place = _POSITION(claim)
    return checksum << PARTITION_BITS | place >> OFFSET_BITS, place & OFFSET_MASK


def undecided(claims: Sequence[bytes], marks: Mapping[int, int]) -> list[bool]:
    """For each claim, whether its record lies at or beyond its source's offset in `marks`, or the source has none."""
    fields = np.frombuffer(b"".join(claims), CLAIMS)
    places = fields["place"]
    sources = fields["checksum"].astype(np.int64) << PARTITION_BITS | (places >> OFFSET_BITS) % (1 << PARTITION_BITS)
    distinct, which = np.unique(sources, return_inverse=True)
    limits = np.array([marks.get(source, 0) for source in distinct.tolist()], np.int64)
    flags: list[bool] = (places & OFFSET_MASK >= limits[which]).tolist()
    return flags


def same_source(claim: bytes, other: bytes) -> bool:
    return claim[:4] == other[:4] and claim[10:12] == other[10:12]


def time_of(claim: bytes) -> int:
    time: int = _TIME(claim)[0]
    return time


def times_of(claims: Iterable[bytes]) -> list[int]:
    return [time for (time,) in map(_TIME, claims)]


def fingerprint_of(claim: bytes) -> int:
    return int.from_bytes(claim[20:24], "little")


def same_fingerprint(claim: bytes, other: bytes) -> bool:
    return claim[20:24] == other[20:24]


def stamp_of(epoch: int) -> bytes:
    return _STAMP.pack(epoch & 0xFFFFFFFF)


def stamped(stamp: bytes, claims: Sequence[bytes]) -> bytes:
    """Join one or more claims, each behind the stamp."""
    return stamp + stamp.join(claims)
