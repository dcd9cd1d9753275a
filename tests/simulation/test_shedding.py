"""Shedding claims and taking snapshots of states: each rule holds, and the promise breaks without it."""

import errno
import re
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from firstseen.errors import FirstseenError
from firstseen.model.claims import Candidates, Claim
from firstseen.model.memory import SHED_AT, Usage
from firstseen.rules.changes import state_of
from firstseen.stream.admin import forget
from firstseen.stream.entries import Claims, Copies, States
from firstseen.stream.journal import ledger, shedding
from firstseen.stream.journal.ledger import Ledger, idle
from firstseen.stream.journal.replay import Replay
from firstseen.stream.signals import StoreFull
from firstseen.stream.stores.store import RedisStore
from firstseen.stream.worker import restore, tail
from firstseen.stream.worker.memory import claim_index, shed_claims
from firstseen.stream.worker.memory.indexes import ChangesIndex, FirstIndex, SlidingIndex
from firstseen.stream.worker.memory.shed_claims import ShedClaims
from firstseen.stream.worker.memory.shortage import Census, enough_for_a_window
from firstseen.stream.worker.order import patience
from firstseen.stream.worker.transaction import Transactor
from tests.simulation.clients import FakeCluster, FakeWriter
from tests.simulation.faults import Faults
from tests.simulation.forgetting import start_forgetting
from tests.simulation.races import ONE, OTHER, WINDOW_MS, hold
from tests.simulation.run import catch_up, conclude, running, simulate
from tests.simulation.sabotage import Saboteur
from tests.simulation.scheduler import Process, Scheduler
from tests.simulation.world import GRACE_S, INTERNAL, OUTPUT, Shape

FAULTS = ["crowd", "crowd", "crowd", "fill", "crash", "zombie", "failover", "flush", "lag", "downtime"]


@contextmanager
def staged(seed=0, **shape):
    scheduler = Scheduler(seed)
    with running(scheduler, Shape(**{"window_ms": WINDOW_MS} | shape)) as (world, traffic):
        scheduler.run(3)
        yield world, traffic, scheduler


def breaches(outcome):
    return {kind for kind, _ in outcome.breaches}


def published(world):
    return sum(len(log.committed(0, log.end)) for log in world.broker.topics[OUTPUT].logs)


def written(world):
    return sum(slot is not None for log in world.broker.topics[OUTPUT].logs for slot in log.slots)


def shed(world):
    server, deadline = world.redis.primaries[1], world.scheduler.now + 10
    server.crowded = True
    while server.crowded:
        assert world.scheduler.now < deadline
        world.scheduler.run(0.05)


@pytest.mark.parametrize("kind", ["exact first", "compact first", "bloom first", "changes", "sliding"])
def test_the_promise_holds_when_redis_is_often_near_its_limit(kind):
    sheds = 0
    for seed in range(50):
        outcome = simulate(seed, *kind.split(), "events", "roomy", kinds=FAULTS)
        assert not outcome.breaches, outcome.report(f"{kind} events roomy --replay {seed} --faults {' '.join(FAULTS)}")
        if (sheds := sheds + outcome.counts["sheds"]) >= 10:
            break
    assert sheds >= 10


def test_a_wait_ends_once_other_data_is_back_where_the_pipeline_worked():
    limit = 2**26
    with staged(memory=(limit, int(0.916 * limit))) as (world, traffic, scheduler):
        readings(world, traffic, [b"1"])
        world.redis.memory.others = int(0.955 * limit)
        traffic.send(ONE, "k", scheduler.now_ms)
        scheduler.run(8)
        assert any("other data takes it up" in line for line in scheduler.trace)
        world.redis.memory.others = int(0.916 * limit)
        traffic.send(ONE, "later", scheduler.now_ms)
        assert not breaches(conclude(world, traffic))


def test_workers_wait_while_redis_hides_its_evictions():
    with staged() as (world, traffic, scheduler):
        world.redis.primaries[1].identity = "denied"
        traffic.send(ONE, "k", scheduler.now_ms)
        scheduler.run(5)
        assert published(world) == 0
        assert any("--redis-never-evicts" in line for line in scheduler.trace)
        world.redis.primaries[1].identity = "shown"
        assert not breaches(conclude(world, traffic))


def copy_after_a_shed(store, then=None):
    with staged(store=store, window_ms=30_000) as (world, traffic, scheduler):
        original = traffic.send(ONE, "k", scheduler.now_ms)
        assert catch_up(world)
        shed(world)
        scheduler.run(1)
        if then:
            Faults(world, traffic).inject(then, world.slots[0])
            for slot in world.slots:
                world.kill(slot, 0.1)
            scheduler.run(5)
        traffic.echo(original)
        return breaches(conclude(world, traffic))


@pytest.mark.parametrize("store", ["exact", "compact", "bloom"])
def test_rule_look_up(store, monkeypatch):
    assert copy_after_a_shed(store) == set()
    monkeypatch.setattr(FirstIndex, "look_up", lambda *_: None)
    assert copy_after_a_shed(store) == {"repeated"}


def test_rule_stay_shed(monkeypatch):
    """A failover after a shed keeps a Redis that lacks the old claims."""
    assert copy_after_a_shed("exact", "failover") == copy_after_a_shed("exact", "flush") == set()

    def only_its_own(ledger, epoch):
        return epoch if shedding.last_shed(ledger, epoch) == epoch else 0

    monkeypatch.setattr(shed_claims, "last_shed", only_its_own)
    assert copy_after_a_shed("exact", "failover") == {"repeated"}


def original_outrun_by_a_shed(seed):
    """A copy is dropped against a claim that is not committed, Redis is emptied, and a third record comes first."""
    with staged(seed) as (world, traffic, scheduler):
        time = scheduler.now_ms
        hold(world, ["fetched", "redis", "redis"], scheduler.now + 1.4)
        traffic.send(ONE, "k", time)
        scheduler.run(0.1)
        traffic.send(OTHER, "k", time - WINDOW_MS + 1)
        scheduler.run(0.2)
        shed(world)
        traffic.send(OTHER, "k", time + WINDOW_MS - 1)
        return breaches(conclude(world, traffic))


def test_rule_keep_borrowed(monkeypatch):
    assert not any(map(original_outrun_by_a_shed, range(4)))
    monkeypatch.setattr(Replay, "borrowed", lambda _: iter(()))
    assert any("lost" in original_outrun_by_a_shed(seed) for seed in range(4))


def forget_a_shed_key():
    with staged(window_ms=30_000) as (world, traffic, scheduler):
        originals = [traffic.send(ONE, key, scheduler.now_ms) for key in ("k", "other")]
        assert catch_up(world)
        shed(world)
        scheduler.run(1)

        start_forgetting(world, traffic, "k")
        scheduler.run(3)
        for original in originals:
            traffic.echo(original)
        assert catch_up(world)
        return published(world)


def test_rule_forget_shed(monkeypatch):
    assert forget_a_shed_key() == 3
    monkeypatch.setattr(forget, "has_shed_claims", lambda *_: False)
    assert forget_a_shed_key() == 2


def aborted_when_redis_fills(seed):
    """Redis becomes full in the middle of a transaction, as a server does that gives no figures."""
    with staged(seed, workers=1, identity="denied", settings=(("redis_never_evicts", True),)) as (
        world,
        traffic,
        scheduler,
    ):
        server, writes = world.redis.primaries[1], []

        def watch(_, call):
            writes.extend([call] * (call == "produce"))
            if writes:
                scheduler.watchers.remove(watch)
                server.full = True
                scheduler.after(1, setattr, server, "full", False)

        scheduler.watchers.append(watch)
        for number in range(200):
            traffic.send(ONE, f"k{number}", scheduler.now_ms)
        assert not breaches(conclude(world, traffic))
        return written(world) - published(world)


def test_a_full_redis_aborts_nothing_that_was_published(monkeypatch):
    assert not any(map(aborted_when_redis_fills, range(3)))
    committing = Transactor._judged

    def aborting(transactor, transaction, batches):
        yield from committing(transactor, transaction, batches)
        if transaction.refused:
            raise StoreFull("full")

    monkeypatch.setattr(Transactor, "_judged", aborting)
    assert any(map(aborted_when_redis_fills, range(3)))


def readings(world, traffic, values, entities=("a", "b", "c")):
    for value in values:
        for entity in entities:
            traffic.send(ONE, entity, world.scheduler.now_ms, value)
        assert catch_up(world)


def trimmed(world):
    return world.broker.log((INTERNAL.journal, 0)).start


def change_while_a_snapshot_is_due(seed):
    """The last state below the cut is 2. The change to 1 lies between the cut and the snapshot."""
    with staged(seed, mode="changes", window_ms=None) as (world, traffic, scheduler):
        readings(world, traffic, [b"1", b"2"] * 2)
        scheduler.run(GRACE_S / 2)
        readings(world, traffic, [b"1"], ["a"])
        while not trimmed(world):
            scheduler.run(0.1)
        world.redis.primaries[1].data = {}
        readings(world, traffic, [b"2"])
        return breaches(conclude(world, traffic))


def test_rule_snapshot_first(monkeypatch):
    assert not any(map(change_while_a_snapshot_is_due, range(2)))
    order = ledger.replay_order
    monkeypatch.setattr(ledger, "replay_order", lambda *given: order(*given)[::-1])
    assert "lost" in change_while_a_snapshot_is_due(0)


def redis_from_before_a_snapshot():
    """Redis comes back with the state of an entity that has been deleted since, and its tombstone has been cut."""
    with staged(mode="changes", window_ms=None, settings=(("key", "record:key"),)) as (world, traffic, scheduler):
        readings(world, traffic, [b"1"])
        scheduler.run(0.5)
        old = dict(world.redis.primaries[1].data)
        readings(world, traffic, [None], ["a"])
        readings(world, traffic, [b"2", b"1"] * 3, ["b"])
        scheduler.run(3 * GRACE_S)
        assert trimmed(world)
        Faults(world, traffic)._replace(1, old).running = False
        readings(world, traffic, [b"1"])
        return breaches(conclude(world, traffic))


def test_rule_snapshot_tail(monkeypatch):
    assert redis_from_before_a_snapshot() == set()
    monkeypatch.setattr(tail, "is_cut_off", lambda *_: False)
    assert "lost" in redis_from_before_a_snapshot()


def readings_around_a_shed(*values, window_ms=None, then=None):
    """The first reading is shed. `then` comes before the last."""
    shape = {"mode": "changes", "window_ms": window_ms, "settings": (("key", "record:key"),)}
    with staged(**shape) as (world, traffic, _):
        readings(world, traffic, values[:1], ["a"])
        shed(world)
        readings(world, traffic, values[1:-1], ["a"])
        if then:
            then(world, traffic)
        readings(world, traffic, values[-1:], ["a"])
        return breaches(conclude(world, traffic))


@pytest.mark.parametrize("window_ms", [30_000, None])
def test_rule_look_up_for_states(window_ms, monkeypatch):
    assert readings_around_a_shed(b"1", b"1", b"2", b"1", window_ms=window_ms) == set()
    monkeypatch.setattr(ChangesIndex, "look_up", lambda *_: None)
    assert readings_around_a_shed(b"1", b"1", window_ms=window_ms) == {"repeated"}


def test_rule_keep_tombstones(monkeypatch):
    assert readings_around_a_shed(b"1", None, b"1") == set()
    Saboteur(monkeypatch).lua("shard.has_shed")
    assert "lost" in readings_around_a_shed(b"1", None, b"1")


def test_rule_shed_snapshot(monkeypatch):
    def lose_redis_after_a_snapshot(world, traffic):
        readings(world, traffic, [b"2", b"1"] * 3, ["b"])
        world.scheduler.run(3 * GRACE_S)
        assert trimmed(world)
        world.redis.primaries[1].data = {}

    assert readings_around_a_shed(b"1", None, b"1", then=lose_redis_after_a_snapshot) == set()
    assert readings_around_a_shed(b"1", b"1", then=lose_redis_after_a_snapshot) == set()
    monkeypatch.setattr(ShedClaims, "_is_behind_snapshot", lambda _: False)
    assert "lost" in readings_around_a_shed(b"1", None, b"1", then=lose_redis_after_a_snapshot)


def alert_through_sheds():
    """It keeps firing, so that after the later sheds only its copies show that it was never silent."""
    with staged(window_ms=6000, settings=(("sliding", True),)) as (world, traffic, scheduler):
        for _ in range(4):
            traffic.send(ONE, "alert", scheduler.now_ms)
            assert catch_up(world)
            shed(world)
            scheduler.run(3)
        assert catch_up(world)
        return published(world)


def test_rule_look_up_for_sliding_claims(monkeypatch):
    assert alert_through_sheds() == 1
    monkeypatch.setattr(ShedClaims, "add_copies", lambda *_: None)
    assert alert_through_sheds() == 2


def index_of(kind):
    settings = SimpleNamespace(window=1000, grace=1000, sliding=True)
    return kind(SimpleNamespace(settings=settings, ledger=SimpleNamespace(marks={})))


def test_rule_newer_state():
    """A later state may have expired in Redis by the time that this one is a window behind the marks."""
    index, state = index_of(ChangesIndex), state_of(Claim(1, 0, 0, 5000, 0).packed, 5000, b"on")
    index.add(States(epoch=0, at=5000, keys=[b"k"], values=[state]))
    index.finish_reading(0)
    for caught_up, expected in ((5999, {b"k": state}), (6000, {})):
        index.look_up(candidates := Candidates([], [], []), caught_up)
        assert candidates.shed_states([b"k", b"other"]) == expected


def test_a_borrowed_copy_is_shed_only_with_its_original():
    index, (kept, undecided, copy) = index_of(SlidingIndex), (Claim(1, 0, n, 900 * n, 0).packed for n in range(3))
    index.add(Claims(epoch=0, at=1, keys=[b"a"], values=[kept]))
    copies = Copies(epoch=0, at=1, keys=[b"a", b"b"], values=[copy + kept, copy + undecided], borrowed=True)
    parts = [(part.values, part.borrowed) for part in index.anchor(copies)]
    assert parts == [([copy + kept], False), ([copy + undecided], True)]


def test_the_journal_of_states_grows_with_the_entities():
    with staged(mode="changes", window_ms=None) as (world, traffic, scheduler):
        readings(world, traffic, [b"1", b"2"] * 30)
        scheduler.run(3 * GRACE_S)
        rows = []

        def count():
            settings, _, cluster, _ = world.prepare(process)
            rows.extend(row for entry in Ledger(cluster, settings.pipeline).entries(0, idle) for row in entry.values)

        process = Process(scheduler, "count")
        process.start(count)
        scheduler.run(2)
        assert 3 <= len(rows) <= 6
        assert not breaches(conclude(world, traffic))


def test_without_the_right_to_trim_the_journal_stays_whole(monkeypatch):
    def refuse(*_):
        raise FirstseenError("Kafka did not allow this user to delete.")

    monkeypatch.setattr(FakeCluster, "trim", refuse)
    with staged(mode="changes", window_ms=None) as (world, traffic, scheduler):
        readings(world, traffic, [b"1", b"2"] * 3)
        scheduler.run(3 * GRACE_S)
        assert sum("the journal keeps every old state" in line for line in scheduler.trace) == 1
        assert not breaches(conclude(world, traffic))


def test_a_restore_shows_its_progress_in_the_log_and_in_redis(monkeypatch):
    monkeypatch.setattr(restore, "_REPORT_S", -1)
    monkeypatch.setattr(restore, "_SIGN_OF_LIFE_S", -1)
    shown, keep_restoring = [], RedisStore.keep_restoring

    def noting(store, *args):
        keep_restoring(store, *args)
        shown.append(store.status().restored_percent)

    with staged(window_ms=600_000) as (world, traffic, scheduler):
        for number in range(40):
            traffic.send(ONE, f"k{number}", scheduler.now_ms)
            scheduler.run(0.1)
        monkeypatch.setattr(RedisStore, "keep_restoring", noting)
        scheduler.trace.clear()
        world.redis.primaries[1].data = {}
        assert catch_up(world)
        scheduler.run(3)
        logged = list(map(int, re.findall(r"restore is (\d+)%", "\n".join(scheduler.trace))))
    assert shown == logged == sorted(logged)
    assert logged[0] == 0 < 90 < logged[-1] <= 100


def test_a_cut_holds_up_the_next_owner_of_the_partition_that_gives_the_right_to_cut(monkeypatch):
    """Even if that partition's mark stands still. Or a zombie's cut could commit while its successor reads below it."""
    fenced, send_offsets = [], FakeWriter.send_offsets

    def noting(writer, offsets, metadata):
        if any(message.key == b"trim" for *_, message in writer._queue):
            fenced.append(ONE in offsets)
        send_offsets(writer, offsets, metadata)

    monkeypatch.setattr(FakeWriter, "send_offsets", noting)
    monkeypatch.setattr(patience, "PATIENCE_S", 0.5)
    with staged(mode="changes", window_ms=None, workers=1) as (_, traffic, scheduler):
        traffic.hold_up(ONE, 60)
        for number in range(100):
            traffic.send(OTHER, "a", scheduler.now_ms, b"%d" % number)
            scheduler.run(0.1)
    assert set(fenced) == {True}


def test_the_size_for_a_window_goes_by_two_whole_periods_even_early_in_one():
    """The input has a record every millisecond, and the claims are those of the first tenth of a period."""
    settings, period = SimpleNamespace(window=9000, grace=1000), 10_000
    census, now = Census(settings), 5 * period + 1000
    census.add([b"k"] * 1000, np.arange(5 * period, now))
    pipeline = SimpleNamespace(
        catalog=lambda: SimpleNamespace(sources={ONE: 0}),
        cluster=SimpleNamespace(offline=lambda _: set(), offsets_at=lambda _, time: {ONE: min(time, now)}),
        ledger=SimpleNamespace(marks={}),
    )
    enough = enough_for_a_window(pipeline, census, 1000, Usage(0, 1000), lambda claims, _: claims, now)
    assert enough == int(2 * period / SHED_AT)


def test_a_full_temporary_folder_is_named_where_status_looks(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def cause():
        told = Ledger(FakeCluster(world.broker, Process(scheduler, "status"), world.settings), world.settings.pipeline)
        told.read_marks()
        return told.blocked[""].cause

    with staged() as (world, traffic, scheduler):
        for key in "ab":
            traffic.send(ONE, key, scheduler.now_ms)
            scheduler.run(0.5)
        with monkeypatch.context() as patch:
            patch.setattr(claim_index, "SEGMENT_CLAIMS", 1)
            patch.setattr(claim_index.tempfile, "TemporaryFile", full)
            shed(world)
            traffic.send(ONE, "a", scheduler.now_ms)
            scheduler.run(5)
            assert "No space left on device" in cause()
        scheduler.run(5)
        assert cause() == ""
