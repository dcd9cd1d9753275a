"""How a barrier is stored and compared. `firstseen.rules.changelog` says which records are barriers, and why."""

from collections.abc import Mapping
from hashlib import blake2b

from firstseen.model.claims import CLAIM_BYTES, same_source, source_and_offset

# A barrier is the claim that its record would make, then a digest of that record's key. This is a stored format.
_DIGEST_BYTES = 16
BARRIER_BYTES = CLAIM_BYTES + _DIGEST_BYTES


def barrier_name(source: int, kafka_key: bytes | None) -> bytes:
    """What the barriers of one Kafka key in one partition are stored under. Those of None are for every row."""
    name = b"%d" % source if kafka_key is None else b"%d:%b" % (source, kafka_key)
    return blake2b(name, digest_size=_DIGEST_BYTES).digest()


def tombstone_key(delete_key: bytes) -> bytes:
    """The key of the tombstone that follows this delete event."""
    return delete_key + b"\xff\xfetombstone"


def barrier_of(claim: bytes, key: bytes | None) -> bytes:
    return claim + _digest(key)


def offset_of(barrier: bytes) -> int:
    return source_and_offset(barrier)[1]


def follows(barrier_offset: int, original: bytes, copy: bytes) -> bool:
    """Whether a barrier in a copy's partition came after the copy's original. The offset -1 stands for no barrier.

    An original in another partition, or of unknown place, counts as before every barrier.
    """
    return barrier_offset > (offset_of(original) if same_source(original, copy) else -1)


def latest_below(stored: bytes, starts: Mapping[int, int]) -> bytes | None:
    """The last of these barriers, laid end to end, that lies below its source's start."""
    barriers = [stored[at : at + BARRIER_BYTES] for at in range(0, len(stored), BARRIER_BYTES)]
    start = starts[source_and_offset(stored)[0]]
    return max((barrier for barrier in barriers if offset_of(barrier) < start), key=offset_of, default=None)


def has_key(barrier: bytes, key: bytes) -> bool:
    return barrier[CLAIM_BYTES:] == _digest(key)


def _digest(key: bytes | None) -> bytes:
    return blake2b(key, digest_size=_DIGEST_BYTES).digest() if key else bytes(_DIGEST_BYTES)
