"""A changelog's output, folded by Kafka key, gives the table that its input gives, wherever replays begin."""

import json
import random

import pytest

from firstseen.model.claims import source_of
from firstseen.rules import changelog
from firstseen.rules.barriers import barrier_name
from firstseen.stream.ports import topic_checksum
from firstseen.stream.worker import resume, tail
from firstseen.stream.worker.memory.shed_claims import ShedClaims
from tests.simulation import faults, races
from tests.simulation.broker import Message
from tests.simulation.races import ONE, OTHER
from tests.simulation.run import catch_up, running
from tests.simulation.scheduler import Scheduler
from tests.simulation.test_shedding import shed
from tests.simulation.traffic import Traffic
from tests.simulation.world import OUTPUT, Shape

PARTITION = ("in0", 0)
WINDOW_MS = 6000
BY_ID = (("key", "id"), ("time", "source.ts_ms"))
BY_ARRIVAL = (("key", "id"),)
PRESET = (("key", ()), ("preset", "debezium"))
FAULTS = ("crash", "zombie", "rebalance", "flush", "failover", "lose_redis_replies", "lose_kafka_replies", "crowd")


class Feed:
    """A connector, whose changes have ids and times of their own."""

    def __init__(self, world):
        self._world, self._log = world, world.broker.log(PARTITION)
        self.history = []

    def change(self, row, operation="u", age_ms=0, **fields):
        number, now = len(self.history) + 1, self._world.scheduler.now_ms
        event = {"id": number, "op": operation, "source": {"lsn": number, "ts_ms": now - age_ms}} | fields
        self.send(Message(json.dumps(event).encode(), row, None, now))

    def tombstone(self, row):
        self.send(Message(None, row, None, self._world.scheduler.now_ms))

    def send(self, message):
        self.history.append(message)
        self._append(message)

    def replay(self, first=0, same_timestamps=False):
        now = self._world.scheduler.now_ms
        for message in self.history[first:]:
            self._append(message if same_timestamps else message._replace(timestamp=now))

    def _append(self, message):
        self._log.append(message)
        self._world.broker.wake_readers()

    def input(self):
        return [message for _, message in self._log.committed(0, self._log.end)]

    def output(self):
        assert catch_up(self._world), self._world.errors
        log = self._world.broker.log((OUTPUT, 0))
        return [message for _, message in log.committed(0, log.end)]


def table(messages):
    return {key: value for key, value in {message.key: message.value for message in messages}.items() if value}


def ids(messages):
    return [message.value and json.loads(message.value)["id"] for message in messages]


def started(scheduler, settings, **shape):
    return running(
        scheduler, Shape(**{"inputs": (1,), "window_ms": WINDOW_MS, "workers": 1} | shape, settings=settings)
    )


def tables_after_replays(seed, settings, store="exact"):
    scheduler, rng = Scheduler(seed), random.Random(seed)
    same_timestamps, lag_ms = rng.random() < 0.5, rng.choice((0, 0, 2 * WINDOW_MS))
    with started(scheduler, settings, store=store, workers=2, compacted=settings != BY_ARRIVAL) as (world, _):
        feed, injector = Feed(world), faults.Faults(world, Traffic(world))
        # With only an id, nothing shows that a change is old. So there a replay must come within the window.
        longest_pause_s = 0.1 if settings == BY_ARRIVAL else rng.choice((0.1, 2, 4))
        for _ in range(rng.randint(2, 4)):
            for _ in range(rng.randint(1, 5)):
                row = rng.choice((b"a", b"b"))
                if rng.random() < 0.3:
                    feed.change(row, "d", lag_ms)
                    feed.tombstone(row)
                else:
                    feed.change(row, "u", rng.choice((0, lag_ms)))
                scheduler.run(rng.random() * longest_pause_s)
            if rng.random() < 0.5:
                scheduler.after(rng.random() / 30, injector.inject, rng.choice(FAULTS), rng.choice(world.slots))
            feed.replay(rng.randrange(len(feed.history)), same_timestamps)
            scheduler.run(rng.random() * longest_pause_s)
        return table(feed.output()), table(feed.input())


@pytest.mark.parametrize("store", ["exact", "compact", "bloom"])
@pytest.mark.parametrize("settings", [BY_ID, BY_ARRIVAL, PRESET], ids=["id and time", "id", "preset"])
def test_the_output_folds_to_the_table_of_the_input(settings, store):
    for seed in range(40 if store == "exact" else 10):
        output, given = tables_after_replays(seed, settings, store)
        assert output == given, f"seed {seed}"


@pytest.mark.parametrize(
    ("rule", "settings"), [("_overrules", BY_ARRIVAL), ("_straddles", PRESET)], ids=["barrier", "straddle"]
)
def test_some_table_is_wrong_without_the_rule(rule, settings, monkeypatch):
    monkeypatch.setattr(changelog.Changelog, rule, lambda *_: False)
    assert any(output != given for output, given in (tables_after_replays(seed, settings) for seed in range(100)))


@pytest.mark.parametrize(("settings", "again"), [(BY_ARRIVAL, [1, 2, None, 4]), (PRESET, [])], ids=["id", "preset"])
def test_a_replay_across_a_delete_ends_with_the_insert(settings, again):
    with started(Scheduler(0), settings) as (world, _):
        feed = Feed(world)
        feed.change(b"a", "c")
        feed.change(b"a", "d")
        feed.tombstone(b"a")
        feed.change(b"a", "c")
        assert ids(feed.output()) == [1, 2, None, 4]
        world.redis.primaries[1].data = {}
        feed.replay()
        feed.replay(3)
        # Under an id, 4 comes again behind the second tombstone, and only once.
        assert ids(feed.output()) == [1, 2, None, 4, *again]


def copy_after_a_shed_tombstone():
    scheduler = Scheduler(0)
    with started(scheduler, BY_ARRIVAL, window_ms=30_000) as (world, _):
        feed = Feed(world)
        feed.change(b"a")
        feed.tombstone(b"a")
        feed.output()
        server, source = world.redis.primaries[1], source_of(topic_checksum(world.broker.topics["in0"].id), 0)
        [barrier] = [name for name in server.data if name.endswith(barrier_name(source, b"a"))]
        shed(world)
        scheduler.run(1)
        assert barrier not in server.data
        feed.send(feed.history[0])
        return ids(feed.output())


def test_rule_shed_barriers(monkeypatch):
    assert copy_after_a_shed_tombstone() == [1, None, 1]
    monkeypatch.setattr(ShedClaims, "latest_barriers", lambda _, names, in_redis: in_redis)
    assert copy_after_a_shed_tombstone() == [1, None]


@pytest.mark.parametrize("rule", [(), (("sliding", True),)], ids=["first", "sliding"])
def test_a_shed_claim_does_not_outlive_the_tombstone_after_it(rule):
    """The index also has a newer claim, which must not keep the old one alive."""
    scheduler = Scheduler(0)
    with started(scheduler, BY_ARRIVAL + rule) as (world, _):
        feed = Feed(world)
        feed.change(b"a")
        feed.tombstone(b"a")
        scheduler.run(7)
        feed.change(b"b")
        feed.output()
        shed(world)
        scheduler.run(5)
        feed.send(feed.history[0])
        assert ids(feed.output()) == [1, None, 3, 1]


def copy_after_a_claims_shard_is_lost(row):
    """An old change is a barrier, uncommitted. Its claim is lost and goes to a copy, so it is then a mere duplicate."""
    scheduler = Scheduler(0)
    with started(scheduler, BY_ID, inputs=(2,), workers=2, compacted=True, clustered=True) as (world, _):
        feed = Feed(world)
        scheduler.run(3)
        feed.change(row)
        feed.output()
        before = {node: set(server.data) for node, server in world.redis.primaries.items()}
        races.hold(world, ["fetched", "write"], scheduler.now + 1.4)
        feed.change(row, age_ms=2 * WINDOW_MS)
        scheduler.run(0.2)
        for node, server in world.redis.primaries.items():
            if any(b"}k" in name for name in server.data.keys() - before[node]):
                server.data = {}
        world.broker.log(OTHER).append(feed.history[1])
        world.broker.wake_readers()
        feed.output()
        feed.tombstone(b"another row")
        feed.output()
        feed.send(feed.history[0])
        return ids(feed.output()).count(1)


def test_rule_barrier_with_claim(monkeypatch):
    rows = (b"a", b"b", b"c", b"d")  # so that some barrier lies in another shard than the claim
    monkeypatch.setattr(resume, "_has_judged_past_marks", lambda *_: False)  # as where only the output is compacted
    assert set(map(copy_after_a_claims_shard_is_lost, rows)) == {1}
    monkeypatch.setattr(tail, "has_undecided_barriers", lambda *_: False)
    assert 2 in map(copy_after_a_claims_shard_is_lost, rows)


def test_a_barrier_lasts_as_long_as_a_claim_that_a_restore_has_renewed():
    scheduler = Scheduler(0)
    with started(scheduler, BY_ARRIVAL) as (world, _):
        feed = Feed(world)
        feed.change(b"a")
        feed.tombstone(b"a")
        scheduler.run(7)
        world.redis.primaries[1].data = {}
        scheduler.run(6)
        feed.send(feed.history[0])
        assert ids(feed.output()) == [1, None, 1]


def test_a_tombstone_is_known_by_its_delete_across_a_restart():
    with started(Scheduler(0), PRESET) as (world, _):
        feed = Feed(world)
        feed.change(b"a", "d")
        assert ids(feed.output()) == [1]
        world.kill(world.slots[0], 0.1)
        feed.tombstone(b"a")
        feed.change(b"a", "c")
        feed.replay()
        assert ids(feed.output()) == [1, None, 3]


def test_a_tombstone_that_first_comes_with_a_repeated_delete_is_published():
    with started(Scheduler(0), PRESET) as (world, _):
        feed = Feed(world)
        feed.change(b"a", "d")
        feed.replay()
        feed.tombstone(b"a")
        assert ids(feed.output()) == [1, None]


def test_a_replay_that_straddles_the_end_of_the_window_ends_with_the_newer_change():
    scheduler = Scheduler(0)
    with started(scheduler, PRESET) as (world, _):
        feed = Feed(world)
        feed.change(b"a")
        scheduler.run(5)
        feed.change(b"a")
        scheduler.run(2)
        feed.replay()
        assert ids(feed.output()) == [1, 2, 1, 2]


def test_a_replayed_record_with_no_key_does_not_undo_the_change_after_it():
    with started(Scheduler(0), PRESET) as (world, _):
        feed = Feed(world)
        feed.change(b"a", source={})
        feed.change(b"a")
        feed.replay()
        assert ids(feed.output()) == [1, 2, 1, 2]


def test_a_replayed_insert_that_only_leaves_out_brings_out_the_truncate_after_it():
    with started(Scheduler(0), (*PRESET, ("only", "op == 't'"))) as (world, _):
        feed = Feed(world)
        feed.change(None, "c")
        feed.change(None, "t")
        feed.replay()
        assert ids(feed.output()) == [1, 2, 1, 2]


@pytest.mark.parametrize("flushed", [False, True])
def test_in_mode_changes_a_value_comes_again_after_its_kafka_key_was_deleted(flushed):
    with started(Scheduler(0), (("key", "id"),), mode="changes") as (world, _):
        feed, value = Feed(world), Message(b'{"id":1}', b"a", None, world.scheduler.now_ms)
        feed.send(value)
        feed.tombstone(b"a")
        if flushed:
            feed.output()
            world.redis.primaries[1].data = {}
        feed.send(value)
        feed.send(value)
        assert ids(feed.output()) == [1, None, 1]


@pytest.mark.parametrize("key", ["id", "record:key"])
def test_in_mode_changes_a_value_comes_again_after_an_unjudged_record_took_its_row(key):
    with started(Scheduler(0), (("key", key), ("only", "id == `1`")), mode="changes", compacted=True) as (world, _):
        feed = Feed(world)
        for number in (1, 2, 1, 1):
            feed.send(Message(b'{"id":%d}' % number, b"a", None, world.scheduler.now_ms))
        assert ids(feed.output()) == [1, 2, 1]


def test_in_mode_changes_the_reading_after_a_late_one_is_published():
    with started(Scheduler(0), (("key", "id"), ("time", "at"), ("compare", "v")), mode="changes") as (world, _):
        feed, now = Feed(world), world.scheduler.now_ms
        for at, value in ((now, "V"), (now - 9, "U"), (now + 1, "V"), (now + 2, "V")):
            feed.send(Message(json.dumps({"id": 1, "at": at, "v": value}).encode(), b"a", None, now))
        assert [json.loads(message.value)["v"] for message in feed.output()] == ["V", "U", "V"]


def test_the_barrier_of_a_record_that_was_never_published_goes_with_its_epoch():
    """An old change is kept but not committed. In the next epoch it is a copy of another partition's record."""
    scheduler = Scheduler(0)
    with running(scheduler, Shape(window_ms=3000, compacted=True)) as (world, traffic):
        scheduler.run(3)
        now = scheduler.now_ms
        traffic.send(ONE, "another", now, b"2")
        traffic.send(ONE, "another", now, None)
        traffic.send(OTHER, "k", now)
        assert catch_up(world)
        scheduler.run(0.1)
        races.hold(world, ["fetched", "write"], scheduler.now + 4)
        old = traffic.send(ONE, "k", now - 10_000)
        scheduler.run(0.1)
        assert not scheduler.watchers
        data = world.redis.primaries[1].data
        [epoch_key] = [name for name, (value, _) in data.items() if isinstance(value, dict) and b"stamp" in value]
        del data[epoch_key]
        traffic.send(OTHER, "k", old.time)
        assert catch_up(world)
        traffic.send(ONE, "k", now)
        assert catch_up(world)
        log = world.broker.log((OUTPUT, 0))
        assert [message.value for _, message in log.committed(0, log.end)] == [b"2", None]
