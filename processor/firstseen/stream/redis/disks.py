"""How much room a server has that keeps its keys on disk, as Kvrocks does."""

import re
from typing import NamedTuple

from firstseen.stream.redis.link import Link

_FIELDS = re.compile(rb"\n(used_db_size|max_db_size|disk_capacity|used_disk_size):(\d+)")


class Disk(NamedTuple):
    """In bytes."""

    used: int
    free: int


def disks_of(link: Link) -> list[Disk]:
    """One for each primary, or none where the keys are in memory."""
    replies = link.send([(node, ("INFO", "keyspace")) for node in link.nodes])()
    found = (dict(_FIELDS.findall(reply)) for reply in replies if isinstance(reply, bytes))
    return [_disk({name: int(size) for name, size in sizes.items()}) for sizes in found if b"disk_capacity" in sizes]


def _disk(sizes: dict[bytes, int]) -> Disk:
    used, limit = sizes[b"used_db_size"], sizes[b"max_db_size"]
    free = sizes[b"disk_capacity"] - sizes[b"used_disk_size"]
    return Disk(used, max(min(free, limit - used), 0) if limit else free)
