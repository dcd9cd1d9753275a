"""How much memory a Redis server has, and how much of it a pipeline may fill."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from firstseen.errors import Unavailable

SHED_AT = 0.8
"""The share of the limit at which Redis is emptied of claims. The rest is for other workers and Redis's buffers."""

WAIT_AT = 0.95
"""The share at which workers wait, if there is nothing to shed."""

LOADS_UNDER_WAY = 3
"""How many loads Redis works on while a restore reads the next entries."""

_SHARE_OF_RAM = 0.75


class Memory(NamedTuple):
    """One server's figures, in bytes. Each is 0 where it is not set, or not told."""

    used: int = 0
    maxmemory: int = 0
    ram: int = 0
    hides_evictions: bool = False
    """Whether it neither counts the keys that it evicts nor says that it evicts none."""


def require_visible_evictions(servers: Iterable[Memory], never_evicts: bool) -> None:
    """A server that starts to hide them under running workers makes those wait, which is why this is `Unavailable`."""
    if not never_evicts and any(server.hides_evictions for server in servers):
        raise Unavailable(
            "Redis does not show in INFO whether it evicts keys, and an evicted key would let a duplicate through "
            "unnoticed. Grant +info. Or, if maxmemory-policy is noeviction on every server, say so with "
            "--redis-never-evicts. That is never true of ElastiCache Serverless."
        )


class Usage(NamedTuple):
    """The fullest server of a deployment."""

    used: int = 0
    limit: int = 0
    """0 if there is none."""

    limited_by: str = ""
    servers: int = 1

    @classmethod
    def of(cls, servers: Iterable[Memory], redis_memory: int | None) -> "Usage":
        known = list(servers)
        each = [cls(memory.used, *_limit(memory, redis_memory), len(known)) for memory in known]
        return max(each, key=lambda usage: usage.share, default=cls())

    @property
    def share(self) -> float:
        return self.used / self.limit if self.limit else 0

    def describe(self) -> str:
        server = "it" if self.servers == 1 else "its fullest primary"
        return f"{server} has used {mebibytes(self.used)} of {mebibytes(self.limit)} ({self.limited_by})"

    def remedy(self, enough: int) -> str:
        setting = self.limited_by if self.limited_by in ("maxmemory", "--redis-memory") else "maxmemory"
        where = "" if self.servers == 1 else f" on each of the {self.servers} primaries"
        return f"Raise {setting} to {math.ceil(enough / 2**20)}mb{where}"


def _limit(memory: Memory, redis_memory: int | None) -> tuple[int, str]:
    chosen = [
        (size, name) for size, name in ((memory.maxmemory, "maxmemory"), (redis_memory, "--redis-memory")) if size
    ]
    return min(chosen, default=(int(memory.ram * _SHARE_OF_RAM), f"{_SHARE_OF_RAM:.0%} of its machine's RAM"))


def mebibytes(size: float) -> str:
    return f"{max(size / 2**20, 0.1):,.1f} MiB"
