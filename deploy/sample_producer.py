"""Create a topic and send it orders, with some of them twice, as a producer that retries would."""

import itertools
import json
import random
import time
import uuid
from collections import deque

import click
from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

PARTITIONS = 6
COPY_SHARE = 0.2


@click.command(help=__doc__)
@click.option("--brokers", default="localhost:9092", show_default=True)
@click.option("--topic", default="orders.raw", show_default=True)
@click.option("--rate", type=click.IntRange(1), default=200, show_default=True, help="Records a second.")
@click.option("--count", type=click.IntRange(0), help="Stop after this many records. 0 only creates the topic.")
def main(brokers: str, topic: str, rate: int, count: int | None) -> None:
    create(brokers, topic)
    producer = Producer({"bootstrap.servers": brokers})
    recent: deque[dict[str, object]] = deque(maxlen=1000)
    for _ in itertools.islice(itertools.count(), count):
        if recent and random.random() < COPY_SHARE:
            order = random.choice(recent)
        else:
            order = {"event_id": str(uuid.uuid4()), "cents": random.randrange(100, 20_000)}
            recent.append(order)
        producer.produce(topic, json.dumps(order), str(order["event_id"]))
        producer.poll(0)
        time.sleep(1 / rate)
    producer.flush()


def create(brokers: str, topic: str) -> None:
    admin = AdminClient({"bootstrap.servers": brokers})
    try:
        admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
    except KafkaException as failure:
        if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise click.ClickException(f"Cannot create {topic} at {brokers}: {failure.args[0].str()}") from None


if __name__ == "__main__":
    main()
