"""The real `forget`, as one more process beside the workers."""

from types import SimpleNamespace

from greenlet import getcurrent

from firstseen.errors import SettingsError, Unavailable
from firstseen.stream.admin import forget
from firstseen.stream.journal.agreement import Agreement
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.modes import mode_of
from firstseen.stream.signals import Superseded
from tests.simulation.scheduler import Process
from tests.simulation.sent import Forget

CLOCK = SimpleNamespace(
    monotonic=lambda: getcurrent().process.monotonic(), sleep=lambda s: getcurrent().process.sleep(s)
)
"""Stands in for the module `time` there."""


def start_forgetting(world, traffic, key):
    partitions = {world.broker.log(partition): partition for partition in world.partitions}
    own = [record for record in traffic.sent if record.key == key and record.log in partitions]
    outcome = Forget(key, [record for record in own if record.offset < world.decided(partitions[record.log])])
    traffic.forgets.append(outcome)
    process = Process(world.scheduler, "forget")

    def run():
        getcurrent().process = process
        settings, identity, cluster, store = world.prepare(process)
        ledger = Ledger(cluster, settings.pipeline)
        try:
            pipeline = SimpleNamespace(
                settings=settings,
                mode=mode_of(settings, identity),
                store=store,
                ledger=ledger,
                epoch=ledger.current(),
                horizon=lambda: 0,
            )
            Agreement.of(settings, identity.key_settings).check(pipeline.epoch)
            forget.forget_keys(pipeline, identity.keys_for([key]))
        except (Unavailable, SettingsError, Superseded):
            return
        outcome.done = world.scheduler.now_ms
        world.scheduler.note(f"{key} is forgotten")

    world.processes.append(process)
    process.start(run)
