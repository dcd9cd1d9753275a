"""A claim says which record was kept for a key. Redis and the journal both hold it as a row of 24 bytes."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from firstseen.model.records import Identities, Records

# Topic tag; partition in the top 16 bits and offset in the lower 48; time; payload print. This is a stored format.
ROW = struct.Struct("<IQqI")
_ROWS = np.dtype([("tag", "<u4"), ("place", "<i8"), ("time", "<i8"), ("fingerprint", "<u4")])  # many at once
OFFSET_BITS = 48
OFFSET_MASK = (1 << OFFSET_BITS) - 1
PARTITION_BITS = 16
POSITION_BYTES = 12  # a row's first bytes, which name the record


def source_of(tag: int, partition: int) -> int:
    """Number an input partition. The tag comes from the topic's id, so a recreated topic is another source."""
    return tag << PARTITION_BITS | partition


def split_source(source: int) -> tuple[int, int]:
    """Return a source's topic tag and partition."""
    return divmod(source, 1 << PARTITION_BITS)


def pack_rows(records: Records, identities: Identities, tags: Mapping[str, int]) -> list[bytes]:
    """The row that each record would claim its key with."""
    rows = np.empty(len(records), _ROWS)
    rows["tag"] = next(iter(tags.values())) if len(tags) == 1 else _column(list(map(tags.__getitem__, records.topics)))
    rows["place"] = _column(records.partitions) << OFFSET_BITS | _column(records.offsets)
    rows["time"], rows["fingerprint"] = _column(identities.times), _column(identities.fingerprints)
    packed: list[bytes] = rows.view(f"V{ROW.size}").tolist()
    return packed


def _column(numbers: list[int]) -> "np.ndarray[Any, Any]":
    return np.fromiter(numbers, np.int64, len(numbers))


class Claim(NamedTuple):
    """A row, unpacked."""

    tag: int
    partition: int
    offset: int
    time: int
    fingerprint: int

    @classmethod
    def of(cls, row: bytes) -> "Claim":
        tag, place, time, fingerprint = ROW.unpack_from(row)
        return cls(tag, place >> OFFSET_BITS, place & OFFSET_MASK, time, fingerprint)

    @property
    def row(self) -> bytes:
        return ROW.pack(self.tag, self.partition << OFFSET_BITS | self.offset, self.time, self.fingerprint)

    @property
    def source(self) -> int:
        return source_of(self.tag, self.partition)


@dataclass(slots=True)
class Candidates:
    """The records of a batch that have a key, as a store sees them."""

    keys: list[bytes]
    rows: list[bytes]
    times: list[int]
    timestamps: list[int] = field(default_factory=list)  # mode `changes` only: Kafka's times
    readings: list[bytes | None] = field(default_factory=list)  # mode `changes` only


@dataclass(slots=True)
class Verdicts:
    """A store's answer. A candidate that is not in `originals` is kept."""

    originals: dict[int, bytes] = field(default_factory=dict)
    """For each dropped candidate's index, the row it was dropped against. Empty where the store knows no origins."""

    states: dict[bytes, bytes] = field(default_factory=dict)
    """Mode `changes` only: each changed entity's new state, which is empty after a tombstone."""

    moved: list[int] = field(default_factory=list)
    """Mode `changes` only: the candidates whose entity last came through another partition."""

    at: int = 0
    """Redis's clock, in milliseconds, when judging began."""


def fingerprint_of(row: bytes) -> int:
    return int.from_bytes(row[-4:], "little")
