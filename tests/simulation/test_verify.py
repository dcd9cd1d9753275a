"""`verify` finds what the checker finds in spoiled outputs. In every other run, they must agree too."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from firstseen.stream.admin.verify import verify
from tests.simulation.broker import ROOMY
from tests.simulation.clients import FakeCluster
from tests.simulation.features import shape_of
from tests.simulation.judging import check
from tests.simulation.races import ONE
from tests.simulation.run import after_faults, catch_up, conclude, running
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.traffic import LARGE_BYTES
from tests.simulation.world import DEAD_LETTERS, OUTPUT, Shape

PINNED = ("2-partitions", "in-order", "uncompacted", "roomy", "dropped")
HARMLESS = ("crash", "rebalance", "flush")


def spoiled_outputs(world, traffic, rng):
    """Leave out a published record, or publish a dropped one in its place in the order. Each is undone in turn."""
    logs = world.broker.topics[OUTPUT].logs
    published = {int(dict(it.headers)["serial"]): (log, at) for log in logs for at, it in log.committed(0, log.end)}
    for record in rng.sample(traffic.sent, min(len(traffic.sent), 8)):
        output = logs[world.broker.topics["in0"].logs.index(record.log)]
        whole = list(output.slots)
        if record.serial in published:
            output.slots[published[record.serial][1]] = None
        else:
            later = [published.get(it.serial) for it in traffic.sent[record.serial :] if it.log is record.log]
            output.slots.insert(next(filter(None, later), (output, output.end))[1], (record.message, None))
        yield record
        output.slots = whole


def test_verify_finds_what_the_checker_finds():
    seen = Counter()
    for seed in range(40):
        with after_faults(seed, PINNED, HARMLESS) as (world, traffic):
            assert not conclude(world, traffic, verifies=True).breaches, f"seed {seed}"
            cluster = FakeCluster(world.broker, Process(world.scheduler, "verify"), world.settings)
            for record in spoiled_outputs(world, traffic, random.Random(seed)):
                if breaches := check(world, traffic):
                    report = verify(world.settings, cluster, now_ms=world.scheduler.now_ms)
                    assert report.findings, f"seed {seed}, {record}: {breaches[0]}, {report.unjudged}"
                    seen.update({kind for kind, _ in breaches} & report.counts.keys())
    assert min(seen["lost"], seen["repeated"]) > 20


def send(world, traffic, value=b"1", **how):
    record = traffic.send(ONE, "a", world.scheduler.now_ms, value, **how)
    assert catch_up(world)
    return record


def report_on(world):
    world.close()
    cluster = FakeCluster(world.broker, Process(world.scheduler, "verify"), world.settings)
    return verify(world.settings, cluster, now_ms=world.scheduler.now_ms)


def test_a_dead_letter_does_not_account_for_the_record_at_its_place_in_a_recreated_topic():
    with running(Scheduler(0), Shape(workers=1, inputs=(1,))) as (world, traffic):
        world.broker.topics[OUTPUT].limits = ROOMY._replace(max_bytes=LARGE_BYTES)
        send(world, traffic, large=True)
        world.broker.delete("in0")
        world.broker.create("in0")
        world.scheduler.run(10)
        send(world, traffic)
        report = report_on(world)
        assert [len(world.broker.log((topic, 0)).committed(0, 9)) for topic in (DEAD_LETTERS, OUTPUT)] == [1, 1]
        assert report.findings == []


def test_a_copy_that_came_out_after_a_rebuild_opens_no_window():
    shape = Shape(workers=1, inputs=(1,), compacted=True, kafka_keys="partitioned", window_ms=20_000)
    with running(Scheduler(0), shape) as (world, traffic):
        for value in (b"1", None, b"1"):
            send(world, traffic, value)
        send(world, traffic)
        world.broker.log(ONE).compact()
        world.change_window(21_000)
        world.kill(world.slots[0], 0)
        world.scheduler.run(10)
        send(world, traffic)
        world.scheduler.run(13)
        send(world, traffic)
        report = report_on(world)
        assert (report.output_records, report.findings) == (5, [])


@pytest.mark.parametrize(
    "earlier",
    [[(b"1", 0.15)], [(b"1", 1), (None, 1)]],
    ids=["began-the-hold", "was-published-before-a-tombstone"],
)
def test_a_better_copy_is_not_called_lost_because_an_earlier_copy_was_compacted_away(earlier):
    shape = replace(shape_of(["best"]), workers=1, inputs=(1,), compacted=True, window_ms=60_000)
    with running(scheduler := Scheduler(0), shape) as (world, traffic):
        scheduler.run(3)
        for value, pause_s in earlier:
            traffic.send(ONE, "a", scheduler.now_ms, value, rank=0)
            scheduler.run(pause_s)
        for rank in (1, 2):
            traffic.send(ONE, "a", scheduler.now_ms, rank=rank)
            scheduler.run(0.1)
        assert catch_up(world)
        out = [message for _, message in world.broker.log((OUTPUT, 0)).committed(0, 99) if message.key == b"a"]
        assert dict(out[-1].headers)["rank"] == b"1"
        world.broker.log(ONE).slots[0] = None
        assert report_on(world).findings == []
