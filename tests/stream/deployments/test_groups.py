"""Brokers and workers that come and go, under both group protocols."""

import os
import signal
from contextlib import closing

import pytest

from firstseen.errors import FirstseenError
from firstseen.stream.kafka import group
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from testbed.kafka import Kafka
from testbed.pipeline import Pipeline
from testbed.topics import Topics, results
from testbed.waiting import wait_until
from tests.stream.deployments.helpers import Traffic, assignments, settings_of, shared_by

KIP_848 = ("-X", "group.protocol=consumer")


def test_three_brokers_lose_the_leader_of_the_journal(name, redis):
    with Kafka(nodes=3) as kafka:
        topics = Topics(kafka.config)
        with Pipeline(name, topics, redis.url) as pipeline, Traffic(pipeline) as traffic:
            run = pipeline.start("--key", "id")
            traffic.flows(run)
            made = {topic: it for topic, it in topics.admin.list_topics(timeout=60).topics.items() if name in topic}
            assert [len(it.partitions[0].replicas) for it in made.values()] == [3] * 6
            for topic in (*made, "__consumer_offsets", "__transaction_state"):
                topics.wait_in_sync(topic)
            kafka.nodes[made[f"firstseen.{name}.journal"].partitions[0].leader - 1].kill()
            redis.call("FLUSHALL")  # so the restore must read the journal from its new leader
            run.wait_for(r"Restored [1-9]")
            traffic.verify(run)


def test_a_command_killed_inside_a_transaction_hands_its_partitions_over(pipeline, traffic):
    doomed = pipeline.start("--key", "id")
    traffic.flows(doomed)
    [member] = assignments(pipeline)
    survivor = pipeline.start("--key", "id")
    its_outputs = [(pipeline.output, number) for number in shared_by(pipeline, 2)[member]]
    traffic.flows(survivor)

    def frozen_in_a_transaction(cluster):
        doomed.signal(signal.SIGSTOP, group=True)
        # Asked a few times, since the markers of a commit that was just accepted may still be on their way.
        if all(cluster.ends(its_outputs) != cluster.stable_ends(its_outputs) for _ in range(10)):
            return True
        doomed.signal(signal.SIGCONT, group=True)
        return False

    with closing(KafkaCluster(Clients(settings_of(pipeline)))) as cluster:
        wait_until(lambda: frozen_in_a_transaction(cluster), 120)
    doomed.kill()
    traffic.verify(survivor)
    assert member not in shared_by(pipeline, 1)


def test_kip_848_with_members_that_join_leave_and_are_killed(pipeline, traffic):
    first = pipeline.start("--key", "id", *KIP_848)
    traffic.flows(first)
    second = pipeline.start("--key", "id", "--instance-id", "b", *KIP_848)
    shared_by(pipeline, 2)
    traffic.flows(second)
    described = results(pipeline.topics.admin.describe_consumer_groups([pipeline.name]))[pipeline.name]
    assert described.type.name == "CONSUMER"
    assert first.stop().returncode == 0
    traffic.flows(second)
    # The broker holds a killed static member's id for its session, and the replacement must outwait that.
    os.kill(second.workers()[0], signal.SIGKILL)
    traffic.verify(second)


def test_a_quick_restart_moves_no_partitions_and_a_twin_stops_one(pipeline, traffic):
    def start(machine):
        return pipeline.start("--key", "id", "--instance-id", machine, "--verbose", "-X", "session.timeout.ms=120000")

    steady, restarted = start("a"), start("b")
    before = shared_by(pipeline, 2)
    traffic.flows(steady)
    rebalances = steady.output.count("rebalanced")
    assert restarted.stop().returncode == 0
    restarted = start("b")
    traffic.flows(restarted)
    assert assignments(pipeline) == before
    assert steady.output.count("rebalanced") == rebalances

    twin = start("b")
    result = restarted.wait()
    assert result.returncode == 1
    assert "Give each machine its own --instance-id" in result.stderr
    traffic.verify(twin)


def test_kip_848_refuses_a_twin_once_the_id_is_not_released(pipeline, monkeypatch):
    monkeypatch.setattr(group, "RELEASE_PATIENCE_S", 0.5)
    pipeline.create()
    clients = Clients(settings_of(pipeline, instance_id="a", kafka=["group.protocol=consumer"]))
    with closing(group.KafkaGroup(clients, "a-1")) as first, closing(group.KafkaGroup(clients, "a-1")) as twin:
        first.subscribe([pipeline.input])
        owned = wait_until(lambda: first.poll().partitions)
        twin.subscribe([pipeline.input])
        with pytest.raises(FirstseenError, match="Give each machine its own --instance-id"):
            wait_until(lambda: twin.poll().partitions)
        assert first.poll().partitions == owned
