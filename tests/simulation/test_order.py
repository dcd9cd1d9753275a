"""Order across partitions, for mode `changes` and --sliding. Each rule holds, and its case goes wrong without it."""

from contextlib import contextmanager

import pytest

from firstseen.stream.worker.order import merged, paced, patience, watching
from tests.simulation.races import ONE, OTHER
from tests.simulation.run import catch_up, running
from tests.simulation.scheduler import Scheduler
from tests.simulation.world import OUTPUT, Shape

MINUTE = 60_000
CHANGES = {"mode": "changes", "window_ms": 10 * MINUTE}
SLIDING = {"settings": (("sliding", True),), "window_ms": 10 * MINUTE}


@contextmanager
def idle_pipeline(**shape):
    scheduler = Scheduler(0)
    with running(scheduler, Shape(**shape)) as (world, traffic):
        scheduler.run(3)
        world.broker.one_partition_at_a_time = True
        yield world, traffic, scheduler


def published(world):
    assert catch_up(world), world.errors
    messages = [message for log in world.broker.topics[OUTPUT].logs for _, message in log.committed(0, log.end)]
    return sorted(int(dict(message.headers)["serial"]) for message in messages)


def owner_of(world, partition):
    [process] = [member.process for member in world.broker.group.members if partition in member.owned]
    return process


def prices(workers, first, second):
    """The price changes in the second partition and back in the first. With two workers, the second's is slow."""
    with idle_pipeline(**CHANGES, workers=workers, kafka_keys="null") as (world, traffic, scheduler):
        if workers > 1:
            world.freeze(owner_of(world, second), 1)
        began = scheduler.now_ms - MINUTE
        for partition, after_ms, price in ((first, 0, b"10"), (second, 5000, b"11"), (first, 10_000, b"10")):
            traffic.send(partition, "price", began + after_ms, price)
        for after_ms in (11_000, 12_000):
            traffic.send(first, "steady", began + after_ms, b"5")
        return published(world)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("partitions", [(ONE, OTHER), (OTHER, ONE)])
def test_a_change_through_another_partition_is_not_missed(workers, partitions):
    assert prices(workers, *partitions) == [0, 1, 2, 3]


def test_rule_watch(monkeypatch):
    monkeypatch.setattr(watching.Watching, "_watch", lambda *_: None)
    assert prices(2, ONE, OTHER) == [0, 1, 3]


def test_a_partition_that_its_dead_owner_never_read_is_merged_from_its_first_record():
    with idle_pipeline(**CHANGES, workers=2, kafka_keys="null") as (world, traffic, scheduler):
        [slot] = [slot for slot in world.slots if slot.process is owner_of(world, ONE)]
        world.kill(slot, 60)
        readings = ((ONE, "a", b"10"), (OTHER, "a", None), (ONE, "a", b"10"), (OTHER, "b", b"11"))
        for partition, entity, price in readings:
            traffic.send(partition, entity, scheduler.now_ms, price)
            scheduler.run(0.2)
        assert published(world) == [0, 1, 2, 3]


def test_rule_late_move():
    """By their times the readings are 11, 10 and 11, but the first arrives second."""
    with idle_pipeline(**CHANGES, workers=1) as (world, traffic, scheduler):
        for partition, age_ms, price in ((ONE, 2000, b"10"), (OTHER, 3000, b"11"), (OTHER, 1000, b"11")):
            traffic.send(partition, "price", scheduler.now_ms - age_ms, price)
            assert catch_up(world)
        assert published(world) == [0, 1, 2]


def test_a_worker_that_takes_over_a_partition_allows_for_what_its_own_had_meanwhile():
    """The tombstone is decided before either reading, and leaves no state that could tell of it."""
    with idle_pipeline(**CHANGES, kafka_keys="null") as (world, traffic, scheduler):
        traffic.send(ONE, "earlier", scheduler.now_ms)
        assert catch_up(world)
        world.closed_until = scheduler.now + 30
        [slot] = [slot for slot in world.slots if slot.process is owner_of(world, ONE)]
        world.kill(slot, 30)
        for partition, price in ((ONE, b"10"), (OTHER, None), (ONE, b"10"), (OTHER, b"1"), (OTHER, b"2")):
            traffic.send(partition, "price" if price in (b"10", None) else "later", scheduler.now_ms, price)
            scheduler.run(0.1)
        assert published(world) == [0, 1, 2, 3, 4, 5]


def test_watching_ends_without_moves_and_begins_again_with_a_null_key(monkeypatch):
    monkeypatch.setattr(watching, "FIRST_RECORDS", 5)
    with idle_pipeline(**CHANGES) as (world, traffic, scheduler):
        for _ in range(10):
            traffic.send(ONE, "steady", scheduler.now_ms)
            scheduler.run(0.1)
        assert published(world) == [0]
        watcher, calls = owner_of(world, OTHER), []
        scheduler.watchers.append(lambda process, call: calls.append((process, call)))
        traffic.send(ONE, "steady", scheduler.now_ms)
        assert published(world) == [0]
        assert (watcher, "fetched") not in calls

        world.shape = Shape(**CHANGES, kafka_keys="null")
        world.freeze(owner_of(world, ONE), 1)
        for partition, price in ((OTHER, b"10"), (ONE, b"11"), (OTHER, b"10")):
            traffic.send(partition, "price", scheduler.now_ms, price)
            scheduler.run(0.1)
        assert published(world) == [0, 11, 12, 13]


def alerts(workers):
    """One each minute for two hours, in two partitions by turns."""
    with idle_pipeline(**SLIDING, workers=workers) as (world, traffic, scheduler):
        for minute in range(120):
            traffic.send((ONE, OTHER)[minute // 15 % 2], "alert", scheduler.now_ms - (120 - minute) * MINUTE)
        return published(world)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_chain_through_two_partitions_gives_one_alert(workers):
    assert alerts(workers) == [0]


def test_rule_merge(monkeypatch):
    monkeypatch.setattr(merged.Merged, "_bound", lambda _: float("inf"))
    assert len(alerts(1)) == 4


def test_rule_pace(monkeypatch):
    monkeypatch.setattr(paced.Paced, "_short_of", lambda *_: {})
    assert len(alerts(2)) > 1


def test_the_queues_stay_within_their_memory_and_keep_the_order(monkeypatch):
    monkeypatch.setattr(merged, "MOST_BYTES", 4000)
    sizes, poll = [], merged.Merged.poll

    def measured(order, timeout_s):
        fetched = poll(order, timeout_s)
        sizes.append(sum(queue.bytes for queue in order._queues.values()))
        return fetched

    monkeypatch.setattr(merged.Merged, "poll", measured)
    assert alerts(1) == [0]
    assert 0 < max(sizes) <= 2 * 4000


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("shape", [CHANGES | {"kafka_keys": "null"}, SLIDING], ids=["changes", "sliding"])
def test_an_open_transaction_holds_the_other_partitions_up_only_for_a_while(shape, workers, monkeypatch):
    monkeypatch.setattr(patience, "PATIENCE_S", 2)
    with idle_pipeline(**shape | {"window_ms": 6000}, workers=workers) as (world, traffic, scheduler):
        traffic.send(OTHER, "earlier", scheduler.now_ms)
        scheduler.run(2)
        traffic.hold_up(ONE, 8)
        scheduler.run(0.1)
        for _ in range(2):
            traffic.send(OTHER, "k", scheduler.now_ms + 1000)
        scheduler.run(1)
        assert world.decided(OTHER) == 1
        scheduler.run(4)
        assert world.decided(OTHER) == 3
        # The open transaction could hold a change between the two readings.
        assert published(world) == ([0, 1, 2] if "mode" in shape else [0, 1])


@pytest.mark.parametrize("shape", [CHANGES, SLIDING], ids=["changes", "sliding"])
def test_a_timestamp_from_the_far_future_holds_nothing_up(shape):
    with idle_pipeline(**shape) as (world, traffic, scheduler):
        traffic.send(ONE, "wrong clock", scheduler.now_ms + 10**12)
        for _ in range(20):
            traffic.send(ONE, "a", scheduler.now_ms)
            traffic.send(OTHER, "b", scheduler.now_ms)
            scheduler.run(0.05)
        assert world.decided(ONE) > 10
        assert published(world) == [0, 1, 2]
