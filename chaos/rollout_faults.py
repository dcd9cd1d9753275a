"""Settings that change under load, while instances on either side are killed."""

from chaos.fault import fault
from chaos.stage import Stage


def _stand_by(stage: Stage, flags: list[str]) -> None:
    """Start machine 1 with these flags beside machine 0, which goes on working."""
    stage.flags = flags
    with stage.noticed("Standing by"):
        stage.start(1)
    stage.flow()


def _only_machine_0(stage: Stage) -> list[str]:
    stage.stop(1)
    stage.wait_for_members(stage.sizes[0])
    return stage.flags


@fault("A new input rolled out, and rolled back", machines=(2, 2), slow=True)
def roll_out(stage: Stage) -> str:
    old, spare = _only_machine_0(stage), f"{stage.pipeline.name}.spare"
    stage.pipeline.create(topic=spare)
    _stand_by(stage, [*old, "--input", spare])
    stage.mid_batch()
    with stage.recovering(), stage.noticed("Redis had kept the rest"):
        stage.stop(0)
    stage.flags = old
    with stage.noticed("Standing by"):
        stage.start(0)
    with stage.recovering(), stage.noticed("Taking over"):
        stage.stop(1)
    stage.require("Rebuilt" not in stage.log, "the window was rebuilt")
    return "standbys took over in both directions with no rebuild; the target is 5 s"


@fault("A new key rolled out, with `kill -9` of the old side and of the takeover", machines=(2, 2), slow=True)
def rebuild(stage: Stage) -> str:
    old = _only_machine_0(stage)
    _stand_by(stage, [*old, "--hash-keys"])
    stage.mid_batch()
    with stage.recovering():
        with stage.noticed("Taking over"):
            stage.kill(0)
        stage.kill(1)
        with stage.noticed("Rebuilt the window"):
            stage.start(1)
    stage.flags = old
    with stage.noticed("Standing by"):
        stage.start(0)
    stage.mid_batch()
    with stage.recovering(), stage.noticed("Rebuilt the window"):
        stage.stop(1)
    return "the window was rebuilt after the killed takeover, and again for the rollback"
