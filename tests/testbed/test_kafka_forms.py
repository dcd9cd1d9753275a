import pytest
from confluent_kafka import KafkaException

from testbed.secure_kafka import SecureKafka
from testbed.tokens import unsigned_token
from testbed.topics import Record, Topics
from testbed.waiting import wait_until


def test_the_shared_broker_compacts_while_a_test_watches(pipeline):
    pipeline.create(config={"cleanup.policy": "compact", "segment.ms": 1000, "min.cleanable.dirty.ratio": 0})
    pipeline.send(Record("old", "k", timestamp=1000), Record("new", "k", timestamp=1000))
    pipeline.send(Record("rolls the segment", "other"))
    wait_until(lambda: len(pipeline.read(pipeline.input)) == 2, what="compaction")
    assert pipeline.read(pipeline.input)[0].value == b"new"


def test_a_secure_broker_admits_users_to_what_they_were_allowed():
    with SecureKafka() as kafka:
        admin = Topics(kafka.config)
        admin.create("orders")
        scram = Topics(kafka.add_user("scram").config)
        oauth = Topics(kafka.oauth("token").config | {"oauth_cb": unsigned_token})
        for user, topics in {"scram": scram, "token": oauth}.items():
            with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
                topics.send("orders", ["refused"], {"enable.idempotence": False})
            kafka.allow(user, "topic", "ord", "write", prefixed=True)
            topics.send("orders", [user])
        assert [record.value for record in admin.read("orders")] == [b"scram", b"token"]
