"""The names of a pipeline's Redis keys, and how they spread over a Cluster."""

import hashlib
import string
import zlib
from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

CLUSTER_SHARDS = 48
"""An epoch uses one of them on each primary, or all of them behind a proxy."""

_TABLE = b"t"
_TABLE_HASHES, _LEAST_TABLE_HASHES = 128, 4  # in all shards together, and in each

GENERATION = (b"p", b"f", b"g")
"""The `bloom` store's pending claims and two filters. A generation's number follows, unless the window is forever."""


def namespace(pipeline: str, epochs_topic_id: str) -> bytes:
    """Pipelines of one name in two Kafka clusters may share a Redis, and a reset must leave old keys behind."""
    return f"{pipeline}:{hashlib.sha256(epochs_topic_id.encode()).hexdigest()[:6]}:".encode()


def prefixes(space: bytes, clustered: bool) -> list[bytes]:
    """The start of each shard's key names. A letter for the key's kind comes next, and then the logical key."""
    return [space + tag for tag in _hash_tags()] if clustered else [space]


@cache
def table(shards: int) -> list[bytes]:
    """The keys of the `compact` store in each shard: one that describes its table, and the hashes for its pages."""
    hashes = max(_TABLE_HASHES >> (shards - 1).bit_length(), _LEAST_TABLE_HASHES)  # a power of two
    return [_TABLE, *(b"%b%d" % (_TABLE, number) for number in range(hashes))]


def spread(keys: Sequence[bytes], shards: int) -> Sequence[Sequence[int]]:
    """For each shard, the indexes of its keys."""
    if shards == 1:
        return [range(len(keys))]
    homes = np.fromiter(map(zlib.crc32, keys), np.uint32, len(keys)) % shards
    return [np.flatnonzero(homes == shard).tolist() for shard in range(shards)]


@cache
def _hash_tags() -> list[bytes]:
    """One short tag for each equal part of the slots, as near to its middle as may be."""
    tags = [b"{%c%c}" % pair for pair in product(string.ascii_letters.encode(), repeat=2)]
    slots = {key_slot(tag): tag for tag in tags}
    middles = ((2 * shard + 1) * REDIS_CLUSTER_HASH_SLOTS // (2 * CLUSTER_SHARDS) for shard in range(CLUSTER_SHARDS))
    return [slots[min(slots, key=lambda slot: abs(slot - middle))] for middle in middles]
