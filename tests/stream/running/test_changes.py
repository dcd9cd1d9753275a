"""A run with other settings takes a stopped pipeline over. The runs are made in this process, which is quicker."""

import logging
import time

import pytest

import firstseen
from firstseen.errors import SettingsError
from firstseen.stream.kafka.cluster import KafkaCluster
from testbed.topics import Record


@pytest.fixture
def run(pipeline, caplog):
    """Runs the pipeline until it has caught up, and returns its log."""

    def run(config=None, **settings):
        own = {"name": pipeline.name, "input": pipeline.input, "output": pipeline.output, "key": "id"} | settings
        given = {name: value for name, value in own.items() if value is not None}
        caplog.clear()
        with caplog.at_level(logging.INFO, "firstseen"):
            firstseen.run(config, brokers=pipeline.brokers, redis=pipeline.redis_url, until_caught_up=True, **given)
        return caplog.text

    logger = logging.getLogger("firstseen")
    logger.addHandler(caplog.handler)
    yield run
    logger.removeHandler(caplog.handler)


def ids(pipeline, topic=None):
    return sorted(record.json["id"] for record in pipeline.read(topic))


def topics_of(pipeline):
    return {name for name in pipeline.topics.names() if pipeline.name in name}


@pytest.mark.parametrize("deleted", [0, 2], ids=["input whole", "input deleted"])
def test_after_a_new_ignore_copies_are_plain_duplicates(pipeline, run, deleted):
    pipeline.send({"id": 1, "attempt": 1}, {"id": 2, "attempt": 1})
    run()
    pipeline.topics.trim(pipeline.input, {0: deleted})
    pipeline.send({"id": 1, "attempt": 1}, {"id": 2, "attempt": 2})
    assert "Rebuilt the window from 2 published" in run(ignore="attempt")
    assert ids(pipeline) == [1, 2]
    assert pipeline.read(f"firstseen.{pipeline.name}.conflicts") == []


def test_a_key_function_whose_code_has_changed(pipeline, run):
    pipeline.send({"id": "a"}, {"id": "B"})
    run(key=lambda record: record.payload["id"])
    assert "Taking over" not in run(key=lambda record: record.payload["id"])
    pipeline.send({"id": "a"}, {"id": "B"}, {"id": "c"})
    assert "Rebuilt the window" in run(key=lambda record: record.payload["id"].upper())
    assert ids(pipeline) == ["B", "a", "c"]


def test_an_added_input_whose_backlog_has_copies_of_records_whose_claims_have_expired(pipeline, run):
    mirror, short = f"{pipeline.name}.mirror", {"window": "1s", "grace": "2s"}
    pipeline.send({"id": 1})
    run(**short)
    pipeline.send(*pipeline.read(), {"id": 2}, topic=mirror)
    time.sleep(3.5)
    pipeline.send({"id": 3})
    run(**short)
    assert "Rebuilt the window" in run(input=[pipeline.input, mirror], **short)
    assert ids(pipeline) == [1, 2, 3]


def test_a_wider_window_keeps_the_claims_of_records_that_kafka_has_deleted(pipeline, run):
    pipeline.send({"id": 1})
    run()
    for topic in (pipeline.input, pipeline.output):
        pipeline.topics.trim(topic, pipeline.topics.ends(topic))
    pipeline.send({"id": 1}, {"id": 2})
    run(window="forever")
    assert ids(pipeline) == [2]


def test_an_upgrade_that_changes_no_key_rebuilds_nothing(pipeline, run, release_0_2):
    insert, other = Record({"id": 1}, key="a"), Record({"id": 2}, key="b")
    pipeline.send(insert, Record(None, key="a"), other)
    pipeline.run("--key", "id", env=release_0_2)
    pipeline.send(insert, insert, other)
    log = run()
    assert "Taking over with the upgrade to this release" in log
    assert "Rebuilt" not in log
    assert [record.value and record.json["id"] for record in pipeline.read()] == [1, None, 2, 1]


def test_settings_that_are_refused_create_and_change_nothing(pipeline, run):
    pipeline.send(*({"id": n, "kind": "order"} for n in range(200)))
    with pytest.raises(SettingsError, match="TYPO has committed no offset"):
        run(start="group:TYPO")
    assert topics_of(pipeline) == {pipeline.input}
    run()
    before = topics_of(pipeline), pipeline.topics.ends(f"firstseen.{pipeline.name}.epochs")
    for key, refusal in (("di", "None of the input's newest 200 records"), ("kind", "199 of 200 sampled records")):
        with pytest.raises(SettingsError, match=refusal):
            run(key=key, output=f"{pipeline.name}.other")
    assert (topics_of(pipeline), pipeline.topics.ends(f"firstseen.{pipeline.name}.epochs")) == before


def test_another_pipeline_that_is_reset_meanwhile_does_not_stop_a_new_one(pipeline, run, monkeypatch):
    listed, gone = KafkaCluster.topic_names, f"firstseen.{pipeline.name}-gone.epochs"
    monkeypatch.setattr(KafkaCluster, "topic_names", lambda cluster: [gone, *listed(cluster)])
    pipeline.send({"id": 1}, {"id": 1})
    run(name=None)
    assert ids(pipeline) == [1]


def test_a_pipeline_with_no_name_is_not_started_again_by_another_output(pipeline, run):
    first, second = f"{pipeline.output}-dedup", f"{pipeline.name}.second"
    pipeline.send({"id": 1})
    run(name=None)
    with pytest.raises(SettingsError, match=f"Pipeline {first} already deduplicates this input"):
        run(name=None, output=second)
    pipeline.send({"id": 1}, {"id": 2})
    log = run(name=first, output=second, start="earliest")
    assert "--start has no effect" in log
    assert "Rebuilt" not in log
    assert "Redis had kept the rest" in log
    assert (ids(pipeline), ids(pipeline, second)) == ([1], [2])


def test_a_group_in_the_file_is_accepted_unless_records_would_come_out_again(pipeline, run, tmp_path):
    group, config = f"{pipeline.name}.earlier", tmp_path / "pipeline.yaml"
    config.write_text(f"start: group:{group}\n")
    pipeline.send({"id": 1}, {"id": 2})
    pipeline.send(pipeline.read(pipeline.input)[0], topic=pipeline.output)
    pipeline.topics.move_group(group, pipeline.input, {0: 1})
    run(config)
    with pytest.raises(SettingsError, match="would publish again"):
        run(config, name=f"{pipeline.name}-2")
    assert ids(pipeline) == [1, 2]
