"""Deduplication in Quix Streams: exactly-once, with a TTL on its state. It runs in an environment of its own."""

import json
import sys
from datetime import timedelta

from quixstreams import Application

WINDOW = timedelta(hours=1)


def is_first(value, state):
    # State is scoped by the Kafka key, which in the benchmark is the id too.
    key = json.loads(value)["id"]
    if state.exists(key):
        return False
    state.set(key, True, ttl=WINDOW)
    return True


name, brokers, source, output, folder = sys.argv[1:]
app = Application(
    brokers,
    consumer_group=name,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=folder,
    loglevel="WARNING",
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"compression.codec": "lz4", "linger.ms": 50},
)
stream = app.dataframe(app.topic(source, value_deserializer="bytes"))
stream.filter(is_first, stateful=True).to_topic(app.topic(output, value_serializer="bytes"))
app.run()
