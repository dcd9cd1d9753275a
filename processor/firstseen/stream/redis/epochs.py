"""The life of an epoch in Redis: beginning it, clearing out what earlier ones left, and copying the marks into it.

A full Redis takes all of these scripts, so that a transaction can end and an epoch can begin by emptying it.
"""

from collections.abc import Callable, Mapping, Sequence

from redis.exceptions import NoPermissionError

from firstseen.stream.ports import Begun, Progress
from firstseen.stream.redis import scripts, shards
from firstseen.stream.redis.adoption import adoptable
from firstseen.stream.redis.epoch_keys import RESTORING, Shard, serves_every_primary
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import MOST_KEYS, Call, Session, pack_ranges
from firstseen.stream.signals import Redo

ALIVE = Script("alive", "allow-oom")
DELETE = Script("delete", "allow-oom")
FORGETTING = Script("forgetting", "allow-oom")
_BEGIN = Script("begin", "allow-oom")
_SETTLE = Script("settle", "allow-oom")
_LEFTOVERS = b"w"


def begin(session: Session, epoch: int, until: int, void: int, follows: int, shed: bool) -> Begun:
    """See `firstseen.stream.ports.Restoring.begin`. The spare shards get the epoch too, so that they can be emptied."""
    session.require_same_connection()
    used, kept = _choose_shards(session, void)
    listed = b" ".join(b"%d" % number for number in sorted(shard.number for shard in used))
    kinds = (b"e", _LEFTOVERS, *shards.table(1), *shards.GENERATION)
    commands = []
    for shard in session.shards + session.spare_shards:
        keys = [shard.prefix + kind for kind in kinds]
        server = (shard.server, shard.address, shard.info.evicted, int(shard.info.may_evict))
        adoption = (shard.fields[b"server"] if shard in kept else b"", follows)
        arguments = (epoch, until if session.ttl_ms else 0, *server, *adoption, listed, int(shed))
        commands.append((shard.node, ("EVAL", scripts.text_of(_BEGIN), len(keys), *keys, *arguments)))
    has_leftovers = any(left for (left,) in session.send(epoch, commands)())
    if session.status().epoch != epoch:
        raise Redo("Redis has lost the epoch")
    lost = [index for index, shard in enumerate(session.shards) if shard.stamp == epoch]
    checkpoints = {index: shard.checkpoint() for index, shard in enumerate(session.shards) if index not in lost}
    return Begun(has_leftovers, lost, checkpoints)


def _choose_shards(session: Session, void: int) -> tuple[Sequence[Shard], Sequence[Shard]]:
    """Return the shards for a new epoch to use, and those of them that may keep their claims.

    Each shard costs a script for every batch, so a Cluster gets one on each primary. Another choice sends every key
    to another shard, so it is made only when nothing is kept.
    """
    kept = adoptable(session.link, session.shards, void)
    if kept and serves_every_primary(session.shards, session.spare_shards):
        return session.shards, kept
    every = sorted(session.shards + session.spare_shards, key=lambda shard: shard.number)
    if session.link.proxied:  # nothing tells which of them lie together
        return every, []
    by_primary = ([shard for shard in every if shard.node == node] for node in {shard.node for shard in every})
    # Resharding takes slots from the end of a primary's range, so the middle one is the least likely to move.
    return [own[len(own) // 2] for own in by_primary], []


def empty(session: Session, epoch: int, waiting: Callable[[], None]) -> bool:
    """Delete all of the pipeline's keys but the epoch keys. False if Redis forbids a scan."""
    link, prefixes = session.link, [shard.prefix for shard in session.shards + session.spare_shards]
    reminders = [prefix + _LEFTOVERS for prefix in prefixes]
    spared, size = {*reminders, *(prefix + b"e" for prefix in prefixes)}, len(prefixes[0])
    for node in link.nodes:
        if isinstance(link.send([(node, ("SCAN", 0, "COUNT", 1))])()[0], NoPermissionError):
            return False
        for page in link.scan(node, session.namespace + b"*", MOST_KEYS // 2):
            found: dict[bytes, list[bytes]] = {prefix: [] for prefix in prefixes}
            for name in page:
                if name not in spared:
                    found.get(name[:size], []).append(name)
            calls = [Call(shard, DELETE, names) for shard, names in enumerate(found.values()) if names]
            session.start(epoch, RESTORING, calls)()
            waiting()
    session.start(epoch, RESTORING, [Call(shard, DELETE, [name]) for shard, name in enumerate(reminders)])()
    return True


def settling(session: Session, progress: Mapping[int, Progress], lease: int, journal_end: int) -> list[Call]:
    """For each shard, the call that copies these marks, extends the epoch's lease, and leaves the epoch ready."""
    packed = pack_ranges((source, *mark) for source, mark in progress.items())
    return [
        Call(shard, _SETTLE, (), (packed, lease, journal_end, int(session.may_evict(shard))))
        for shard in range(len(session.shards))
    ]
