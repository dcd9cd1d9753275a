"""The real stores and scripts, over the simulation's Redis and over a real one."""

import pytest
from redis.exceptions import ResponseError

from firstseen.errors import Unavailable
from firstseen.identity import Identity
from firstseen.model.claims import Candidates, Claim, source_of
from firstseen.settings import Settings
from firstseen.stream.entries import Claims
from firstseen.stream.modes.store import open_store
from firstseen.stream.ports import Checkpoint, OffsetRange, Progress, Receipt
from firstseen.stream.signals import Redo, StoreFull, Void

TAG, WINDOW, HOUR = 0xFFFFFFF0, 60_000, 3_600_000
SOURCE = source_of(TAG, 3)
TIME = 30_000_000 * WINDOW


def row(offset, after_ms=0):
    return Claim(TAG, 3, offset, TIME + after_ms, 0).packed


def restored(redis, epoch=1, entries=(), lease_ms=HOUR, **options):
    settings = Settings(**{"key": "id", "window": WINDOW} | options)
    store = open_store(settings, Identity(settings), b"contract:", redis.link())
    lease = store.status().now + lease_ms
    store.begin(epoch, lease)
    store.load(epoch, entries)
    store.finish(epoch, {SOURCE: Progress(0, 1)}, lease)
    return store


def judged(store, *rows, epoch=1, start=0, readings=()):
    """The verdicts on records of one key."""
    claims = list(map(Claim.of, rows))
    times = [claim.time for claim in claims]
    candidates = Candidates([b"k"] * len(rows), list(rows), times, times, list(readings))
    return store.judge(epoch, candidates, [OffsetRange(SOURCE, start, claims[-1].offset + 1)])()


@pytest.mark.parametrize("kind", ["exact", "compact"])
def test_claims_redelivery_the_floor_and_a_new_epoch(any_redis, kind):
    store = restored(any_redis, store=kind)
    rows = [row(offset, after_ms) for offset, after_ms in enumerate((59_000, 61_000, 118_999, 119_000, 120_000))]
    expected = {1: rows[0], 2: rows[0], 4: rows[3]}
    assert judged(store, *rows).originals == expected
    assert judged(store, *rows).originals == expected
    assert store.status().judged == {SOURCE: 5}

    store.settle(1, [OffsetRange(SOURCE, 0, 5)], {SOURCE: Progress(5, TIME)}, 0)
    assert store.status().progress == {SOURCE: Progress(5, TIME)}
    with pytest.raises(Redo, match="below"):
        judged(store, rows[4], start=4)

    entry = Claims(epoch=1, at=TIME, keys=[b"k"], values=[rows[3]])
    successor = restored(any_redis, 2, [entry], store=kind)
    assert judged(successor, row(5, 59_000), row(6, 120_000), epoch=2).originals == {1: rows[3]}
    with pytest.raises(Redo, match="lost"):
        judged(store, row(7), start=5)
    with pytest.raises(Redo, match="lost"):
        store.begin(1, TIME)


def test_bloom_keeps_origins_only_until_the_commit(any_redis):
    store = restored(any_redis, store="bloom", expected_keys=100)
    for _ in range(2):
        verdicts = judged(store, row(0), row(1, 1))
        assert verdicts.originals == {1: row(0)}
    store.settle(1, [OffsetRange(SOURCE, 0, 2)], {SOURCE: Progress(2, TIME)}, 0, 0, [verdicts.deferred])
    assert judged(store, row(2, WINDOW), row(3, 2 * WINDOW), start=2).originals == {0: b""}


def test_states_count_only_once_they_are_settled(any_redis):
    store = restored(any_redis, mode="changes")
    for _ in range(2):
        verdicts = judged(store, row(0), row(1), readings=[b"a", b"a"])
        assert verdicts.originals == {1: row(0)}
    store.settle(1, [OffsetRange(SOURCE, 0, 2)], {SOURCE: Progress(2, TIME)}, 0, 0, [verdicts.deferred])
    assert judged(store, row(2), row(3), row(4), start=2, readings=[b"a", None, b"a"]).originals == {0: row(0)}
    with pytest.raises(Void, match="behind"):
        judged(store, row(5), start=5, readings=[b"a"])


def test_a_lease_only_grows_and_its_end_is_a_loss(any_redis):
    store = restored(any_redis)
    expires = store.status().expires
    for lease, expected in ((expires - 1, expires), (expires + 1, expires + 1)):
        store.settle(1, [], {}, lease)
        assert store.status().expires == expected
    store.begin(2, store.status().now + 200)
    assert any_redis.until(lambda: store.status().loss) == "missing"


@pytest.mark.parametrize(("fault", "loss"), [("flush", "missing"), ("evict", "replaced")])
def test_a_loss_on_a_live_connection_is_noticed_in_the_next_call(any_redis, fault, loss):
    store = restored(any_redis)
    getattr(any_redis, fault)()
    with pytest.raises(Redo):
        judged(store, row(0))
    assert (store.status().epoch, store.status().loss) == (None, loss)


def test_a_restart_from_a_snapshot_is_noticed(any_redis):
    store = restored(any_redis)
    any_redis.restart_from_snapshot()
    with pytest.raises(Unavailable):
        judged(store, row(0))
    with pytest.raises(Redo):
        judged(store, row(0))
    assert store.status().loss == "replaced"


@pytest.mark.parametrize(
    ("fault", "error", "words"), [("fill", StoreFull, "memory"), ("demote", Unavailable, "replica")]
)
def test_a_server_that_takes_no_writes_refuses_a_whole_script(any_redis, fault, error, words):
    store = restored(any_redis)
    getattr(any_redis, fault)()
    with pytest.raises(error, match=words):
        judged(store, row(0))
    with pytest.raises(error, match=words):
        store.check_writable()
    assert (store.status().epoch, store.status().judged) == (1, {})


def test_without_info_a_reconnect_is_no_loss_and_a_missing_call_is(any_redis):
    any_redis.deny_info()
    store = restored(any_redis)
    store.reconnect()
    status = store.status()
    assert (status.epoch, status.identified, status.policy) == (1, False, None)

    own = store.receipt(1)
    store.require_calls(1, [own, Receipt(epoch=0, worker="of an earlier epoch", calls=(1,))])
    with pytest.raises(Redo):
        store.require_calls(1, [Receipt(epoch=1, worker="another", calls=(1,))])
    assert store.status().loss == "rolled_back"


def test_a_restarted_shard_is_kept_with_a_checkpoint_that_waits_for_a_forget(any_redis):
    store = restored(any_redis)
    judged(store, row(0))
    with store.forgetting(1, 3):
        store.settle(1, [], {SOURCE: Progress(1, TIME)}, 0, 5)
    with pytest.raises(KeyboardInterrupt), store.forgetting(1, 7):
        raise KeyboardInterrupt
    store.settle(1, [], {}, 0, 9)
    any_redis.restart_from_snapshot()
    store.reconnect()

    assert store.begin(2, store.status().now + HOUR, -1).kept == {0: Checkpoint(7, {SOURCE: 1}, {SOURCE: 5}, {})}
    store.finish(2, {}, 0, 11)
    assert judged(store, row(1), epoch=2, start=1).originals == {0: row(0)}
    assert store.begin(3, store.status().now + HOUR, 0).kept[0].journal == 11
    assert store.begin(4, store.status().now + HOUR, 1).lost == [0]


@pytest.mark.parametrize(
    ("script", "reply"),
    [
        ("return {1.9, 'a', false, true, {}, nil, 2}", [1, b"a", None, 1, []]),
        ("redis.call('SET', KEYS[1], 2^48 + 1) return redis.call('GET', KEYS[1])", b"281474976710657"),
        ("return {struct.unpack('<i8', struct.pack('<I4i4', 4294967295, -1))}", [-1, 9]),
        ("return {struct.unpack('c2<I3', 'xab\\1\\0\\1', 2)}", [b"ab", 65537, 7]),
        ("redis.call('SET', KEYS[1], 'a') return redis.call('PEXPIRETIME', KEYS[1])", -1),
        ("redis.call('HSET', KEYS[1], 'f', 1) redis.call('HDEL', KEYS[1], 'f') return redis.call('DEL', KEYS[1])", 0),
        ("leaked = 1", ResponseError),
        ("redis.call('HSET', KEYS[1], 'f', 1) return redis.call('GET', KEYS[1])", ResponseError),
    ],
)
def test_scripts_run_as_in_redis(any_redis, script, reply):
    link = any_redis.link()
    [answer] = link.send([(link.nodes[0], ("EVAL", f"#!lua\n{script}", 1, "key"))])()
    assert isinstance(answer, reply) if reply is ResponseError else answer == reply
