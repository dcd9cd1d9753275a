"""What each shard's epoch key holds. `lua/modules/shard.lua` lists its fields."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from firstseen.model.claims import claims_in, source_and_offset
from firstseen.stream.ports import Checkpoint, Progress, Status
from firstseen.stream.redis.address import Node
from firstseen.stream.redis.servers import Info

READY, RESTORING = b"ready", b"restoring"
_RESTORER_LEASE_MS = 5000


@dataclass(frozen=True)
class Shard:
    """One shard, as it was last seen."""

    number: int
    prefix: bytes
    """The start of the names of its keys."""

    node: Node
    info: Info
    now: int
    expires: int
    fields: dict[bytes, bytes]

    server: bytes
    """The run id and replication id of the server that holds it now. Empty where they are hidden."""

    parent: bytes
    """The replication id of the primary that this server took over from, if any."""

    @property
    def name(self) -> bytes:
        """The name of its epoch key."""
        return self.prefix + b"e"

    @property
    def epoch(self) -> int | None:
        return int(self.fields[b"epoch"]) if b"stamp" in self.fields and not self.is_torn else None

    @property
    def is_torn(self) -> bool:
        """Whether it holds only the start of a script."""
        return b"unfinished" in self.fields

    @property
    def stamp(self) -> int:
        """The epoch in which it was last loaded whole."""
        return int(self.fields[b"stamp"])

    def stamp_in(self, epoch: int) -> int:
        """Where it was seen with another epoch, a wrong guess only has Redis refuse the call."""
        return self.stamp if self.epoch == epoch else epoch

    @property
    def address(self) -> bytes:
        return f"{self.node[0]}:{self.node[1]}".encode()

    @property
    def has_moved(self) -> bool:
        return self.fields[b"address"] != self.address

    def is_unchanged(self) -> bool:
        """Rule *identity*: after a restart, a promotion or an eviction, the epoch key may outlast claims."""
        return self.fields[b"server"] == self.server and int(self.fields[b"evicted"]) == self.info.evicted

    def by_source(self, kind: bytes) -> dict[int, int]:
        named = ((name[1:], value) for name, value in self.fields.items() if name.startswith(kind))
        return {int(source): int(value) for source, value in named if source.isdigit()}

    def checkpoint(self) -> Checkpoint:
        latest = int(self.fields[b"journal"])
        resume_at = min(latest, int(self.fields.get(b"forget", latest)))
        return Checkpoint(resume_at, self.by_source(b"o"), self.by_source(b"r"), self.by_source(b"b"))


def in_use(shards: Sequence[Shard]) -> Collection[int]:
    """The numbers of the shards that the newest epoch among these spreads its keys over. All, if none says."""
    newest = max(shards, key=lambda shard: int(shard.fields.get(b"epoch", -1)))
    return set(map(int, newest.fields.get(b"shards", b"").split())) or range(len(shards))


def serves_every_primary(used: Sequence[Shard], spare: Sequence[Shard]) -> bool:
    """False once a Cluster has a primary that could take a share of the keys, and has none."""
    return {shard.node for shard in spare} <= {shard.node for shard in used}


def loss_in(shards: Sequence[Shard], *, by_slot: bool) -> str:
    """Why these shards do not hold one epoch whole, if so. With `by_slot`, a Cluster named their nodes."""
    if any(shard.is_torn for shard in shards):
        return "torn"
    if shards[0].epoch is None or len({shard.epoch for shard in shards}) > 1:
        return "missing"
    # In a Cluster whose nodes hide their identity, only the address shows that a slot was moved.
    moved = by_slot and any(shard.has_moved for shard in shards if not shard.server)
    return "replaced" if moved or not all(shard.is_unchanged() for shard in shards) else ""


def read_epoch(shards: Sequence[Shard], status: Status) -> None:
    """Fill a status in from shards that hold one epoch."""

    def highest(kind: bytes) -> dict[int, int]:
        found: dict[int, int] = {}
        for shard in shards:
            found |= {source: value for source, value in shard.by_source(kind).items() if value > found.get(source, -1)}
        return found

    status.epoch, status.oldest_epoch = shards[0].epoch, min(shard.stamp for shard in shards)
    status.ready = all(shard.fields[b"state"] == READY for shard in shards)
    status.restorer_alive = any(abs(shard.now - int(shard.fields[b"alive"])) < _RESTORER_LEASE_MS for shard in shards)
    status.restored_percent = int(shards[0].fields.get(b"percent", 0))
    status.expires = min((shard.expires for shard in shards if shard.expires > 0), default=None)
    caught_up = highest(b"t")
    status.progress = {source: Progress(offset, caught_up[source]) for source, offset in highest(b"o").items()}
    status.judged = highest(b"j")
    # A barrier may come from a batch that made no claim. One at offset 0 may be a rebuilt one, which has no record.
    for source, offset in highest(b"b").items():
        if source in status.progress and offset >= max(status.progress[source].offset, 1):
            status.judged[source] = max(offset + 1, status.judged.get(source, 0))
    borrowed = b"".join(shard.fields.get(b"borrowed", b"") for shard in shards)
    for source, offset in map(source_and_offset, claims_in(borrowed)):
        status.borrowed.setdefault(source, set()).add(offset)
