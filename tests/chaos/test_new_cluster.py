import threading
from contextlib import closing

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
