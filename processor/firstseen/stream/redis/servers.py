"""What a Redis server says of itself in INFO."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from firstseen.model.memory import Memory
from firstseen.stream.ports import Status

INFO = ("INFO", "server", "stats", "memory")
_FIELDS = re.compile(
    rb"\n(run_id|kvrocks_version|evicted_keys|used_memory|mem_not_counted_for_evict|total_system_memory|maxmemory|"
    rb"maxmemory_policy):([^\r]*)"
)


@dataclass(frozen=True)
class Info:
    fields: dict[bytes, bytes]
    """Empty where INFO is refused."""

    @classmethod
    def of(cls, reply: bytes | Exception) -> "Info":
        return cls({} if isinstance(reply, Exception) else dict(_FIELDS.findall(reply)))

    @property
    def run_id(self) -> bytes:
        """Empty where the server hides it. Some proxies give 0."""
        run_id = self.fields.get(b"run_id", b"")
        return run_id if run_id.strip(b"0") else b""

    @property
    def evicted(self) -> int:
        return int(self.fields.get(b"evicted_keys", 0))

    @property
    def on_disk(self) -> bool:
        """Whether this is Kvrocks, whose keys take no memory to speak of."""
        return b"kvrocks_version" in self.fields

    @property
    def policy(self) -> str:
        """Empty where the server does not tell."""
        return "noeviction" if self.on_disk else self.fields.get(b"maxmemory_policy", b"").decode()

    @property
    def memory(self) -> Memory:
        """Buffers for replicas and the append-only file do not count against `maxmemory`."""
        names = (b"used_memory", b"mem_not_counted_for_evict", b"maxmemory", b"total_system_memory")
        used, uncounted, maxmemory, ram = (int(self.fields.get(name, 0)) for name in names)
        hides_evictions = b"evicted_keys" not in self.fields and self.policy != "noeviction"
        return Memory() if self.on_disk else Memory(used - uncounted, maxmemory, ram, hides_evictions)

    @property
    def may_evict(self) -> bool:
        return self.policy != "noeviction" and self.fields.get(b"maxmemory") != b"0"


def describe(now: int, infos: Collection[Info], address: str) -> Status:
    """The status of these servers, before their epoch keys are looked at."""

    def total(field: bytes) -> int:
        return sum(int(info.fields.get(field, 0)) for info in infos)

    run_ids = "+".join(sorted(info.run_id[:8].decode() for info in infos)).strip("+")
    status = Status(now, f"{address} ({run_ids})" if run_ids else address)
    status.evicted, status.used_bytes, status.max_bytes = map(total, (b"evicted_keys", b"used_memory", b"maxmemory"))
    policies = [info.policy for info in infos]
    if all(policies):
        status.policy = next((policy for policy in policies if policy != "noeviction"), "noeviction")
    return status
