"""Redis is flushed, restarted, read-only, full, evicting or cut off, and the output does not show it."""

import time

from testbed.proxy import Proxy
from testbed.redis import Redis
from testbed.topics import Record
from testbed.waiting import wait_until
from tests.stream.pipeline.streams import assert_each_once, ids_in, wait_caught_up, with_retries


def test_flush_mid_stream_then_a_restart_from_an_old_snapshot(pipeline):
    with Redis(local=True) as redis:
        pipeline.redis_url = redis.url
        pipeline.create(4)
        pipeline.send(*with_retries(range(40_000), 4))
        command = pipeline.start("--key", "id", "--workers", 2)
        command.wait_until(lambda: redis.call("DBSIZE") > 2000, what="claims")
        redis.call("FLUSHALL")
        pipeline.send(*with_retries(range(35_000, 45_000), 4))
        command.wait_for("Restored")
        wait_caught_up(pipeline, command)

        redis.call("SAVE")
        pipeline.send(*with_retries(range(45_000, 46_000), 4))
        wait_caught_up(pipeline, command)
        redis.kill()
        command.wait_for("Waiting; nothing is lost")
        pipeline.send(*with_retries(range(44_000, 47_000), 4, seed=2))
        redis.start()
        command.wait_for("because the server has restarted")
        wait_caught_up(pipeline, command)
        assert command.stop().returncode == 0
    assert_each_once(pipeline, range(47_000))


def test_a_lost_reply_is_no_duplicate(pipeline, redis):
    with Proxy(redis) as proxy:
        pipeline.redis_url = proxy.url
        pipeline.send({"id": "needle"})
        lost = proxy.lose_reply(b"needle")
        result = pipeline.run("--key", "id", "--json")
    assert lost.is_set()
    assert '"kept": 1, "duplicate": 0' in result.stdout
    assert ids_in(pipeline) == ["needle"]


def test_read_only_then_full_then_evicting(pipeline, redis):
    def send(ids):
        pipeline.send(*({"id": each} for each in ids))

    send("a")
    command = pipeline.start("--key", "id")
    wait_caught_up(pipeline, command)

    with Redis() as other:
        other.kill()
        redis.call("REPLICAOF", *other.address.split(":"))
    send("bba")
    command.wait_for("read-only replica")
    redis.call("REPLICAOF", "NO", "ONE")
    wait_caught_up(pipeline, command)
    assert ids_in(pipeline) == ["a", "b"]

    redis.call("CONFIG", "SET", "maxmemory", 1)  # no room for a third key
    send("ca")
    command.wait_for(r"out of memory.* Raise maxmemory to \d+mb")
    assert ids_in(pipeline) == ["a", "b"]
    redis.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    wait_until(lambda: redis.call("DBSIZE") == 0, 60, "the evictions")
    redis.call("CONFIG", "SET", "maxmemory", 0)
    wait_caught_up(pipeline, command)
    assert ids_in(pipeline) == ["a", "b", "c"]


def test_a_redis_that_evicts_and_is_too_small_for_the_claims(pipeline, redis):
    pipeline.send(*with_retries(range(20_000), 1))
    pipeline.run("--key", "id")
    redis.call("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
    redis.call("CONFIG", "SET", "maxmemory", redis.client().info()["used_memory"] - 1_000_000)
    pipeline.send(*with_retries(range(20_001), 1))
    said = pipeline.run("--key", "id").stderr
    assert "Redis may evict keys" in said
    assert "Shedding" in said
    assert_each_once(pipeline, range(20_001))


def test_downtime_longer_than_window_and_grace(pipeline, redis):
    flags = ("--key", "id", "--window", "20s", "--grace", "1s")
    now = int(time.time() * 1000)
    pipeline.send(Record({"id": "a"}, timestamp=now))
    command = pipeline.start(*flags)
    wait_caught_up(pipeline, command)
    command.kill()
    pipeline.send(Record({"id": "a"}, timestamp=now + 500), Record({"id": "b"}, timestamp=now + 600))
    wait_until(lambda: redis.call("DBSIZE") == 0, 90, "every claim to expire")
    assert "longer than the grace period" in pipeline.run(*flags).stderr
    assert ids_in(pipeline) == ["a", "b"]


def test_a_running_pipeline_trims_its_journal_and_its_claims_expire(pipeline, redis):
    journal = f"firstseen.{pipeline.name}.journal"
    pipeline.send(*({"id": number} for number in range(100)))
    command = pipeline.start("--key", "id", "--window", "1s", "--grace", "2s")
    wait_caught_up(pipeline, command)
    command.wait_until(lambda: not pipeline.read(journal), what="the trim")
    command.wait_until(lambda: redis.call("DBSIZE") == 1, what="the epoch key to be all that is left")
    redis.call("FLUSHALL")
    pipeline.send({"id": 0})
    wait_caught_up(pipeline, command)
    assert_each_once(pipeline, [*range(100), 0])
