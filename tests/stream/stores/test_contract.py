"""What every store of mode `first` promises the protocol."""

import pytest

from firstseen.model.claims import source_of
from firstseen.stream.ports import OffsetRange, Progress
from firstseen.stream.signals import Redo, StoreFull
from testbed.redis import Redis, Valkey
from testbed.waiting import wait_until
from tests.stream.stores.driver import KINDS, TAG, W, candidates, claims, forgetting, many, record

pytestmark = pytest.mark.parametrize("kind", KINDS)
SOURCE = source_of(TAG, 0)


def test_a_copy_is_dropped_before_and_after_the_commit(drive, kind, server):
    store = drive(kind, server)
    first, other = record("a"), record("b")
    assert store.judge(first, record("a", 5, partition=1), other) == {1: first.row}
    assert store.judge(record("b", -5)) == {0: other.row}
    store.commit(first, other)
    assert store.judge(record("c"), record("a", W - 1)) == {1: b"" if kind == "bloom" else first.row}


def test_a_redelivery_meets_its_own_claims(drive, kind, server):
    store = drive(kind, server)
    batch = [record("a", time) for time in (0, 1, 3 * W, 3 * W + 1, -3 * W)]
    assert store.judge(*batch) == store.judge(*batch) == {1: batch[0].row, 3: batch[2].row}


def test_a_backlog_of_one_key_keeps_a_record_of_each_period(drive, kind, server):
    store = drive(kind, server)
    backlog = [record("hot", 2 * W * period + delay) for period in range(1500) for delay in (0, 1)]
    assert store.commit(*backlog) == backlog[::2]
    assert store.commit(*(record("hot", each.time) for each in backlog)) == []


def test_the_window_forever_ignores_time_and_sets_no_expiry(drive, kind, server):
    store = drive(kind, server, window="forever")
    store.commit(record("a", -1))
    store.judge(record("b", 0))
    assert store.kept(record("a", 10**15), record("b", -(10**15))) == []
    assert {server.client().pttl(name) for name in store.names()} == {-1}


def test_offsets_below_the_mark_are_refused(drive, kind, server):
    store = drive(kind, server)
    store.settle(progress={SOURCE: Progress(10, 1)})
    with pytest.raises(Redo, match="below"):
        store.judge(record("a"), ranges=[OffsetRange(SOURCE, 9, 12)])
    assert store.judge(record("a"), ranges=[OffsetRange(SOURCE, 10, 12)]) == {}
    assert store.store.status().judged == {SOURCE: 12}


def test_batches_that_are_sent_together_are_judged_in_order(drive, kind, server):
    store = drive(kind, server)
    batches = [many("ab"), many("bc"), many("ca")]
    sent = [
        store.store.judge(store.epoch, candidates(b), [OffsetRange(SOURCE, 0, n + 1)]) for n, b in enumerate(batches)
    ]
    assert [sorted(verdicts().originals) for verdicts in sent] == [[], [0], [0, 1]]


def test_a_batch_does_not_overtake_one_that_redis_refused(drive, kind):
    with Redis() as server:
        store, original, copy = drive(kind, server), record("a"), record("a")
        server.call("CONFIG", "SET", "maxmemory", 1)
        refused = store.store.judge(store.epoch, candidates([original]), [OffsetRange(SOURCE, 0, 1)])
        wait_until(lambda: "errorstat_OOM" in server.call("INFO", "errorstats"), what="the refusal")
        server.call("CONFIG", "SET", "maxmemory", 0)
        behind = store.store.judge(store.epoch, candidates([copy]), [OffsetRange(SOURCE, 0, 2)])
        with pytest.raises(StoreFull):
            refused()
        with pytest.raises(Redo, match="overtaking"):
            behind()
        assert store.kept(original, copy) == [original]


def test_settling_extends_the_lease_and_never_shortens_it(drive, kind, server):
    store = drive(kind, server)
    lease = store.now() + 10**7
    store.settle(lease=lease)
    store.settle(lease=lease - 1000)
    assert store.store.status().expires == lease


def test_a_new_epoch_has_only_what_was_loaded_and_refuses_the_old(drive, kind, server):
    store = drive(kind, server)
    committed = store.commit(record("a"), record("lost"), record("lost", 5 * W))
    store.judge(record("uncommitted"))
    store.begin()
    for stale in (
        lambda: store.judge(record("early")),
        lambda: store.store.load(store.epoch - 1, [claims(many(["stale"]))]),
        lambda: store.store.confirm(store.epoch - 1)(),
    ):
        with pytest.raises(Redo, match="lost"):
            stale()
    store.store.load(store.epoch, [claims(committed[:1])])
    store.store.finish(store.epoch, {}, 0)
    new = [*many(["lost", "uncommitted", "early", "stale"]), record("lost", 5 * W)]
    assert store.kept(record("a"), *new) == new


def test_a_borrowed_claim_suppresses_copies_and_lets_its_owner_through(drive, kind, server):
    store = drive(kind, server)
    owners = [record("a", 0), record("b", W + 5), record("b", W + 6)]
    # As after a widened window, the owners of "b" are near a published record, and near each other.
    store.restore(claims([record("b", 10), record("b", W + 1), record("b", W + 9)]), claims(owners, borrowed=True))
    assert store.judge(record("a", 1)) == {0: owners[0].row}
    assert store.commit(*owners) == owners
    assert store.kept(record("a", 1), record("b", W)) == []


def test_a_widened_window_covers_every_old_claim(drive, kind, server):
    store = drive(kind, server, window=100 * W)
    old = [record("a", W * number) for number in (150, 101, 199, 120, 170, 250, 299, 200, 130)]
    store.restore(claims(old), claims(old[:4]))
    assert store.kept(record("a", W + 1), record("a", 399 * W - 1)) == []
    assert len(store.kept(record("a", -W), record("a", 400 * W))) == 2


@pytest.mark.parametrize("window", [W, "forever"])
def test_a_forgotten_key_passes_again_at_any_time(drive, kind, server, window):
    store = drive(kind, server, window=window)
    old = many("abc") + many("ab", 5 * W)
    store.restore(claims(old), forgetting("a", "b", "never seen"), claims([record("b", 9 * W)]))
    new = many("a") + ([] if window == "forever" else [record("a", 5 * W), record("b"), record("b", 5 * W)])
    assert store.commit(*new, record("b", 9 * W), record("c")) == new
    assert store.kept(*many("abc")) == []


def test_pipelines_share_a_server_and_any_bytes_are_a_key(drive, kind, server):
    keys = [b"e", b"t", b"f0", b"0:e", b"{aa}", b"\x00", b"\x00\x00", b"\xff\r\n", b"x" * 500]
    for store in (drive(kind, server), drive(kind, server)):
        first, second = ([record("")._replace(key=key) for key in keys] for _ in range(2))
        assert store.commit(*first, *second) == first


def test_large_batches_stay_within_the_argument_limit(drive, kind, server, monkeypatch):
    store, sizes = drive(kind, server), []
    send = store.store.link.send
    monkeypatch.setattr(store.store.link, "send", lambda calls: sizes.extend(len(c) for _, c in calls) or send(calls))
    scattered = [record(number % 2100, 5 * W * number) for number in range(4200)]
    assert store.commit(*scattered) == scattered
    store.restore(claims(scattered))
    assert store.kept(*(record(each.key.decode(), each.time + 1) for each in scattered)) == []
    assert max(sizes) <= 3999


@pytest.mark.parametrize(
    "make",
    [Valkey, lambda: Redis({"hash-max-listpack-entries": 10**6, "hash-max-listpack-value": 10**6})],
    ids=["valkey", "large listpacks"],
)
def test_other_servers_and_a_user_without_dangerous_commands(drive, kind, make):
    with make() as server:
        store = drive(kind, server, redis=server.add_user("worker", "~t:* +@all -@dangerous +info"))
        first = many(range(1000)) + many(range(100), 3 * W)
        assert store.commit(*first) == first
        assert store.kept(*many(range(1000), 1), *many(range(100), 3 * W + 1)) == []


def test_a_refusal_of_the_marks_is_raised_by_the_next_call(drive, kind):
    store = drive(kind)
    store.store.settle(store.epoch - 1, [], {}, 0)
    with pytest.raises(Redo, match="lost"):
        store.judge(record("a"))


def test_a_cluster_runs_one_script_on_each_primary_for_a_batch(drive, kind, cluster):
    store = drive(kind, cluster)
    for node in cluster.primaries:
        node.call("CONFIG", "RESETSTAT")
    store.judge(*many(range(300)))
    assert [node.call("INFO", "commandstats")["cmdstat_eval"]["calls"] for node in cluster.primaries] == [1, 1, 1]


def test_a_restore_takes_few_round_trips_however_small_the_entries(drive, kind, monkeypatch):
    store, sends = drive(kind), []
    entries = [claims(many([number, -number])) for number in range(1, 1500)]
    store.begin()
    send = store.store.link.send
    monkeypatch.setattr(store.store.link, "send", lambda calls: sends.append(calls) or send(calls))
    assert store.store.load(store.epoch, entries) == 2998
    assert len(sends) == 2
