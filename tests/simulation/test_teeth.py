"""Taking any one rule out of the protocol must make the simulation lose or repeat a record.

The rules are cut out of the source's text. If a rule's code is reworded, its edit here must follow. A rule whose
race the seeds find quickly returns the faults to draw from; the others have a race in `races.py`.
"""

import inspect
import textwrap

import pytest

from firstseen.stores import base
from firstseen.stores.exact import ExactStore
from firstseen.worker import epochs, journal, resume
from firstseen.worker.member import Member
from firstseen.worker.pipeline import Pipeline
from firstseen.worker.transaction import Transactor
from tests.simulation import lua, races
from tests.simulation.run import simulate
from tests.simulation.world import GRACE_S

MOST_SEEDS = 500
PLAIN = {"compacted": False, "clustered": False, "answers_info": True}


class Saboteur:
    def __init__(self, monkeypatch):
        self.replace = monkeypatch.setattr
        self.unmatched = set()

    def lua(self, old, new):
        evaluate = lua.evaluate
        self.unmatched.add(old)

        def edited(text, *rest):
            if old.encode() in text:
                self.unmatched.discard(old)
            return evaluate(text.replace(old.encode(), new.encode()), *rest)

        self.replace(lua, "evaluate", edited)

    def python(self, owner, name, old, new):
        function = getattr(owner, name)
        source, defined = textwrap.dedent(inspect.getsource(function)), {}
        assert old in source
        exec(source.replace(old, new), function.__globals__, defined)
        self.replace(owner, name, defined[name])


def owner(cut):
    cut.python(ExactStore, "judge", "head[:POSITION_BYTES] == rows[index][:POSITION_BYTES]", "False")
    cut.lua("other_position == origin", "false")
    return {"kinds": ["crash", "rebalance"]}


def neighbours(cut):
    cut.lua("for i = first, first + 3 do", "for i = first, first + 1 do")
    return {"kinds": ["rebalance"], "window_ms": 3000}


def head_outlives(cut):
    cut.lua("put(key, head .. '+')", "call('SET', key, head .. '+', 'KEEPTTL')")
    # Rule *touch* renews the head too. It stays for the records that the head settles.
    apart = "math.abs(struct.unpack('<i8', head, 17) - struct.unpack('<i8', claim, 17))"
    cut.lua("renew(key)\ncount", f"if {apart} < ttl_ms - {GRACE_S * 1000} then renew(key) end\ncount")


def borrow(cut):
    cut.replace(journal, "borrowed", lambda *_: {})


def confirm(cut):
    cut.replace(Pipeline, "require_newest", lambda *_: None)
    return {"kinds": ["split_brain"], "window_ms": 6000, "workers": 3}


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


def orphans(cut):
    cut.replace(resume, "_has_orphans", lambda *_: False)
    return {"kinds": ["crash", "recreate_input"], "window_ms": None}


def skip_voids(cut):
    skipping = resume._skipping
    cut.replace(resume, "_skipping", lambda mark, offset, start, _: skipping(mark, offset, start, -1))
    return {"kinds": ["skip", "delete_records"], "window_ms": None}


def same_topic(cut):
    cut.replace(Pipeline, "require_same_topics", lambda *_: None)
    return {"kinds": ["recreate_input"]}


def identity(cut):
    cut.replace(base, "_identity", lambda _: b"any server")
    return {"kinds": ["failover", "evict"]}


def stamp(cut):
    cut.lua("sub(head, 1, 4) ~= stamp", "false")
    cut.lua("sub(head, 1, 4) == stamp", "true")
    return {"kinds": ["split_brain", "failover", "evict", "skip"], "window_ms": 6000}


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
    refused = "held[1] ~= epoch or held[2] ~= state"
    cut.lua(f"if {refused} then", f"if ({refused}) and not (state == 'restoring' and #KEYS > 1) then")
    return {"kinds": ["flush", "long_sleep"], "window_ms": None, "workers": 2}


def lease(cut):
    cut.lua("redis.call('PEXPIREAT', epoch_key, until_ms)", "")
    return {"kinds": ["downtime"], "window_ms": 3000}


def touch(cut):
    cut.lua("if expiry then call('PEXPIREAT', key, expiry, 'GT') end", "")


def floor(cut):
    cut.lua("if tonumber(start) < mark then return 'below' end", "")


def broken(outcome):
    return {kind for kind, _ in outcome.breaches} & {"lost", "repeated"}


@pytest.mark.parametrize(
    "rule", [owner, neighbours, confirm, identity, stamp, guarded_load, lease, orphans, skip_voids, same_topic]
)
def test_some_seed_fails_without_the_rule(rule, monkeypatch):
    cut = Saboteur(monkeypatch)
    focus = PLAIN | rule(cut)
    seed = next((seed for seed in range(MOST_SEEDS) if broken(simulate(seed, **focus)) and not cut.unmatched), None)
    assert not cut.unmatched
    assert seed is not None
    monkeypatch.undo()
    assert not simulate(seed, **focus).breaches


@pytest.mark.parametrize(
    ("rule", "race", "breach"),
    [
        (touch, "zombie_before_commit", "lost"),
        (floor, "zombie_after_commit", "lost"),
        (fence, "zombie_rejoins", "repeated"),
        (borrow, "original_outrun", "lost"),
        (wait_for_open, "commit_during_restore", "repeated"),
        (head_outlives, "copy_of_a_later_keeper", "repeated"),
    ],
)
def test_a_rare_race_goes_wrong_without_the_rule(rule, race, breach, monkeypatch):
    cut = Saboteur(monkeypatch)
    rule(cut)
    assert any(breach in broken(races.stage(race, seed=seed)) for seed in range(20))
    assert not cut.unmatched
