"""The checks of Redis: connection, permissions, eviction and memory."""

from functools import cached_property

from firstseen.identity import Identity
from firstseen.model.memory import SHED_AT, WAIT_AT, Usage, mebibytes, require_visible_evictions
from firstseen.settings import Settings
from firstseen.stream.admin.check.findings import Outcome, Result
from firstseen.stream.admin.check.pipeline import found_shortage
from firstseen.stream.admin.check.sample import Sample
from firstseen.stream.modes.store import open_store
from firstseen.stream.ports import Cluster, Status
from firstseen.stream.redis.disks import Disk, disks_of
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.scripts import Script, script_commands, text_of
from firstseen.stream.signals import StoreFull
from firstseen.stream.stores.store import RedisStore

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
        keys = {link.node_for(prefix): prefix for prefix in store.session.every_prefix()}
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
        memory = self._store.memory()
        require_visible_evictions(memory, self._settings.redis_never_evicts)
        if self.status.policy is None and any(server.hides_evictions for server in memory):
            return "warning", (
                "Redis does not show its evictions, so the promise rests on --redis-never-evicts. A failover also "
                "costs a full restore. Grant +info if you can."
            )
        if self.status.policy is None:
            return "warning", "Redis counts its evictions, but does not tell its policy. Make sure it is noeviction."
        if self.status.policy != "noeviction":
            return "failed", (
                f"maxmemory-policy is {self.status.policy}, so Redis may evict keys, and each eviction pauses the "
                "pipeline for a restore. Set it to noeviction on every server."
            )
        return "ok", "maxmemory-policy is noeviction."

    def memory(self, sample: Sample, cluster: Cluster | None) -> Result:
        assert self.status
        if self._disks and self._settings.redis_memory:
            return "failed", "Kvrocks keeps its keys on disk, so --redis-memory does not apply. Leave it out."
        if self._disks:
            return self._disk_space(sample)
        settings, memory = self._settings, self._store.memory()
        usage = Usage.of(memory, settings.redis_memory)
        if cluster and (found := found_shortage(settings, cluster, memory, self.status.now)):
            return found
        try:
            self._store.check_writable()
        except StoreFull as full:
            return "failed", f"{full} Raise maxmemory; `firstseen profile` says how much this pipeline needs."
        if not usage.used:
            outcome: Outcome = "failed" if settings.redis_memory else "warning"
            return outcome, "Redis does not say how much memory it has, which --redis-memory needs too. Grant +info."
        need = self._store.bytes_needed(*sample.window_estimate()) // usage.servers
        limit = f" of {mebibytes(usage.limit)} ({usage.limited_by})" if usage.limit else ", with no limit"
        seen = f"{mebibytes(usage.used)} used{limit}{' on the fullest primary' * (usage.servers > 1)}."
        if need:
            seen += (
                f" At the input's recent rate a window takes about {mebibytes(need)}, and twice that after a restore."
            )
        if not usage.limit or usage.used + 2 * need < usage.limit * SHED_AT:
            return "ok", seen
        # A running pipeline's claims are among what is used, so only the limit itself is sure to be too small.
        remedy = usage.remedy(int((usage.used + 2 * need) / SHED_AT) + 1)
        if usage.share < WAIT_AT:
            return "warning", f"{seen} {remedy}, or workers may shed keys, which is slower and loses nothing."
        return "failed", f"{seen} {remedy}: when other data fills Redis, the pipeline waits."

    def _disk_space(self, sample: Sample) -> Result:
        """Compression and compaction make the need too vague to fail on."""
        used, free = map(sum, zip(*self._disks))
        need = self._store.bytes_needed(*sample.window_estimate())
        seen = f"Kvrocks uses {mebibytes(used)} of disk, and has room for {mebibytes(free)} more."
        if need:
            seen += f" At the input's recent rate, allow {mebibytes(need)} for a window."
        if need > used + free or used > (used + free) * _CROWDED:
            return "warning", f"{seen} Add disk, or raise max-db-size: when Kvrocks is full, the pipeline waits."
        return "ok", seen
