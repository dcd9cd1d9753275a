"""Digests in place of keys, and putting together the replies to a batch that was split into calls."""

from collections.abc import Iterable, Sequence
from hashlib import blake2s
from typing import Any

import numpy as np

from firstseen.model.claims import Verdicts
from firstseen.stream.redis.scripts import DIGEST_BYTES


def digests_of(namespace: bytes, keys: Iterable[bytes]) -> bytes:
    """Join a digest of each key. The namespace is mixed in, so that producers cannot aim keys at one page."""
    whole = b"".join([blake2s(namespace + key).digest() for key in keys])
    return np.frombuffer(whole, np.uint8).reshape(-1, blake2s.MAX_DIGEST_SIZE)[:, :DIGEST_BYTES].tobytes()


def verdicts_of(groups: Sequence[Sequence[int]], replies: Sequence[Any]) -> Verdicts:
    """Put together the replies of calls that each judged one group of indexes."""
    verdicts = Verdicts(at=min((now for now, *_ in replies), default=0))
    for indexes, (_, places, originals, *_) in zip(groups, replies):
        verdicts.originals.update(zip(map(indexes.__getitem__, places), originals))
    return verdicts
