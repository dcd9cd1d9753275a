"""Restoring from a journal that is not as the workers left it, or whose entries' times are out of order."""

import msgpack
import pytest

from firstseen.model.stored import VERSION
from firstseen.stream.entries import States
from firstseen.stream.journal.ledger import Ledger
from tests.simulation.broker import Message
from tests.simulation.clients import FakeCluster
from tests.simulation.run import catch_up, running
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.world import INTERNAL, OUTPUT, Shape

PARTITION = ("in0", 0)


def append(value):
    return lambda journal, now: journal.append(Message(value, timestamp=now))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (append(b"not msgpack"), "{place} is damaged"),
        (append(None), "{place} is damaged"),
        (append(msgpack.packb({"v": VERSION + 1})), "A newer release wrote it: upgrade this worker."),
        (lambda journal, _: setattr(journal, "start", journal.end), "Nothing else may delete from that topic."),
    ],
)
def test_a_spoiled_journal_stops_the_restore_and_nothing_is_decided(spoil, words):
    scheduler = Scheduler(0)
    with running(scheduler, Shape(workers=1)) as (world, traffic):
        traffic.send(PARTITION, "k", 1000)
        assert catch_up(world)
        scheduler.run(0.1)
        journal = world.broker.log((INTERNAL.journal, 0))
        words = words.format(place=f"{INTERNAL.journal}:0:{journal.end}")
        spoil(journal, scheduler.now_ms)
        world.redis.primaries[1].data = {}
        traffic.send(PARTITION, "k", 1000)
        assert not catch_up(world)
        [error] = world.errors
        assert "FirstseenError" in error.splitlines()[-1]
        assert words in error.splitlines()[-1]
        assert world.decided(PARTITION) == len(world.broker.log((OUTPUT, 0)).committed(0, 99)) == 1


def test_a_state_is_never_restored_without_those_that_followed_it():
    """After a failover, or in a Cluster, a later entry can have an earlier time. Left out, it would revive a state."""
    scheduler = Scheduler(0)
    with running(scheduler, Shape(workers=1, mode="changes")) as (world, _):
        ledger = Ledger(FakeCluster(world.broker, Process(scheduler, "test"), None), "sim")
        for at in (999, 1001, 998):
            ledger.append_entry(States(epoch=1, at=at, keys=[b"k"], values=[b""]))
        assert [entry.at for entry in ledger.entries(1000)] == [1001, 998]


def test_the_journal_ends_behind_what_was_appended_whatever_a_deposed_leader_says():
    """A snapshot reaches to the journal's end. With an old end it would be empty, and its states gone for good."""
    scheduler = Scheduler(0)
    with running(scheduler, Shape(workers=1, mode="changes")) as (world, _):
        ledger = Ledger(FakeCluster(world.broker, Process(scheduler, "test"), None), "sim")
        world.broker.old_ends[INTERNAL.journal, 0] = before = ledger.journal_end()
        ledger.append_entry(States(epoch=1, at=1000, keys=[b"k"], values=[b""]))
        assert {ledger.journal_end() for _ in range(20)} == {before + 1}
