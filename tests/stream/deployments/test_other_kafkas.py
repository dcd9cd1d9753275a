"""Clusters and client settings unlike the testbed's usual ones."""

import json
import os
from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource, ConfigSource

from firstseen.settings import Settings
from firstseen.stream.kafka import clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.kafka.layout import AHEAD, BEHIND, UNLIMITED, ExistingTopic, limits_of, needed_topics
from testbed.other_kafkas import WITHOUT_TOPIC_IDS, ManagedKafka, ZooKeeperKafka
from testbed.pipeline import Pipeline
from testbed.topics import Topics, results
from tests.stream.deployments.helpers import findings, having, invoke, settings_of


def own_settings(topics, topic):
    [entries] = results(topics.admin.describe_configs([ConfigResource("topic", topic)])).values()
    return {name: it.value for name, it in entries.items() if it.source == ConfigSource.DYNAMIC_TOPIC_CONFIG.value}


def test_a_client_without_cluster_id_connects(pipeline, monkeypatch):
    """The oldest confluent-kafka that is allowed lacks it. `make compat` runs that release itself."""
    monkeypatch.setattr(clients, "AdminClient", type("Older", (AdminClient,), {"cluster_id": None}))
    pipeline.create()
    with closing(KafkaCluster(clients.Clients(settings_of(pipeline)))) as cluster:
        cluster.connect()
        assert pipeline.input in cluster.topic_names()


def test_a_broker_without_topic_ids_is_refused(name, redis):
    with ZooKeeperKafka(WITHOUT_TOPIC_IDS) as kafka:
        pipeline = Pipeline(name, Topics(kafka.config), redis.url)
        pipeline.send({"id": 1})
        refused = pipeline.run("--key", "id", check=False)
        assert refused.returncode == 1
        assert "no topic id" in refused.stderr
        assert "Kafka 2.8 or later" in refused.stderr
        assert pipeline.topics.names() == {pipeline.input}


def test_topics_are_made_as_planned_where_most_settings_are_forbidden(name, redis):
    with ManagedKafka() as kafka:
        pipeline = Pipeline(name, Topics(kafka.config), redis.url)
        with pytest.raises(KafkaException, match="not allowed"):
            pipeline.create(1, {"segment.bytes": 2**22})
        pipeline.send({"id": 1}, {"id": 1}, {"id": 2})
        assert not having("failed", findings(*pipeline.args("--key", "id")))
        plan = json.loads(invoke("plan", "--json", *pipeline.args()).stdout)
        pipeline.run("--key", "id")
        assert [record.json["id"] for record in pipeline.read()] == [1, 2]
        for topic in plan["topics"]:
            assert own_settings(pipeline.topics, topic["name"]) == topic["config"]


def test_topics_are_tuned_where_that_is_allowed_and_follow_their_input(pipeline):
    pipeline.create(1, {"message.timestamp.type": "LogAppendTime", "min.compaction.lag.ms": 5})
    with closing(KafkaCluster(clients.Clients(settings_of(pipeline)))) as cluster:
        cluster.provide([pipeline.input])
    assert own_settings(pipeline.topics, f"firstseen.{pipeline.name}.marks")["segment.bytes"] == str(2**22)
    output = own_settings(pipeline.topics, pipeline.output)
    assert (output["message.timestamp.type"], output["min.compaction.lag.ms"]) == ("CreateTime", "5")


def test_new_topics_are_waited_for_while_a_slow_broker_elects_their_leaders(pipeline, monkeypatch):
    """Each pause takes a second on this clock, and no partition has a leader during the first minute."""
    pauses, list_offsets = [], AdminClient.list_offsets
    clock = SimpleNamespace(monotonic=pauses.__len__, sleep=pauses.append)

    def leaderless_at_first(admin, request, **options):
        if clock.monotonic() > 60:
            return list_offsets(admin, request, **options)
        (refusal := Future()).set_exception(KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE)))
        return dict.fromkeys(request, refusal)

    pipeline.create(2)
    with monkeypatch.context() as patch, closing(KafkaCluster(clients.Clients(settings_of(pipeline)))) as cluster:
        patch.setattr("firstseen.stream.kafka.cluster.time", clock)
        patch.setattr(AdminClient, "list_offsets", leaderless_at_first)
        cluster.provide([pipeline.input])
    assert len(pauses) > 60
    assert pipeline.topics.ends(pipeline.output) == {0: 0, 1: 0}


def test_a_created_output_lifts_the_limit_on_timestamps_that_kafka_3_falls_back_on():
    unlimited, either_way = str(UNLIMITED), "message.timestamp.difference.max.ms"
    config = {AHEAD: unlimited, BEHIND: unlimited, either_way: "86400000"}
    assert limits_of(config).behind_ms == 86_400_000
    output, *_ = needed_topics(Settings(input="in", output="out"), [ExistingTopic("in", 1, 1, config)])
    assert limits_of(config | output.config)[1:3] == (86_400_000, UNLIMITED)


def test_the_size_limit_of_the_client_can_be_raised(pipeline):
    pipeline.create(1, {"max.message.bytes": 10_000_000})
    record = {"id": 1, "padding": os.urandom(1_500_000).hex()}
    pipeline.send(record, record)
    pipeline.run("--key", "id", "-X", "message.max.bytes=10000000")
    assert [each.json for each in pipeline.read()] == [record]


def test_kerberos_is_refused_with_the_reason(pipeline):
    result = invoke("plan", *pipeline.args("-X", "security.protocol=SASL_PLAINTEXT"))
    assert (result.exit_code, "wheel has no Kerberos" in result.stderr) == (2, True)
