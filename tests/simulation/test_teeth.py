"""Taking any one rule out of the protocol must make the simulation lose or repeat a record.

A rule is taken out by replacing the function that holds it. One whose race the seeds find quickly returns the faults
to draw from and the features that it needs. The others have a race in `races.py`. Each seed that is run without a rule
is also run with it, and must then find nothing.
"""

import pytest

from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.modes import first
from firstseen.stream.redis import adoption
from firstseen.stream.redis.epoch_keys import Shard
from firstseen.stream.stores import exact
from firstseen.stream.stores.store import RedisStore
from firstseen.stream.worker import batch, epochs, resume, schedule, tail
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.receipts import Receipts
from firstseen.stream.worker.transaction import Transactor
from tests.simulation import races
from tests.simulation.features import PLAIN
from tests.simulation.run import simulate
from tests.simulation.sabotage import Saboteur

MOST_SEEDS = 500
BROKEN = {"lost", "repeated", "overtaken"}


def owner(cut):
    cut.replace(exact, "is_own", lambda *_: False)
    cut.lua("window.is_own")
    return ["crash", "rebalance"], []


def neighbours(cut):
    cut.lua("window.reach", "function() return 0 end")
    return ["rebalance"], ["3s"]


def head_outlives(cut):
    flag = "function(key, head) redis.call('SET', key, head .. '+', 'KEEPTTL') return head .. '+' end"
    cut.lua("heads.flag", flag)
    touch(cut)  # or it would renew the head in this rule's place


def latest(cut):
    cut.lua("heads.latest", "function(stored) return original(stored) end")
    return ["flush"], ["3s"]


def level(cut):
    cut.lua("shard.check_level")


def borrow(cut):
    cut.replace(first, "borrowed", lambda *_: {})


def confirm(cut):
    cut.replace(Pipeline, "require_newest", lambda *_: None)
    return ["split_brain"], ["6s", "3-workers"]


def fence(cut):
    """The worker still follows a rebalance, but first commits what it has."""
    require_unchanged, transact = Member.require_unchanged, Transactor.transact
    ending = set()

    def lenient(member, version):
        return member.membership().metadata if member in ending else require_unchanged(member, version)

    def unfenced(transactor, transaction, batches):
        def then_commit():
            yield from batches
            ending.add(transactor._member)

        try:
            transact(transactor, transaction, then_commit())
        finally:
            ending.discard(transactor._member)
        require_unchanged(transactor._member, transaction.assignment.membership_version)

    cut.replace(Member, "require_unchanged", lenient)
    cut.replace(Transactor, "transact", unfenced)


def decide_first(cut):
    cut.replace(batch, "_orphans", lambda *_: ())


def two_clocks(cut):
    cut.replace(schedule, "believed", lambda _settings, redis_ms, _own_ms: redis_ms)


def true_end(cut):
    cut.replace(Ledger, "pin_journal", lambda *_: None)


def confirm_twice(cut):
    cut.replace(RedisStore, "confirm", lambda *_: list)


def orphans(cut):
    cut.replace(resume, "_has_orphans", lambda *_: False)
    return ["crash", "recreate_input"], ["forever"]


def skip_voids(cut):
    skipping = resume._skipping
    cut.replace(resume, "_skipping", lambda mark, offset, start, _: skipping(mark, offset, start, -1))
    return ["skip", "delete_records"], ["forever"]


def same_topic(cut):
    cut.replace(Pipeline, "require_same_topics", lambda *_: None)


def identity(cut):
    cut.replace(Shard, "is_unchanged", lambda _: True)
    return ["evict"], ["evicting"]


def previous_call(cut):
    cut.lua("shard.check_previous_call")
    return ["failover"], ["run-id-zero", "proxied", "1-worker"]


def whole(cut):
    cut.lua("shard.mark_unfinished")


def cover(cut):
    cut.replace(Receipts, "require_held", lambda *_: None)


def own_server(cut):
    cut.lua("shard.check_server")
    return ["failover"], ["proxied"]


def successor(cut):
    cut.lua("shard.precedes", "function() return true end")


def replay_tail(cut):
    cut.replace(tail, "start_of", lambda *_: 2**62)
    return ["failover"], []


def no_eviction(cut):
    cut.replace(adoption, "evicted_nothing", lambda _: True)
    return ["evict", "failover"], ["evicting"]


def whole_slot(cut):
    cut.replace(adoption, "has_keys_elsewhere", lambda *_: False)


def void_stays(cut):
    cut.replace(epochs, "holds_void_claims", lambda status, void: status.epoch <= void)


def stamp(cut):
    cut.lua("heads.is_current", "function() return true end")
    return ["split_brain", "failover", "evict", "skip"], ["6s"]


def wait_for_open(cut):
    restore = epochs.restore

    def hasty(pipeline, *rest):
        pipeline.ledger._end = lambda topic: pipeline.cluster._broker.log((topic, 0)).stable_end
        try:
            return restore(pipeline, *rest)
        finally:
            del pipeline.ledger._end

    cut.replace(epochs, "restore", hasty)


def guarded_load(cut):
    loading = "state == 'restoring' and #KEYS > 1"
    cut.lua("shard.holds", f"function(a, b, epoch, state) return {loading} or original(a, b, epoch, state) end")


def lease(cut):
    cut.lua("shard.lease")
    return ["downtime"], ["3s"]


def touch(cut):
    cut.lua("shard.touch")


def floor(cut):
    cut.lua("shard.check_floor")


def in_order(cut):
    cut.lua("shard.check_order")


@pytest.mark.parametrize(
    "rule",
    [
        owner,
        neighbours,
        latest,
        confirm,
        identity,
        stamp,
        lease,
        orphans,
        skip_voids,
        previous_call,
        own_server,
        replay_tail,
        no_eviction,
    ],
)
def test_some_seed_fails_without_the_rule(rule, monkeypatch):
    cut = Saboteur(monkeypatch)
    kinds, needed = rule(cut)
    cut.require_breach(lambda seed: simulate(seed, *PLAIN, *needed, kinds=kinds).kinds, BROKEN, MOST_SEEDS)


@pytest.mark.parametrize(
    ("rule", "race", "breach"),
    [
        (cover, "hidden_failover", "repeated"),
        (whole, "half_a_script", "repeated"),
        (guarded_load, "late_load", "repeated"),
        (level, "crash_after_commit", "lost"),
        (whole_slot, "source_fails", "repeated"),
        (in_order, "batch_refused", "overtaken"),
        (same_topic, "topic_swapped", "repeated"),
        (void_stays, "skip_then_failover", "lost"),
        (successor, "old_primary_returns", "lost"),
        (touch, "zombie_before_commit", "lost"),
        (floor, "zombie_after_commit", "lost"),
        (fence, "zombie_rejoins", "repeated"),
        (borrow, "original_outrun", "lost"),
        (decide_first, "original_dead_lettered", "lost"),
        (two_clocks, "clock_put_right", "repeated"),
        (true_end, "old_journal_end", "repeated"),
        (confirm_twice, "old_epochs_end", "repeated"),
        (wait_for_open, "commit_during_restore", "repeated"),
        (head_outlives, "copy_of_a_later_keeper", "repeated"),
    ],
)
def test_a_rare_race_goes_wrong_without_the_rule(rule, race, breach, monkeypatch):
    cut = Saboteur(monkeypatch)
    rule(cut)
    cut.require_breach(lambda seed: races.stage(race, seed=seed).kinds, {breach})
