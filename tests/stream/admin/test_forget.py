from collections import Counter

import pytest

from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import open_pipeline
from firstseen.stream.entries import Claims
from firstseen.stream.journal.ledger import Ledger
from testbed.cluster import Cluster
from testbed.topics import Record


def orders(*ids):
    return [{"id": each} for each in ids]


def published(pipeline):
    return Counter(record.json["id"] for record in pipeline.read())


@pytest.mark.parametrize("flags", [(), ("--store", "compact"), ("--mode", "changes")], ids=" ".join)
def test_forgetting_beside_a_worker_outlasts_a_restore(pipeline, operator, redis, flags):
    pipeline.create()
    worker = pipeline.start("--key", "id", *flags)
    everything = orders("again", "gone", 7, "tmp-1", "x-tmp-2", "stays")
    operator.feed(worker, *everything)

    done = operator.json("forget", "again", "gone", "7", "never")
    assert [each["was_live"] for each in done["keys"]] == [True, True, True, False]
    assert done["restores"] == ("changes" in flags)
    patterns = ("--match", "tmp-*", "--regex", r"-2$")
    assert "would remove 2 keys:\n  tmp-1\n  x-tmp-2\n" in operator("purge", *patterns).stdout
    assert operator.keys() == ["stays", "tmp-1", "x-tmp-2"]
    assert operator.json("purge", *patterns, "--yes")["matched"] == 2
    assert operator.json("explain", "gone")["outcome"] == "forgotten"
    operator.feed(worker, *orders("again", "again"))
    assert published(pipeline)["again"] == 2
    assert operator.keys() == ["again", "stays"]
    assert operator.fate(7) == ("duplicate", 6)

    redis.call("FLUSHALL")
    operator.feed(worker, *everything, *everything)
    assert published(pipeline) == {"again": 2, "gone": 2, 7: 2, "tmp-1": 2, "x-tmp-2": 2, "stays": 1}


def test_a_redis_that_the_command_cannot_trust(pipeline, operator, redis):
    pipeline.create()
    worker = pipeline.start("--key", "id")
    operator.feed(worker, *orders("a", "b", "c", "d"))

    pipeline.redis_url = redis.add_user("blind", "~* +@all -info")
    assert operator.json("forget", "a")["restores"]
    operator.feed(worker, *orders("a", "a", "b"))
    assert published(pipeline) == {"a": 2, "b": 1, "c": 1, "d": 1}
    worker.stop()

    pipeline.redis_url = redis.url
    redis.call("FLUSHALL")
    assert "from the journal" in operator("purge", "--match", "[bc]", "--yes").stderr
    assert operator.keys() == ["a", "d"]
    pipeline.send(*orders("a", "b", "c", "d", "b"))
    pipeline.run("--key", "id")
    assert published(pipeline) == {"a": 2, "b": 2, "c": 2, "d": 1}


def test_races_with_a_restore_and_a_batch_in_flight(pipeline, operator, redis, monkeypatch):
    pipeline.send(*orders("a", "b", "c"))
    pipeline.run("--key", "id")
    append_entry = Ledger.append_entry

    def after_a_restore(ledger, entry):
        monkeypatch.setattr(Ledger, "append_entry", append_entry)
        redis.call("FLUSHALL")
        pipeline.send(*orders("a"))
        pipeline.run("--key", "id")
        append_entry(ledger, entry)

    monkeypatch.setattr(Ledger, "append_entry", after_a_restore)
    operator("forget", "a")
    assert operator.keys() == ["b", "c"]

    redis.call("CONFIG", "SET", "maxmemory", "1")
    assert not operator.json("forget", "b")["restores"]  # a full Redis still deletes
    redis.call("CONFIG", "SET", "maxmemory", "0")

    # A batch that was judged in the very millisecond of the forget journals its claim only now.
    with open_pipeline(Settings(name=pipeline.name, brokers=pipeline.brokers)) as existing:
        claims, *_, forget = existing.ledger.entries(0)
        late = Claims(epoch=forget.epoch, at=forget.at, keys=[b"b"], values=[claims.values[1]])
        existing.ledger.append_entry(late)
    assert operator.json("explain", "b")["outcome"] == "forgotten"
    redis.call("FLUSHALL")
    pipeline.send(*orders("a", "b", "c"))
    pipeline.run("--key", "id")
    assert published(pipeline) == {"a": 2, "b": 2, "c": 1}


def test_a_state_that_is_written_after_the_forget_does_not_count(pipeline, operator, redis):
    flags = ("--key", "id", "--mode", "changes")
    pipeline.send(*orders("a"))
    pipeline.run(*flags)
    client = redis.client()
    (name,) = client.keys("*:sa")
    state = client.get(name)
    operator("forget", "a")
    client.set(name, state)  # as a worker would that had committed it, and then stalled
    pipeline.send(*orders("a", "a"))
    pipeline.run(*flags)
    assert published(pipeline) == {"a": 2}


def test_compound_keys_per_topic_for_ever_on_a_cluster(pipeline, operator, command):
    with Cluster() as cluster:
        pipeline.redis_url, pipeline.output = cluster.url, "{topic}.clean"
        records = [{"shop": shop, "id": number} for shop in ("Ann", "b|c") for number in range(300)]
        flags = ("--key", "shop", "--key", "id", "--window", "forever", "--fold-case")
        pipeline.send(*records)
        pipeline.run(*flags)
        client = cluster.client()
        for number in range(100):
            client.set(f"ann-{number}", "not the pipeline's")

        listing = operator.json("keys", "--limit", "10")
        assert (len(listing["keys"]), listing["more"], listing["from_journal"]) == (10, True, "")
        assert "Copies are dropped for ever" in operator("explain", "ANN", "5").stdout
        assert "made of: record:topic, shop, id" in operator("forget", "ann", "5", status=2).stderr
        assert operator.json("forget", "--parts", "b|c", "5")["keys"][0]["was_live"]
        assert operator.json("purge", "--match", "*|Ann|1??", "--regex", r"ann\|2\d\d", "--yes")["matched"] == 200
        assert len(operator.keys("--limit", "0")) == 399

        raw = command("purge", "--raw", "--redis", cluster.url, "--match", "*ann*", "--yes", status=1)
        assert "Removed 100 keys" in raw.stdout
        assert "100 matching key(s) are left alone" in raw.stderr
        pipeline.send(*records)
        pipeline.run(*flags)
        assert len(pipeline.read(f"{pipeline.input}.clean")) == 801


def test_hashed_keys_and_bloom_say_what_they_cannot_do(pipeline, operator):
    flags = ("--key", "header:mail", "--hash-keys", "--format", "raw")
    pipeline.send(*(Record("x", headers=[("mail", mail)]) for mail in ("ann@example.com", "bo@example.com")))
    pipeline.run(*flags)
    digest = operator.json("explain", "bo@example.com")["kept"][0]["key"]
    assert "only digests are stored" in operator("purge", "--match", "ann*", status=2).stderr
    assert operator("forget", "ann@example.com").stdout == "Forgot ann@example.com.\n"
    assert operator.keys() == [digest]

    pipeline.run(*flags, "--store", "bloom", "--expected-keys", "1000")
    assert "cannot forget" in operator("forget", digest, status=1).stderr
    assert "cannot forget" in operator("purge", "--match", "*", status=1).stderr
    assert "dropped at least until" in operator("explain", digest).stdout
