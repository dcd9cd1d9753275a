"""A Redis that is too small for the claims."""

from chaos.fault import REDIS_ONLY, fault
from chaos.stage import Stage

_SHEDDING = "Shedding"
_WAITING = "Redis is out of memory"


def _squeeze(stage: Stage, policy: str, share: float) -> None:
    """Set a limit of which Redis uses this share. Padding stands in for other data, so that a short run can fill it."""
    stage.redis.call("SETRANGE", "padding", 8 * 2**20, "x")
    limit = int(stage.redis.call("INFO", "memory")["used_memory"] / share)
    stage.redis.call("CONFIG", "SET", "maxmemory", limit, "maxmemory-policy", policy)


@fault("Redis nears `maxmemory`, under a policy that evicts", servers=REDIS_ONLY)
def small_redis(stage: Stage) -> str:
    stage.mid_batch()
    with stage.recovering():
        _squeeze(stage, "volatile-lru", 0.81)
        if not stage.variant.textbook:
            stage.wait(lambda: _SHEDDING in stage.log, "a shed")
    stage.load.burst(3000)
    stage.flow()
    evicted = stage.redis.call("INFO", "stats")["evicted_keys"]
    stage.require(not evicted or stage.variant.textbook, f"{evicted:,} keys were evicted")
    stage.redis.call("CONFIG", "SET", "maxmemory", 0)
    return f"workers shed {stage.log.count(_SHEDDING)} times, and nothing was evicted"


@fault("Other data fills Redis; then `kill -9` of the workers and of Redis", servers=REDIS_ONLY)
def crowded_out(stage: Stage) -> str:
    stage.mid_batch()
    with stage.noticed(_WAITING):
        _squeeze(stage, "noeviction", 1.3)
    stage.require(_SHEDDING in stage.log or stage.variant.textbook, "nothing was shed")
    stage.kill_all()
    stage.redis.restart()
    with stage.recovering():
        stage.start_all()
    return f"workers shed {stage.log.count(_SHEDDING)} times and waited, and new ones began with an empty Redis"
