import threading
from contextlib import closing

import psutil

from firstseen.settings import Settings
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from testbed.kafka import Kafka
from testbed.topics import Topics


def test_a_group_coordinator_that_is_slow_to_appear_is_waited_for():
    # One broker cannot make this topic with three replicas, so there is no coordinator until the test makes it.
    with Kafka({"offsets.topic.replication.factor": 3}) as kafka:
        topics = Topics(kafka.config)
        late = threading.Timer(2, topics.create, ["__consumer_offsets"])
        with closing(KafkaCluster(Clients(Settings(name="new", brokers=kafka.brokers)))) as cluster:
            cluster.connect()
            late.start()
            assert cluster.members() == 0
        late.join()


def test_a_client_that_crashes_while_it_asks_a_coordinator_ends_no_process_of_ours(kafka, topics, name):
    topics.create(name)
    topics.move_group(name, name, {0: 0})
    others = set(psutil.Process().children())
    with closing(KafkaCluster(Clients(Settings(name=name, brokers=kafka.brokers)))) as cluster:
        assert cluster.members() == 0
        [asking] = set(psutil.Process().children()) - others
        asking.suspend()
        threading.Timer(0.2, asking.kill).start()
        assert cluster.group_offsets() == {(name, 0): 0}
    assert set(psutil.Process().children()) <= others
