"""Barriers keep a changelog right: no record is dropped against an original from before its Kafka key's last barrier.

A barrier is a published record after which the row no longer is what earlier records made it: a tombstone, or an old
change that came out again. So once one record of a replay is published, all the later ones of that row are too.
"""

from collections.abc import Mapping
from hashlib import blake2b

from firstseen.model.claims import ROW_BYTES, source_and_offset

# A barrier is its record's row, then a digest of that record's logical key. This is a stored format.
_DIGEST_BYTES = 16
BARRIER_BYTES = ROW_BYTES + _DIGEST_BYTES


def barrier_name(source: int, kafka_key: bytes) -> bytes:
    """What the barriers of one Kafka key in one partition are stored under."""
    return blake2b(b"%d:%b" % (source, kafka_key), digest_size=_DIGEST_BYTES).digest()


def tombstone_key(delete_key: bytes) -> bytes:
    """The logical key of the tombstone that follows this delete event."""
    return delete_key + b"\xff\xfetombstone"


def barrier_of(row: bytes, key: bytes | None) -> bytes:
    return row + _digest(key)


def offset_of(barrier: bytes) -> int:
    return source_and_offset(barrier)[1]


def latest_below(stored: bytes, starts: Mapping[int, int]) -> bytes | None:
    """The last of these barriers, laid end to end, that lies below its source's start."""
    barriers = [stored[at : at + BARRIER_BYTES] for at in range(0, len(stored), BARRIER_BYTES)]
    start = starts[source_and_offset(stored)[0]]
    return max((barrier for barrier in barriers if offset_of(barrier) < start), key=offset_of, default=None)


def has_key(barrier: bytes, key: bytes) -> bool:
    return barrier[ROW_BYTES:] == _digest(key)


def _digest(key: bytes | None) -> bytes:
    return blake2b(key, digest_size=_DIGEST_BYTES).digest() if key else bytes(_DIGEST_BYTES)
