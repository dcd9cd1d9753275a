"""A Kvrocks that comes back with most of its data, which may end part of the way through a script."""

from chaos.fault import KVROCKS_ONLY, fault
from chaos.stage import Stage

_TORN = "only part of a script"
_TIMES = 5


@fault("`kill -9` of Kvrocks", servers=KVROCKS_ONLY)
def kill_kvrocks(stage: Stage) -> str:
    for _ in range(_TIMES):
        stage.mid_batch()
        with stage.recovering(), stage.noticed("Cannot reach Redis"):
            stage.redis.restart()
    return f"it was killed {_TIMES} times, and workers found {stage.log.count(_TORN)} torn scripts"


@fault("Kvrocks loses the end of its write-ahead log", servers=KVROCKS_ONLY)
def power_loss(stage: Stage) -> str:
    log = stage.redis.write_ahead_log
    before = log.stat().st_size
    stage.mid_batch()
    stage.flow()
    lost = (log.stat().st_size - before) // 2
    stage.require(lost, "nothing was written")
    with stage.recovering(), stage.noticed(f"{_TORN}|has lost writes"):
        stage.redis.lose_power(before + lost)
        stage.redis.start()
    return f"over {lost:,} bytes were lost, and the rest ended {'in' if _TORN in stage.log else 'after'} a script"
