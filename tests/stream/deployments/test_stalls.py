"""Trouble with one partition or one topic, on a cluster that is otherwise well."""

import json

from confluent_kafka import Producer
from confluent_kafka.admin import NewTopic

from testbed.kafka import Kafka
from testbed.other_kafkas import OLDEST_SUPPORTED, ZooKeeperKafka
from testbed.pipeline import Pipeline
from testbed.ports import HOST, free_port
from testbed.topics import Record, Topics, results
from tests.stream.deployments.helpers import invoke
from tests.stream.pipeline.streams import assert_each_once, wait_caught_up
from tests.stream.running.helpers import get


def flows(pipeline, run, record):
    pipeline.send(record, record)
    end = pipeline.topics.ends(pipeline.input)[record.partition]
    run.wait_until(lambda: pipeline.topics.committed(pipeline.name, pipeline.input).get(record.partition) == end)


def problems(pipeline):
    return " ".join(json.loads(invoke("status", "--json", "--interval", "1ms", *pipeline.args()).stdout)["problems"])


def test_an_open_transaction_holds_one_partition_and_is_named(pipeline):
    pipeline.create(2)
    upstream = Producer(pipeline.topics.config | {"transactional.id": pipeline.name, "transaction.timeout.ms": 600_000})
    upstream.init_transactions(60)
    upstream.begin_transaction()
    upstream.produce(pipeline.input, b'{"id": "held"}', partition=1)
    upstream.flush(60)
    run = pipeline.start("--key", "id", "--grace", "4s")
    flows(pipeline, run, Record({"id": "before"}, partition=0))
    said = f"{pipeline.input}:1 is held at offset 0 by a producer's open transaction"
    run.wait_for(said)
    run.wait_until(lambda: said in problems(pipeline))
    flows(pipeline, run, Record({"id": "past the grace period"}, partition=0))
    upstream.commit_transaction(60)
    wait_caught_up(pipeline, run)
    assert_each_once(pipeline, ["held", "before", "past the grace period"])
    assert f"{pipeline.input}:0 is held" not in run.output


def test_an_offline_partition_is_named_and_the_others_flow(name, redis):
    with Kafka(nodes=3) as kafka:
        topics = Topics(kafka.config)
        with Pipeline(name, topics, redis.url) as pipeline:
            results(topics.admin.create_topics([NewTopic(pipeline.input, 2, replica_assignment=[[1], [3]])]))
            topics.ends(pipeline.input)
            for topic in json.loads(invoke("plan", "--json", *pipeline.args()).stdout)["topics"]:
                topics.create(topic["name"], topic["partitions"], topic["config"])  # with three replicas
            run = pipeline.start("--key", "id", "--verbose")
            flows(pipeline, run, Record({"id": "a"}, partition=1))
            for topic in topics.names():
                topics.wait_in_sync(topic)
            kafka.nodes[2].kill()
            run.wait_for(f"{pipeline.input}:1 has no leader")
            topics.send(pipeline.input, [Record({"id": each}, partition=0) for each in "ab"])
            run.wait_until(lambda: topics.committed(name, pipeline.input).get(0) == 2)
            assert f"{pipeline.input}:1 has no leader" in problems(pipeline)
            kafka.nodes[2].start()
            flows(pipeline, run, Record({"id": "c"}, partition=1))
            assert_each_once(pipeline, "abc")


def test_an_input_that_outgrows_its_output_is_reported(pipeline):
    pipeline.create(3)
    run = pipeline.start("--key", "id", "--grace", "8s")
    flows(pipeline, run, Record({"id": "a"}, key="k", partition=2))
    assert "partitions" not in run.output
    pipeline.topics.grow(pipeline.input, 6)
    run.wait_for(f"has 6 partitions and {pipeline.output} has 3.* give {pipeline.output} 6 partitions")
    pipeline.topics.grow(pipeline.output, 6)
    flows(pipeline, run, Record({"id": "b"}, key="k", partition=5))
    assert_each_once(pipeline, "ab")


def test_a_producer_error_that_is_unknown_and_permanent_is_a_warning_and_not_ready(name, redis):
    with ZooKeeperKafka(OLDEST_SUPPORTED) as kafka:
        pipeline, port = Pipeline(name, Topics(kafka.config), redis.url), free_port()
        with pipeline:
            pipeline.create(1, {"message.format.version": "0.10.2"}, topic=pipeline.output)  # it has no transactions
            pipeline.send({"id": 1})
            run = pipeline.start("--key", "id", "--metrics", f"{HOST}:{port}")
            run.wait_for("warning: Kafka keeps failing this worker's transactions .*Unknown broker error")
            run.wait_until(lambda: get(port, "/readyz")[0] == 503)
            assert "Working again" not in run.output
            assert pipeline.topics.committed(name, pipeline.input).get(0, 0) == 0
