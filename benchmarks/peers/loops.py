"""Two plain confluent-kafka loops. `copy` is the ceiling. `pipeline` claims each batch in one redis-py pipeline."""

import gc
import json
import signal
import sys
import threading
from itertools import compress

import redis
from confluent_kafka import Consumer, Producer

kind, name, brokers, redis_url, source, output = sys.argv[1:]
stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
store = redis.Redis.from_url(redis_url)
common = {"bootstrap.servers": brokers}
producer = Producer(common | {"enable.idempotence": True, "compression.codec": "lz4", "linger.ms": 50})
producer.list_topics(output, timeout=30)
consumer = Consumer(common | {"group.id": name, "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10})
consumer.subscribe([source])
gc.disable()

while not stop.is_set():
    messages = [message for message in consumer.consume(2000, 0.1) if not message.error()]
    if kind == "pipeline":
        claims = store.pipeline(transaction=False)
        for message in messages:
            claims.set(f"{name}:{json.loads(message.value())['id']}", 1, nx=True, ex=3600)
        messages = list(compress(messages, claims.execute()))
    while len(producer) > 50_000:
        producer.poll(0.01)
    for message in messages:
        producer.produce(
            output,
            message.value(),
            message.key(),
            partition=message.partition(),
            timestamp=message.timestamp()[1],
            headers=message.headers(),
        )
    producer.poll(0)
producer.flush()
consumer.close()
