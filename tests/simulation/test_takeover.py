"""A takeover that is overtaken, with the rule that makes it harmless and without."""

from unittest import mock

from firstseen.stream.journal import generations
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.pauses import ABANDONED_AFTER_S
from tests.simulation.run import catch_up, conclude, running
from tests.simulation.scheduler import Scheduler
from tests.simulation.world import Shape

NEW_KEYS = (("hash_keys", True),)
SHAPE = Shape(window_ms=None, workers=2, inputs=(1,))


def stalling_once(world, slot):
    """Freeze this slot's worker for a long time, just before it appends the epoch of a takeover."""
    append, stalled = Ledger.append_epoch, []

    def stalling(ledger, epoch):
        if not stalled and epoch.takeover:
            stalled.append(epoch)
            world.freeze(slot.process, 3 * ABANDONED_AFTER_S)
        return append(ledger, epoch)

    return mock.patch.object(Ledger, "append_epoch", stalling)


def switch(world, slot, edits, after_s=0):
    slot.edits = edits
    world.kill(slot, after_s)


def send(world, traffic, key):
    traffic.send(world.partitions[0], key, world.scheduler.now_ms)
    assert catch_up(world)


def overtaken_takeover():
    """The old settings publish a record between the rebuild and its epoch, so the rebuilt window lacks it."""
    with running(Scheduler(0), SHAPE) as (world, traffic):
        new, old = world.slots
        send(world, traffic, "before")
        with stalling_once(world, new):
            switch(world, new, NEW_KEYS)
            switch(world, old, (), after_s=6)
            world.scheduler.run(6)
            send(world, traffic, "meanwhile")
            world.edits = NEW_KEYS
            switch(world, old, NEW_KEYS, after_s=3 * ABANDONED_AFTER_S)
            world.scheduler.run(4 * ABANDONED_AFTER_S)
        send(world, traffic, "meanwhile")
        return conclude(world, traffic).kinds


def test_an_overtaken_takeover_does_not_count(monkeypatch):
    assert overtaken_takeover() == set()
    monkeypatch.setattr(generations.EpochLog, "_last_work", property(lambda _: 0, lambda *_: None), raising=False)
    assert overtaken_takeover() == {"repeated"}
