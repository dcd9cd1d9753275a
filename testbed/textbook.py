"""The usual recipe, for comparison: one `SET NX EX` a record, publish if it succeeded, commit.

It is written with the care that the recipe allows: offsets are committed only after the output is flushed, and a
Redis that is down is waited for. It still loses the records that it had claimed when it died, and repeats the ones
that Redis has forgotten.
"""

import contextlib
import json
import signal
import threading
import time

import click
import redis
from confluent_kafka import Consumer, KafkaException, Message, Producer

from testbed.workload import KEY_FIELD

BATCH = 500


def is_first(store: redis.Redis, key: str, window_s: int) -> bool:
    while True:
        try:
            return bool(store.set(key, 1, nx=True, ex=window_s))
        except (redis.ConnectionError, redis.TimeoutError):
            time.sleep(0.1)


def publish(producer: Producer, topic: str, message: Message) -> None:
    producer.produce(topic, message.value(), message.key(), timestamp=message.timestamp()[1], headers=message.headers())


@click.command()
@click.option("--name", required=True, help="The consumer group, and the start of each Redis key.")
@click.option("--brokers", required=True)
@click.option("--redis", "redis_url", required=True)
@click.option("--input", "source", required=True)
@click.option("--output", required=True, help="It must exist.")
@click.option("--key", "field", default=KEY_FIELD, help="The JSON field that tells records apart.")
@click.option("--window-s", default=3600)
@click.option("--records", type=int, help="Stop after reading this many. Otherwise SIGTERM stops it.")
def main(
    name: str, brokers: str, redis_url: str, source: str, output: str, field: str, window_s: int, records: int | None
) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    store = redis.Redis.from_url(redis_url)
    producer = Producer({"bootstrap.servers": brokers, "enable.idempotence": True, "compression.codec": "lz4"})
    producer.list_topics(output, timeout=30)
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": name,
            "enable.auto.commit": False,
            "auto.offset.reset": "earliest",
            # As firstseen's, so that a dead worker is missed equally soon.
            "session.timeout.ms": 10_000,
            "heartbeat.interval.ms": 500,
        }
    )
    consumer.subscribe([source])
    read = 0
    while not stop.is_set() and (records is None or read < records):
        messages = [message for message in consumer.consume(BATCH, 0.1) if not message.error()]
        for message in messages:
            if is_first(store, f"{name}:{json.loads(message.value())[field]}", window_s):
                publish(producer, output, message)
        if messages:
            producer.flush()
            with contextlib.suppress(KafkaException):  # a rebalance: the next owner reads the batch again
                consumer.commit(asynchronous=False)
        read += len(messages)
    consumer.close()


if __name__ == "__main__":
    main()
