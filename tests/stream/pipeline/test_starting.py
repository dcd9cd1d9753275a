"""Where a new pipeline begins, and when it refuses to."""

import time

import pytest
from confluent_kafka import Consumer

from testbed.command import firstseen
from testbed.topics import Record
from testbed.waiting import wait_until

DAY = 86_400_000


def ids(pipeline):
    return sorted(record.json["id"] for record in pipeline.read())


def refusal(pipeline, *flags):
    result = pipeline.run(*flags, check=False)
    assert result.returncode == 2
    return result.stderr


@pytest.mark.parametrize(("flags", "expected"), [((), "acde"), (("--warm-up",), "cde")])
def test_a_start_where_a_group_stands(pipeline, flags, expected):
    group, then = f"{pipeline.name}.readers", int(time.time() * 1000) - 3 * DAY
    pipeline.create(3)
    sent = (("a", 0), ("b", 0), ("c", 0), ("d", 1), ("a", 1), ("e", 2))
    pipeline.send(*(Record({"id": name}, partition=at, timestamp=then + n) for n, (name, at) in enumerate(sent)))
    pipeline.topics.move_group(group, pipeline.input, {0: 2, 1: 0})
    result = pipeline.run("--key", "id", "--start", f"group:{group}", *flags)
    assert f"no offset for {pipeline.input}:2" in result.stderr
    assert ids(pipeline) == list(expected)
    assert pipeline.topics.committed(group, pipeline.input) == {0: 2, 1: 0}
    assert firstseen("verify", *pipeline.args("--key", "id")).returncode == 0


def test_a_group_must_exist_and_be_stopped_and_may_be_the_pipelines_own(pipeline):
    flags = ("--key", "id", "--start", f"group:{pipeline.name}")
    pipeline.send({"id": "a"}, {"id": "b"})
    assert "has committed no offset" in refusal(pipeline, *flags)
    pipeline.topics.move_group(pipeline.name, pipeline.input, {0: 1})
    consumer = Consumer(pipeline.topics.config | {"group.id": pipeline.name, "enable.auto.commit": False})
    consumer.subscribe([pipeline.input])
    wait_until(lambda: consumer.poll(0.1) is not None)
    assert "Stop them first" in refusal(pipeline, *flags)
    consumer.close()
    pipeline.run(*flags)
    assert ids(pipeline) == ["b"]


@pytest.mark.parametrize("flags", [("--window", "forever"), ("--mode", "changes")], ids=" ".join)
def test_the_remedy_for_a_deleted_journal_loses_and_repeats_nothing(pipeline, flags):
    pipeline.send({"id": "a"}, {"id": "b"})
    pipeline.run("--key", "id", *flags)
    pipeline.topics.delete(f"firstseen.{pipeline.name}.journal")
    pipeline.send({"id": "c"}, {"id": "a"})
    assert "--start group:OLD_NAME --warm-up" in pipeline.run("--key", "id", *flags, check=False).stderr
    old_name, pipeline.name = pipeline.name, f"{pipeline.name}-2"
    pipeline.run("--key", "id", *flags, "--start", f"group:{old_name}", "--warm-up")
    verified = firstseen("verify", *pipeline.args("--key", "id", *flags))
    pipeline.name = old_name
    assert ids(pipeline) == ["a", "b", "c"]
    assert verified.returncode == 0, verified.output


def test_a_start_that_was_left_in_the_file_publishes_nothing_again_unasked(pipeline, tmp_path):
    config, last_month = tmp_path / "pipeline.yaml", int(time.time() * 1000) - 30 * DAY
    config.write_text(f"key: id\nstart: {last_month}\n")
    pipeline.send({"id": "a"})
    pipeline.run("--config", config)
    pipeline.run("--config", config)
    assert firstseen("reset", *pipeline.args("--config", config, "--yes")).returncode == 0
    assert "may be left from an earlier start" in refusal(pipeline, "--config", config)
    assert ids(pipeline) == ["a"]
    pipeline.run("--config", config, "--start", last_month)
    assert ids(pipeline) == ["a", "a"]


def test_latest_that_was_left_in_the_file_skips_nothing_unasked(pipeline, tmp_path):
    config = tmp_path / "pipeline.yaml"
    config.write_text("key: id\nstart: latest\n")
    pipeline.send({"id": "before"})
    pipeline.run("--config", config)
    pipeline.send({"id": "a"})
    pipeline.run("--config", config)
    assert firstseen("reset", *pipeline.args("--config", config, "--yes")).returncode == 0
    pipeline.send({"id": "backlog"})
    assert "`start: latest` would skip" in refusal(pipeline, "--config", config)
    pipeline.run("--config", config, "--start", "latest")
    assert ids(pipeline) == ["a"]


def test_the_kafka_key_of_a_compacted_topic_is_refused_in_mode_first(pipeline):
    pipeline.create(1, {"cleanup.policy": "compact"})
    pipeline.send(Record({"id": 1}, key="k"), Record({"id": 2}, key="k"))
    assert "Add --mode changes" in refusal(pipeline, "--key", "record:key")
    pipeline.run("--key", "record:key", "--mode", "changes")
    assert ids(pipeline) == [1, 2]


def test_the_client_s_debugging_comes_from_workers_too(pipeline):
    pipeline.send({"id": 1})
    assert "Transaction successfully committed" in pipeline.run("--key", "id", "-X", "debug=eos").stderr
