"""A held topic on an event bus must not hold back the records of the topics that go on."""

from contextlib import contextmanager

import pytest

from firstseen.stream.worker.order.patience import PATIENCE_S
from tests.simulation import world as worlds
from tests.simulation.run import running
from tests.simulation.scheduler import Scheduler

EAST, WEST = ("in0", 0), ("in1", 0)


@pytest.fixture(autouse=True)
def outputs_by_topic(monkeypatch):
    monkeypatch.setattr(worlds, "OUTPUT", "{topic}.out")


@contextmanager
def idle_bus(pattern, **settings):
    scheduler, settings = Scheduler(0), (("input", ()), ("input_regex", pattern), *settings.items())
    with running(scheduler, worlds.Shape(workers=1, inputs=(1, 1), window_ms=60_000, settings=settings)) as run:
        scheduler.run(3)
        yield *run, scheduler


def published(world, topic):
    assert not world.errors
    [log] = world.broker.topics[topic].logs
    return [message.key for _, message in log.committed(0, log.end)]


def test_a_mirror_publishes_what_a_held_topic_had_claimed():
    """The conflicts show only after judging, so the aborted transaction has left its claims in Redis."""
    with idle_bus(r"(?P<topic>in)\d") as (world, traffic, scheduler):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("firstseen.stream.setup.sampling.RECORDS_MIN", 1)
            traffic.send(EAST, "order", scheduler.now_ms, b"1")
            traffic.send(EAST, "order", scheduler.now_ms, b"2")
            scheduler.run(1)
            assert world.decided(EAST) == 0
            traffic.send(WEST, "order", scheduler.now_ms, b"1")
            scheduler.run(1)
        assert published(world, "in.out") == [b"order"]


def test_sliding_does_not_wait_for_a_held_topic():
    with idle_bus(r"in\d", sliding=True, on_missing_key="stop") as (world, traffic, scheduler):
        traffic.send(EAST, None, scheduler.now_ms)
        scheduler.run(3)
        traffic.send(WEST, "alert", scheduler.now_ms)
        scheduler.run(PATIENCE_S / 10)
        assert published(world, "in1.out") == [b"alert"]
