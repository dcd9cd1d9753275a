"""Workers that die, freeze and restart."""

from chaos.fault import fault
from chaos.stage import Stage

_KILLS = 3


@fault("`kill -9` of each worker in turn", slow=True)
def kill_worker(stage: Stage) -> str:
    for number in range(_KILLS):
        victim = None if stage.variant.textbook else stage.workers()[0]
        stage.mid_batch()
        with stage.recovering(), stage.noticed("was killed by SIGKILL"):
            if victim:
                victim.kill()
            else:
                stage.kill(number)
                stage.start(number)
        stage.wait_for_members()
    return f"{_KILLS} workers died by SIGKILL in a burst, and were replaced"


@fault("`kill -9` of a worker and its supervisor", machines=(1, 2), slow=True)
def kill_machine(stage: Stage) -> str:
    stage.mid_batch()
    with stage.recovering():
        stage.kill(0)
    stage.wait_for_members(2)
    return "the two other workers took its partitions over; the target is 25 s"


@fault("SIGSTOP of a worker past the session timeout", slow=True)
def freeze(stage: Stage) -> str:
    victim = stage.workers()[0]
    stage.mid_batch()
    with stage.recovering():
        victim.suspend()
    stage.wait_for_members(2)
    victim.resume()
    stage.wait_for_members()
    stage.flow()
    stage.require(victim.is_running(), "the frozen worker never woke")
    return "the group went on without it, and the same process woke and joined again"


@fault("Rolling restart", machines=(1, 1, 1), slow=True)
def rolling_restart(stage: Stage) -> str:
    before = set(stage.workers())
    for machine in list(stage.machines):
        stage.mid_batch()
        with stage.recovering():
            stage.stop(machine)
        stage.start(machine)
        stage.wait_for_members()
    stage.require(before.isdisjoint(stage.workers()), "a worker outlived its restart")
    return f"all {len(before)} workers left and were replaced"
