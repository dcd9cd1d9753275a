"""Which shards a new epoch may keep.

After a failover or a restart from disk, a shard holds its writes up to some point. Each claim among them is committed,
or belongs to a record that will be read again and meet it. So only the journal's tail need be loaded. The rules here
make sure that a shard is such a prefix, and `begin.lua` that nobody has worked in a later epoch.
"""

from collections.abc import Sequence

from redis.crc import key_slot

from firstseen.stream.redis.epoch_keys import Shard
from firstseen.stream.redis.link import Link


def adoptable(link: Link, shards: Sequence[Shard], void: int) -> list[Shard]:
    """Those of the shards that may be kept. None that has claims from epoch `void` or earlier may."""
    return [
        shard
        for shard in shards
        if shard.server
        and shard.epoch is not None
        and b"shards" in shard.fields
        and shard.stamp > void
        and evicted_nothing(shard)
        and (_same_process(shard) or (descends(shard) and not has_keys_elsewhere(link, shard)))
    ]


def evicted_nothing(shard: Shard) -> bool:
    """Rule *no-eviction*: a replica repeats its primary's evictions without counting them, so none may be possible."""
    counted = int(shard.fields[b"evicted"]) if _same_process(shard) else 0
    return b"evictable" not in shard.fields and not shard.info.may_evict and shard.info.evicted == counted


def descends(shard: Shard) -> bool:
    """Rule *lineage*: a restarted server or a promoted replica holds a prefix. Keys moved one by one may not."""
    replication_id = shard.fields[b"server"].partition(b" ")[2]
    return not shard.has_moved or shard.parent == replication_id


def has_keys_elsewhere(link: Link, shard: Shard) -> bool:
    """Rule *whole-slot*: a primary that fails while a slot is being moved leaves that slot's keys on two servers."""
    if not link.clustered:
        return False
    others = [node for node in link.nodes if node != shard.node]
    counts = link.send([(node, ("CLUSTER", "COUNTKEYSINSLOT", key_slot(shard.name))) for node in others])()
    return any(count != 0 for count in counts) or _has_primary_without_slots(link, shard)  # a refusal counts too


def _has_primary_without_slots(link: Link, shard: Shard) -> bool:
    """A new primary holds keys before it owns its first slot, and no list of slots names it."""
    [nodes] = link.send([(shard.node, ("CLUSTER", "NODES"))])()
    if not isinstance(nodes, bytes):
        return True
    for line in nodes.splitlines():
        _, _, flags, _, _, _, _, _, *slots = line.split()
        owns_none = all(slot.startswith(b"[") for slot in slots)  # brackets mark a slot that is on the move
        if b"master" in flags and b"fail" not in flags.split(b",") and owns_none:
            return True
    return False


def _same_process(shard: Shard) -> bool:
    return shard.fields[b"server"].partition(b" ")[0] == shard.server.partition(b" ")[0]
