import shlex
import time
from itertools import islice

import pytest
from confluent_kafka import Producer

from testbed.command import firstseen
from testbed.topics import Record
from testbed.waiting import wait_until
from testbed.workload import events

T0 = 1_750_000_000_000


def spread(count):
    """One event a second in each of two partitions. Every tenth of partition 1 comes again in partition 0, 5 s on."""
    records = [
        Record({"id": f"{p}-{n}", "t": T0 + 1000 * n}, partition=p, timestamp=T0 + 1000 * n)
        for n in range(count)
        for p in (0, 1)
    ]
    copies = [
        Record({"id": f"1-{n}", "t": T0 + 1000 * n}, partition=0, timestamp=T0 + 1000 * n + 5000)
        for n in range(0, count - 5, 10)
    ]
    return sorted(records + copies, key=lambda record: record.timestamp)


def test_it_reads_committed_records_of_all_partitions_and_leaves_no_trace(pipeline, profile, invoke, topics, kafka):
    pipeline.create(partitions=2)
    producer = Producer(topics.config | {"transactional.id": pipeline.name})
    producer.init_transactions(60)

    def begin():
        producer.begin_transaction()
        producer.produce(pipeline.input, b'{"id":"1-0"}', partition=0, timestamp=T0)
        producer.flush(60)

    pipeline.send(*spread(1000), Record(None, "gone", timestamp=T0 + 999_000), Record({}, timestamp=T0 + 999_000))
    begin()
    producer.abort_transaction(60)
    begin()  # It stays open.
    flags = pipeline.args("--key", "id", "--window", "1m")
    assert "its lag cannot be seen here" in " ".join(invoke(*flags).stdout.split())

    found = profile(*flags)
    counts = ("duplicates", "cross_partition", "keyless", "tombstones")
    assert [found["scope"]["records"], *(found[name] for name in counts)] == [2102, 100, 100, 1, 1]
    assert (found["delays"]["median_ms"], found["delays"]["longest_ms"]) == (5000, 5000)
    assert found["sizing"]["live_claims"] == pytest.approx(2 * 180, rel=0.01)

    assert profile(*flags, "--time", "t")["delays"]["longest_ms"] == 5000

    newest = profile(*flags, "--limit", 600)
    assert newest["scope"]["cut"] == "time"
    assert 550 < newest["scope"]["records"] <= 600
    assert newest["start"] >= newest["scope"]["since"] > T0 + 700_000
    assert newest["duplicate_rate"] == pytest.approx(found["duplicate_rate"], rel=0.1)
    assert newest["sizing"]["backlog_claims"] == pytest.approx(2000, rel=0.05)
    producer.abort_transaction(60)

    missing = invoke("--brokers", kafka.brokers, "--input", pipeline.input + "s")
    assert (missing.exit_code, f"Did you mean {pipeline.input}?" in missing.stderr) == (2, True)
    assert [name for name in topics.names() if pipeline.name in name] == [pipeline.input]
    assert pipeline.name not in [group.group_id for group in topics.admin.list_consumer_groups().result(60).valid]


def test_several_topics_headers_and_records_that_no_time_divides(pipeline, profile, kafka, monkeypatch):
    records = [Record({"n": n % 150}, f"u{n % 5}", [("x-id", f"e{n % 150}")], timestamp=T0) for n in range(200)]
    for twin in "ab":
        pipeline.send(*records, topic=f"{pipeline.name}.{twin}")
    both = ("--brokers", kafka.brokers, "--input", f"{pipeline.name}.a", "--input", f"{pipeline.name}.b")
    matched = ("--brokers", kafka.brokers, "--input-regex", f"{pipeline.name}.*")
    assert profile(*both, "--key", "header:x-id")["duplicates"] == 250
    assert profile(*matched, "--key", "header:x-id")["duplicates"] == 100

    verdicts = {it["flags"]: it["verdict"] for it in profile(*both)["candidates"]}
    assert next(iter(verdicts)) == "--key header:x-id"
    assert verdicts["--key record:key"] == "poor"
    scope = profile(*both, "--key", "n", "--limit", 100)["scope"]
    assert (scope["cut"], scope["records"], scope["unread"]) == ("share", 100, 300)

    monkeypatch.setattr("firstseen.profile.suggest.BYTES_MAX", 4000)
    scope = profile(*both)["scope"]
    assert scope["cut"] == "share"
    assert scope["bytes"] <= 4000


def test_the_memory_is_within_a_fifth_of_what_a_run_then_uses(pipeline, profile, redis):
    pipeline.create(partitions=2)
    now = int(time.time()) // 3600 * 3_600_000
    pipeline.send(*(Record(event.value, event.id, timestamp=now) for event in islice(events(), 40_000)))

    client = redis.client()

    def used():
        wait_until(lambda: client.info("clients")["connected_clients"] == 1, 60, "the workers' connections to close")
        return client.info("memory")["used_memory"]

    ratios = {}
    for number, (store, mode) in enumerate(
        [("exact", "first"), ("compact", "first"), ("bloom", "first"), ("exact", "changes")]
    ):
        flags = ("--name", f"{pipeline.name}-{number}", "--key", "id", "--mode", mode, "--start", "earliest")
        sizing = profile(*pipeline.args(*flags))["sizing"]
        predicted = next(it["backlog"] for it in sizing["stores"] if it["store"] == store)
        size = ("--expected-keys", sizing["expected_keys"]) if store == "bloom" else ()
        pipeline.run(*flags, "--store", store, *size)
        full = used()
        client.flushall()
        ratios[store, mode] = round(predicted / (full - used()), 3)
    assert ratios == pytest.approx(dict.fromkeys(ratios, 1), abs=0.2)


def test_the_commands_lead_from_a_topic_with_replays_to_a_pipeline(pipeline, invoke, kafka, redis):
    pipeline.create(partitions=2)
    records = [Record({"ref": f"e{n}", "n": n % 7}, partition=n % 2, timestamp=T0 + 2000 * n) for n in range(1500)]
    pipeline.send(*records[:900], *records[600:])
    secrets = ("-X", "sasl.password=hunter2", "--schema-registry", "http://me:hunter2@127.0.0.1:1")
    flags = ("--brokers", kafka.brokers, "--input", pipeline.input, "--redis", pipeline.redis_url)

    suggested = invoke(*flags, "-X", "security.protocol=plaintext", *secrets).stdout
    assert "hunter2" not in suggested
    assert "adding your --schema-registry and -X" in " ".join(suggested.split())
    words = shlex.split(suggested.splitlines()[-1])
    assert (words[-2:], "security.protocol=plaintext" in words) == (["--key", "ref"], True)

    words = shlex.split(invoke(*words[2:]).stdout.splitlines()[-1])
    assert words[-2:] == ["--window", "30m"]
    assert firstseen(*words[1:], "--until-caught-up").returncode == 0
    assert len(pipeline.read(f"{pipeline.input}.unique")) == 1500


def test_equal_payloads_of_different_events_are_not_merged(pipeline, profile, kafka):
    clicks = [Record({"button": n % 3}, f"u{n % 5}", [("z", f"e{n}")], timestamp=T0 + n) for n in range(200)]
    pipeline.send(*clicks, *clicks[::10])
    best = profile("--brokers", kafka.brokers, "--input", pipeline.input)["recommended"]
    assert (best["flags"], best["repeats"]) == ("--key header:z", 20)
