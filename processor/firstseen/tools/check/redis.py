"""The checks of Redis: connection, permissions, eviction and memory."""

from functools import cached_property

from firstseen.identity import Identity
from firstseen.ports import Status
from firstseen.settings import Settings
from firstseen.signals import StoreFull
from firstseen.stores.base import RedisStore
from firstseen.stores.choice import open_store
from firstseen.stores.disks import Disk, disks_of
from firstseen.stores.link import Link
from firstseen.stores.scripts import Script, script_commands, text_of
from firstseen.tools.check.findings import Result
from firstseen.tools.check.sample import Sample

_PERMITTED = text_of(Script("permitted", "no-writes"))
_CROWDED = 0.8


class RedisChecks:
    def __init__(self, settings: Settings, identity: Identity) -> None:
        self._settings, self._identity = settings, identity
        self.connected = False
        self.status: Status | None = None
        self.link: Link | None = None
        """Set once the user is known to have its permissions."""

    @cached_property
    def _store(self) -> RedisStore:
        return open_store(self._settings, self._identity, f"{self._settings.pipeline}:".encode())

    @cached_property
    def _disks(self) -> list[Disk]:
        return disks_of(self._store.link)

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    def connect(self) -> Result:
        link = self._store.link
        nodes = link.nodes
        self.connected = True
        if link.clustered:
            return "ok", f"{link.address} is a Cluster, and its {len(nodes)} primaries answer."
        if link.address.service:
            return "ok", f"The Sentinels name {nodes[0][0]}:{nodes[0][1]}, which answers."
        return "ok", f"{link.address} answers."

    def permissions(self) -> Result:
        """Each server of a Cluster has its own users, so each is asked."""
        store, link, commands = self._store, self._store.link, script_commands()
        keys = {link.node_for(prefix): prefix for prefix in store.prefixes}
        # These two keys share a slot only under a shard's prefix, so a Cluster that was not recognised refuses them.
        calls = {node: ("EVAL", _PERMITTED, 2, key + b"{a}", key + b"{b}", *commands) for node, key in keys.items()}
        refused = {name for node, call in calls.items() for name in link.call(node, *call)}
        if not refused & {b"time", b"pexpiretime", b"hgetall"}:
            self.status, self.link = store.status(), link
        if refused:
            rules = " ".join(f"+{name.decode()}" for name in sorted(refused))
            return "failed", f"This user lacks {rules}. `firstseen plan` prints the whole rule."
        try:
            store.check_writable()
        except StoreFull:
            return "ok", "This user has the rights that workers need."  # the check of memory reports it
        return "ok", "This user has the rights that workers need, and the server takes writes."

    def eviction(self) -> Result:
        assert self.status
        if self._disks:
            return "ok", "Kvrocks keeps its keys on disk, and evicts none."
        if self.status.policy is None:
            return "warning", (
                "Redis does not answer INFO in full, so evicted claims would go unnoticed, and a failover "
                "costs a full restore. Grant +info, or make sure that maxmemory-policy is noeviction."
            )
        if self.status.policy != "noeviction":
            return "failed", (
                f"maxmemory-policy is {self.status.policy}, so Redis may evict claims, and each eviction pauses the "
                "pipeline for a restore. Set it to noeviction on every server."
            )
        return "ok", "maxmemory-policy is noeviction."

    def memory(self, sample: Sample) -> Result:
        assert self.status
        if self._disks:
            return self._disk_space(sample)
        used, limit = self.status.used_bytes, self.status.max_bytes
        try:
            self._store.check_writable()
        except StoreFull as full:
            return "failed", f"{full} Raise maxmemory; `firstseen profile` says how much this pipeline needs."
        if not used:
            return "warning", "Redis does not say how much memory it has. Grant +info."
        need = self._store.bytes_needed(*sample.window_estimate())
        seen = f"{_mib(used)} used of {_mib(limit)}." if limit else f"{_mib(used)} used, and no maxmemory is set."
        if need:
            seen += f" At the input's recent rate a window takes about {_mib(need)}, and twice that after a restore."
        if not limit:
            return "ok", seen
        # A running pipeline's claims are among what is used, so only the limit itself is sure to be too small.
        if need > limit:
            return "failed", f"{seen} Raise maxmemory, or choose a shorter --window or a smaller --store."
        if used > limit * _CROWDED or 2 * need > limit or need > limit - used:
            return "warning", f"{seen} Raise maxmemory: when Redis is full, the pipeline waits."
        return "ok", seen

    def _disk_space(self, sample: Sample) -> Result:
        """Compression and compaction make the need too vague to fail on."""
        used, free = map(sum, zip(*self._disks))
        need = self._store.bytes_needed(*sample.window_estimate())
        seen = f"Kvrocks uses {_mib(used)} of disk, and has room for {_mib(free)} more."
        if need:
            seen += f" At the input's recent rate, allow {_mib(need)} for a window."
        if need > used + free or used > (used + free) * _CROWDED:
            return "warning", f"{seen} Add disk, or raise max-db-size: when Kvrocks is full, the pipeline waits."
        return "ok", seen


def _mib(size: int) -> str:
    return f"{max(size / 2**20, 0.1):,.1f} MiB"
