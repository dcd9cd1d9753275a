"""More claims than Redis has room for."""

import json
import re
import time

import msgspec
import pytest

from firstseen.stream.worker.snapshots import LEAST_KEYS
from testbed.command import firstseen
from testbed.topics import Record
from tests.stream.pipeline.streams import assert_each_once, ids_in, wait_caught_up

HOUR_MS = 3_600_000


def history(count, windows):
    start = int(time.time() * 1000) - windows * HOUR_MS
    return [Record({"id": n}, partition=n % 2, timestamp=start + n * windows * HOUR_MS // count) for n in range(count)]


def limit_to(redis, more_bytes, policy="noeviction"):
    limit = redis.client().info()["used_memory"] + more_bytes
    redis.call("CONFIG", "SET", "maxmemory", limit, "maxmemory-policy", policy)
    return limit


def written(pipeline):
    """What a reader without `read_committed` gets."""
    return sum(1 for _ in pipeline.topics.scan(pipeline.output, isolation="read_uncommitted"))


def problems(pipeline, *flags):
    return " ".join(
        json.loads(firstseen("status", *pipeline.args("--json", "--interval", "1ms", *flags)).stdout)["problems"]
    )


def test_a_backlog_and_a_restore_that_do_not_fit_and_a_forget_of_a_shed_key(pipeline, redis):
    records = history(100_000, 50)
    pipeline.create(2)
    pipeline.send(*records[:50_000])
    pipeline.run("--key", "id", "--window", "1h")
    redis.call("FLUSHALL")
    limit_to(redis, 5_000_000, "allkeys-lru")
    pipeline.send(*records[50_000:], *records[::7])

    command = pipeline.start("--key", "id", "--window", "1h")
    wait_caught_up(pipeline, command)
    assert command.output.count("Shedding") >= 2
    assert "do not fit" not in command.output
    assert redis.client().info()["evicted_keys"] == 0
    assert_each_once(pipeline, range(100_000))
    assert written(pipeline) == 100_000

    assert re.search(r"^1\b", firstseen("keys", "1", *pipeline.args()).stdout, re.MULTILINE)
    assert firstseen("forget", "1", *pipeline.args()).returncode == 0
    pipeline.send(records[1], records[2])
    wait_caught_up(pipeline, command)
    assert_each_once(pipeline, [*range(100_000), 1])


def test_a_window_that_does_not_fit_is_told_with_a_size_that_is_enough(pipeline, redis):
    pipeline.create(2)
    pipeline.send(*history(60_000, 1))
    flags = ("--key", "id", "--window", "forever")
    said = pipeline.run(*flags, "--redis-memory", "5mb").stderr
    assert_each_once(pipeline, range(60_000))
    remedy = re.search(r"do not fit in Redis's 5\.0 MiB .* Raise --redis-memory to (\d+mb)", said)
    assert remedy[0] in problems(pipeline)
    assert remedy[0] in firstseen("check", *pipeline.args(*flags, "--redis-memory", "5mb")).stdout

    redis.call("FLUSHALL")
    pipeline.name, pipeline.output = f"{pipeline.name}-again", f"{pipeline.output}-again"
    assert "Shedding" not in pipeline.run(*flags, "--redis-memory", remedy[1]).stderr


@pytest.mark.parametrize(
    "flags",
    [
        ("--mode", "changes", "--window", "5s"),
        ("--mode", "changes", "--window", "forever"),
        ("--sliding", "--window", "5s"),
    ],
    ids=["changes", "forever", "sliding"],
)
def test_every_mode_works_off_a_backlog_that_does_not_fit(pipeline, redis, flags):
    """A hundred new keys a second for five minutes. Every fifth comes again three seconds later."""
    start = int(time.time() * 1000) - 310_000
    sent = [(n * 10 + delay, n) for n in range(30_000) for delay in ((0,) if n % 5 else (0, 3000))]
    pipeline.create(2)
    pipeline.send(*(Record({"id": n}, key=b"%d" % n, partition=n % 2, timestamp=start + at) for at, n in sorted(sent)))
    limit_to(redis, 4_000_000)
    assert "Shedding" in pipeline.run("--key", "id", "--grace", "8s", *flags).stderr
    assert_each_once(pipeline, range(30_000))


def test_workers_wait_for_other_data_and_go_on_by_themselves(pipeline, redis):
    pipeline.send({"id": 0})
    command = pipeline.start("--key", "id")
    wait_caught_up(pipeline, command)
    redis.call("SETRANGE", "other", 40_000_000, "x")
    used = redis.client().info()["used_memory"]
    redis.call("CONFIG", "SET", "maxmemory", int(used / 0.916))
    redis.call("SETRANGE", "spike", int(used / 0.916 * 0.045), "x")
    pipeline.send({"id": 1})
    command.wait_for("other data takes it up")
    assert re.search(r"Raise maxmemory to \d+mb", command.output)[0] in problems(pipeline)
    redis.call("DEL", "spike")
    pipeline.send({"id": 0}, {"id": 2})
    wait_caught_up(pipeline, command)
    assert "other data" not in problems(pipeline)
    assert_each_once(pipeline, range(3))


def test_a_full_redis_that_hides_its_memory_costs_no_aborted_copies(pipeline, redis):
    pipeline.create(2)
    pipeline.send(*history(60_000, 50))
    limit_to(redis, 4_000_000)
    redis.call("ACL", "SETUSER", "default", "-info")
    assert "Shedding" in (said := pipeline.run("--key", "id", "--window", "1h", "--redis-never-evicts").stderr)
    assert_each_once(pipeline, range(60_000))
    assert written(pipeline) == 60_000, said


def test_the_journal_of_mode_changes_keeps_only_each_entitys_last_state(pipeline, redis):
    def readings(level):
        return [Record({"id": n, "level": level}, key=b"%d" % n) for n in range(2000)]

    journal, flags = f"firstseen.{pipeline.name}.journal", ("--key", "id", "--mode", "changes", "--window", "forever")
    pipeline.send(*(record for level in range(30) for record in readings(level)))
    command = pipeline.start(*flags, "--grace", "1s")
    wait_caught_up(pipeline, command)

    def journalled():
        entries = (msgspec.msgpack.decode(entry.value) for entry in pipeline.read(journal))
        return sum(len(entry["keys"]) for entry in entries)

    command.wait_until(lambda: journalled() <= 2000 + LEAST_KEYS, timeout=40, what="a snapshot")
    redis.call("FLUSHALL")
    pipeline.send(*readings(29), {"id": "new"})
    wait_caught_up(pipeline, command)
    assert int(re.search(r"Restored ([\d,]+)", command.output)[1].replace(",", "")) < 25_000
    assert ids_in(pipeline)[60_000:] == ["new"]
    for offset, outcome in ((0, "kept"), (59_999, "kept"), (60_000, "duplicate")):
        said = firstseen("explain", "--at", f"{pipeline.input}:0:{offset}", *pipeline.args("--json")).stdout
        assert json.loads(said)["outcome"] == outcome
