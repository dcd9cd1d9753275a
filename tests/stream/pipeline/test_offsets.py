"""Where a pipeline starts, and what it does when its offsets or its topics are changed under it."""

import time

from confluent_kafka import Producer

from testbed.command import firstseen
from testbed.topics import Record, results
from tests.stream.pipeline.streams import assert_each_once, ids_in, wait_caught_up


def send(pipeline, ids, **fields):
    pipeline.send(*(Record({"id": each}, **fields) for each in ids))


def move_group(pipeline, offset):
    pipeline.topics.move_group(pipeline.name, pipeline.input, {0: offset})


def test_rewind_lost_offsets_skip_and_retention(pipeline):
    admin = pipeline.topics.admin
    send(pipeline, ["a", None, "a"])  # a replay would repeat the record that has no key
    pipeline.run("--key", "id")

    move_group(pipeline, 0)
    send(pipeline, "b")
    assert "was moved to 0. Resuming at 3" in pipeline.run("--key", "id").stderr

    results(admin.delete_consumer_groups([pipeline.name]))
    send(pipeline, "c")
    assert "is gone. Resuming at 4" in pipeline.run("--key", "id").stderr

    send(pipeline, "xyax")
    move_group(pipeline, 7)
    said = pipeline.run("--key", "id").stderr
    assert "Skipping 2 offsets" in said
    assert "moved forward" in said
    assert "Restoring Redis from the journal, because input offsets were skipped" in said

    send(pipeline, "pqr")
    pipeline.topics.trim(pipeline.input, {0: 11})
    assert "from 9 to 11, because Kafka deleted them" in pipeline.run("--key", "id").stderr
    assert ids_in(pipeline) == ["a", None, "b", "c", "x", "r"]


def test_partitions_are_added_and_the_input_is_recreated(pipeline):
    send(pipeline, range(10))
    command = pipeline.start("--key", "id", "--grace", "8s")
    wait_caught_up(pipeline, command)

    pipeline.topics.grow(pipeline.input, 2)
    send(pipeline, range(5, 15), partition=1)
    wait_caught_up(pipeline, command)

    pipeline.topics.delete(pipeline.input)
    pipeline.create(2)
    send(pipeline, range(40, 0, -1), partition=0)  # longer than the old one, so its offsets would fit
    command.wait_until(lambda: len(pipeline.read()) >= 41, what="the new topic's records")
    wait_caught_up(pipeline, command)
    assert_each_once(pipeline, range(41))


def test_start_warm_up_and_reset(pipeline, redis):
    now = int(time.time() * 1000)
    for name, minutes in (("ancient", 200), ("before", 70), ("ancient", 50), ("before", 40), ("after", 30)):
        send(pipeline, [name], timestamp=now - minutes * 60_000)
    pipeline.run("--key", "id", "--start", now - 3_600_000, "--warm-up")
    assert ids_in(pipeline) == ["ancient", "after"]

    declined = firstseen("reset", *pipeline.args(), stdin="n\n")
    assert (declined.returncode, "Nothing was deleted" in declined.stderr) == (2, True)
    assert "--yes" in firstseen("reset", *pipeline.args()).stderr
    redis.call("SET", "unrelated", 1)
    assert firstseen("reset", *pipeline.args(), stdin="y\n").returncode == 0
    assert redis.call("DBSIZE") == 1
    assert {name for name in pipeline.topics.names() if pipeline.name in name} == {
        pipeline.input,
        pipeline.output,
        f"firstseen.{pipeline.name}.conflicts",
    }

    refused = pipeline.run("--key", "id", check=False)
    assert (refused.returncode, "already holds records" in refused.stderr) == (2, True)
    command = pipeline.start("--key", "id", "--start", "latest")
    command.wait_for("read_committed")
    send(pipeline, ["after", "after"])
    wait_caught_up(pipeline, command)
    assert "Stop them first" in firstseen("reset", *pipeline.args(), "--yes").stderr
    assert ids_in(pipeline) == ["ancient", "after", "after"]


def test_a_stopped_pipeline_changes_its_window(pipeline):
    now = int(time.time() * 1000)
    for seconds in (0, 20, 40, 60):
        send(pipeline, "a", timestamp=now + seconds * 1000)
    pipeline.run("--key", "id", "--window", "10s")

    for seconds in (-95, 155, 161):
        send(pipeline, "a", timestamp=now + seconds * 1000)
    assert "window: from 10s to 1m40s" in pipeline.run("--key", "id", "--window", "100s").stderr
    assert [(record.timestamp - now) // 1000 for record in pipeline.read()] == [0, 20, 40, 60, 161]


def test_aborted_input_claims_nothing_and_the_end_is_reached_over_markers(pipeline, kafka):
    pipeline.create()
    producer = Producer({**kafka.config, "transactional.id": pipeline.name})
    producer.init_transactions(60)
    for value, commit in ((b'{"id":"a","n":1}', False), (b'{"id":"a","n":2}', True), (b'{"id":"b"}', False)):
        producer.begin_transaction()
        producer.produce(pipeline.input, value)
        producer.flush(60)
        (producer.commit_transaction if commit else producer.abort_transaction)()
    pipeline.topics.read(pipeline.input)  # waits for the last marker
    pipeline.run("--key", "id")
    assert [record.json for record in pipeline.read()] == [{"id": "a", "n": 2}]
    assert pipeline.topics.committed(pipeline.name, pipeline.input) == {0: 6}
