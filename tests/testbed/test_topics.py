import pytest
from confluent_kafka import KafkaException, Producer

from testbed.topics import Record


def test_records_come_back_as_they_were_sent(pipeline):
    headers = [("h", b"1"), ("h", b"2"), ("n", None)]
    pipeline.create(partitions=3)
    pipeline.send(Record({"id": 1}, "k", headers, partition=2, timestamp=1000), Record(None, partition=0, timestamp=5))

    assert pipeline.read(pipeline.input) == [
        Record(None, None, None, partition=0, timestamp=5, offset=0),
        Record(b'{"id": 1}', b"k", headers, partition=2, timestamp=1000, offset=0),
    ]


def test_a_refused_record_is_an_error(pipeline):
    pipeline.create(config={"max.message.bytes": 100})
    with pytest.raises(KafkaException, match="MSG_SIZE_TOO_LARGE"):
        pipeline.send(b"x" * 1000)


def test_reading_does_not_take_an_open_transaction_for_the_end(pipeline, topics):
    pipeline.send("before")
    producer = Producer(topics.config | {"transactional.id": pipeline.name})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(pipeline.input, "aborted")
    producer.flush(60)
    pipeline.send("after")

    with pytest.raises(TimeoutError, match="transaction still open"):
        topics.read(pipeline.input, timeout=0.5)
    producer.abort_transaction(60)
    assert [record.value for record in pipeline.read(pipeline.input)] == [b"before", b"after"]
