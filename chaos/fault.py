"""What a fault is, and the list of them all, which the modules beside this one fill."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from chaos.stage import Stage, Variant
from testbed.redis import Redis

Strike = Callable[[Stage], str]
"""Does the harm while records flow, waits for the recovery, and returns the evidence that it bit."""

REDIS_ONLY, KVROCKS_ONLY = ("redis",), ("kvrocks",)

_PLAIN_REDIS = partial(Redis, local=True)


@dataclass(frozen=True)
class Fault:
    name: str
    title: str
    strike: Strike
    redis: Callable[[], Any] = _PLAIN_REDIS
    servers: tuple[str, ...] = ("redis", "kvrocks")
    """What can stand in for a plain Redis."""
    proxied: bool = False
    brokers: int = 1
    machines: tuple[int, ...] = (3,)
    window_s: int = 3600
    grace_s: int = 120
    input_config: Mapping[str, object] = field(default_factory=dict)
    slow: bool = False
    """Such faults start first, so that others run while they wait."""

    def applies_to(self, variant: Variant) -> bool:
        if variant.kvrocks:
            return "kvrocks" in self.servers and self.redis is _PLAIN_REDIS
        return "redis" in self.servers


FAULTS: dict[str, Fault] = {}


def fault(title: str, **needs: Any) -> Callable[[Strike], Strike]:
    def register(strike: Strike) -> Strike:
        name = strike.__name__.replace("_", "-")
        FAULTS[name] = Fault(name, title, strike, **needs)
        return strike

    return register
