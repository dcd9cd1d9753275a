"""The barriers of a changelog in Redis, which every store holds alike: one short list for each Kafka key."""

from collections.abc import Mapping, Sequence

from firstseen.model.claims import source_and_offset
from firstseen.rules.barriers import latest_below
from firstseen.stream.redis.epoch_keys import READY
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import Call, Session, pick

_KIND = b"x"
_ADD = Script("barriers_add")
_READ = Script("barriers_read")


def latest(session: Session, epoch: int, names: Sequence[bytes], starts: Mapping[int, int]) -> dict[bytes, bytes]:
    """For each name that has any, its last barrier below the start of its source."""
    pieces, found = list(session.pieces(names)), {}
    calls = [Call(shard, _READ, pick(names, some), (), prefix + _KIND) for shard, prefix, some in pieces]
    for (shard, _, some), lists in zip(pieces, session.start(epoch, READY, calls)()):
        stamp = session.stamp(epoch, shard)
        for index, stored in zip(some, lists):
            if stored and stored.startswith(stamp) and (barrier := latest_below(stored[len(stamp) :], starts)):
                found[names[index]] = barrier
    return found


def adding(session: Session, epoch: int, barriers: Mapping[bytes, bytes], marks: Mapping[int, int]) -> list[Call]:
    """The calls that add these barriers. One whose source has no mark here is committed, and so is all before it."""
    names, calls = list(barriers), []
    for shard, prefix, indexes in session.pieces(names):
        additions: list[bytes] = []
        highest: dict[int, int] = {}
        for name in pick(names, indexes):
            source, offset = source_and_offset(barriers[name])
            additions += marks.get(source, offset + 1).to_bytes(8, "little"), barriers[name]
            highest[source] = max(offset, highest.get(source, 0))
        offsets = b" ".join(b"%d %d" % pair for pair in highest.items())
        arguments = session.stamp(epoch, shard), b"".join(additions), offsets, session.barrier_lives
        calls.append(Call(shard, _ADD, pick(names, indexes), arguments, prefix + _KIND))
    return calls
