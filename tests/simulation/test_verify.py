"""`verify` finds what the checker finds in spoiled outputs. In every other run, they must agree too."""

import random
from collections import Counter

from firstseen.stream.admin.verify import verify
from tests.simulation.clients import FakeCluster
from tests.simulation.judging import check
from tests.simulation.run import after_faults, conclude
from tests.simulation.scheduler import Process
from tests.simulation.world import OUTPUT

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
