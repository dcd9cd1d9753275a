"""Claims last for the window and the grace period by Redis's clock, and then give their memory back."""

from itertools import count

import pytest

from testbed.waiting import wait_until
from tests.stream.stores.driver import KINDS, W, claims, many, record

SHORT = {"window": 10, "grace": "1s"}
TTL_MS = 1010


def lives_until(store):
    return [store.server.client().pexpiretime(name) for name in store.names()]


@pytest.mark.parametrize("kind", KINDS)
def test_no_claim_expires_before_the_restore_said_or_sooner_than_its_ttl(drive, kind, server):
    store = drive(kind, server)
    store.commit(record("a"), record("a", 5 * W))
    store.judge(record("b"))
    assert set(lives_until(store)) == {store.store.status().expires}

    store = drive(kind, server, grace="1m")
    store.expire_from_now_on()
    before = store.now()
    store.commit(record("a"), record("a", 5 * W))
    store.judge(record("b"))
    spare = {"exact": 2 * W // 16, "compact": 2 * W // 256 + 1}.get(kind, 0)  # which saves most renewals
    assert before + 2 * W <= min(lives_until(store)) <= max(lives_until(store)) <= store.now() + 2 * W + spare


@pytest.mark.parametrize("kind", ["exact", "bloom"])
def test_claims_that_are_met_outlive_the_others(drive, kind):
    store = drive(kind, window=10, grace="1h")
    store.commit(record("head"), record("later"), record("later", 100), record("unmet", 1000))
    store.judge(record("pending", 200))
    store.expire_from_now_on()
    made = store.now()
    wait_until(lambda: store.now() > made)
    assert store.kept(record("head"), record("later", 100), record("pending", 200)) == []
    unrenewed = [at for at in lives_until(store) if at <= made + 3_600_010]
    assert len(unrenewed) == 1


def test_compact_claims_expire_one_by_one_a_ttl_after_they_were_met(drive):
    store = drive("compact", grace="1d")
    store.expire_from_now_on()
    began, client, table = store.now(), store.server.client(), store.namespace + b"t"

    def move_to(ttls):
        """The table's clock never runs back, so setting it ahead stands in for waiting."""
        client.hset(table, "latest", began + int(ttls * (W + 86_400_000)))

    store.commit(*many(range(5000)), *many(["met", "late", "too late"]), record("met", 5 * W), record("met", 9 * W))
    full = store.bytes_used()
    move_to(0.6)
    assert store.kept(record("met", 5 * W)) == []
    move_to(0.999)
    assert store.kept(record("late")) == []
    move_to(1.2)
    store.store.status()  # as a worker's probe does
    store.settle()
    assert store.bytes_used() < full / 20
    expired = [record("too late"), record("met", 9 * W)]
    assert store.kept(record("met"), record("met", 5 * W), record("late"), *expired) == expired


@pytest.mark.parametrize("kind", KINDS)
def test_an_idle_pipeline_leaves_nothing(drive, kind):
    store = drive(kind, **SHORT)
    store.expire_from_now_on()
    store.commit(*many("ab"), record("a", 500))
    store.judge(record("pending"))
    wait_until(lambda: not store.names())
    assert store.judge(*many(["a", "pending"]), record("a", 500)) == {}


@pytest.mark.parametrize("kind", ["compact", "bloom"])
def test_memory_comes_back_while_a_stuck_clock_keeps_the_store_busy(drive, kind):
    store = drive(kind, **SHORT, expected_keys=20_000 if kind == "bloom" else None)
    store.expire_from_now_on()
    store.commit(*many(range(20_000)))
    full = store.store.bytes_needed(20_000, 0)
    store.commit(record("met"), record("met", 100))
    leases, met_at = count(1), store.now()

    def shrunk():
        nonlocal met_at
        began, passed = store.now(), store.commit(record("met"), record("met", 100))
        assert not passed or store.now() - met_at >= TTL_MS  # only a stall of this test may let them expire
        met_at = began
        store.commit(record(f"new {next(leases)}"))
        store.settle(lease=next(leases))
        return store.bytes_used() < full / 5

    wait_until(shrunk)
    assert len(store.kept(*many(range(100)))) == 100


@pytest.mark.parametrize("window", [W, "forever"])
@pytest.mark.parametrize("kind", ["compact", "bloom"])
def test_a_new_epoch_frees_the_old_one(drive, kind, window):
    store = drive(kind, window=window)
    store.commit(*many(range(5000)))
    store.judge(*many(range(5000, 6000)))
    store.restore(claims(many("a")))
    store.commit(record("b"))
    assert store.bytes_used() < 2000


def test_a_switch_of_store_frees_claims_that_would_never_expire(drive, server):
    journal = claims(many(range(500)))
    store = drive("exact", server, window="forever")
    store.restore(journal)
    for kind in ("compact", "bloom", "exact", "bloom", "compact", "exact"):
        old = store.names()
        store = drive(kind, server, window="forever", namespace=store.namespace)
        store.restore(journal)
        assert old.isdisjoint(store.names())
        assert store.kept(*many(range(500))) == []
