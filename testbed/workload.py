"""The seeded stream of orders that the demo, the chaos runs and the benchmarks send."""

import random
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from testbed.topics import Record, Topics

KEY_FIELD = "id"
_FIRST_TIME_MS = 1_750_000_000_000
_ORDER = (
    b'{"id":"%b","type":"order.created","time":%d,"customer":"customer-%06d","sku":"SKU-%05d","quantity":%d,'
    b'"price":%d.%02d,"currency":"EUR","warehouse":"%b","trace":"%032x"}'
)
_WAREHOUSES = (b"rotterdam", b"hamburg", b"antwerp", b"valencia")


class Event(NamedTuple):
    id: bytes
    """A UUID as text. It is also the payload's field `KEY_FIELD`."""

    value: bytes
    """A JSON object of about 250 bytes."""

    retry: bool
    """Whether this is an exact copy of an earlier event."""


def events(seed: int = 0, duplicates: float = 0.1, reach: int = 10_000) -> Iterator[Event]:
    """An endless stream. A share of `duplicates` are copies of one of the last `reach` distinct events."""
    chance = random.Random(seed)
    recent: list[Event] = []
    made = 0
    while True:
        if recent and chance.random() < duplicates:
            yield chance.choice(recent)
            continue
        digits, bits = b"%030x" % chance.getrandbits(120), chance.getrandbits(128)
        uuid = b"%b-%b-4%b-8%b-%b" % (digits[:8], digits[8:12], digits[12:15], digits[15:18], digits[18:])
        details = (bits % 999_983, bits % 99_991, bits % 7 + 1, bits % 499, bits % 97, _WAREHOUSES[bits % 4], bits)
        value = _ORDER % (uuid, _FIRST_TIME_MS + made, *details)
        recent[made % reach : made % reach + 1] = [Event(uuid, value, True)]
        made += 1
        yield Event(uuid, value, False)


def fill(topics: Topics, topic: str, count: int, seed: int = 0, duplicates: float = 0.1) -> int:
    """Send `count` events with their ids as Kafka keys, so that copies share a partition. Return how many differ."""
    distinct = 0

    def records() -> Iterator[Record]:
        nonlocal distinct
        for event in islice(events(seed, duplicates), count):
            distinct += not event.retry
            yield Record(event.value, event.id)

    topics.send(topic, records(), {"compression.codec": "lz4", "linger.ms": 50})
    return distinct
