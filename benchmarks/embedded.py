"""What `Deduplicator` costs beside a Python set, and how fast the Faust operator is with its servers on a network.

python -m benchmarks.embedded [RECORDS] [KAFKA_ROUND_TRIP_MS] [REDIS_ROUND_TRIP_MS]
"""

import asyncio
import json
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from typing import Any

import faust

from firstseen import Deduplicator, Message
from firstseen.faust import unique
from testbed.network import DistantKafka, Relay
from testbed.ports import HOST
from testbed.redis import Redis
from testbed.topics import Record, Topics

BATCH_SIZES = (1, 10, 100, 1000, 10_000)
BATCHES_MAX = 1000
TOPIC = "events"


def events(count: int) -> list[dict[str, Any]]:
    """Every tenth is a copy of an earlier one."""
    numbers = (n - 5 if n % 10 == 9 else n for n in range(count))
    return [
        {"id": str(uuid.UUID(int=n + 1)), "customer": f"c{n}", "quantity": n % 9, "note": "x" * 60} for n in numbers
    ]


def with_set(key_of: Callable[[Any], str] | None) -> Callable[[list[Any]], int]:
    seen: set[str] = set()

    def handle(batch: list[Any]) -> int:
        fresh = []
        for message in batch:
            if (key := key_of(message) if key_of else message["id"]) not in seen:
                seen.add(key)
                fresh.append(message)
        return len(fresh)

    return handle


def with_deduplicator(seen: Deduplicator) -> Callable[[list[Any]], int]:
    def handle(batch: list[Any]) -> int:
        with seen.unique(batch) as fresh:
            return len(list(fresh))

    return handle


def microseconds(
    handle: Callable[[list[Any]], int], messages: list[Any], size: int, clock: Callable[[], float]
) -> float:
    batches = [messages[at : at + size] for at in range(0, len(messages), size)][:BATCHES_MAX]
    count, start = sum(map(len, batches)), clock()
    kept = sum(map(handle, batches))
    spent = clock() - start
    if kept != count - count // 10:
        raise SystemExit(f"{kept} of {count} were kept.")
    return spent * 1e6 / count


async def faust_events_a_second(brokers: str, count: int, seen: Deduplicator | None) -> float:
    """Time an agent from its first event to the one that ends the topic."""
    times: asyncio.Queue[float] = asyncio.Queue()
    with tempfile.TemporaryDirectory() as scratch:
        options = {"datadir": scratch, "web_enabled": False, "topic_disable_leader": True, "stream_recovery_delay": 0}
        app = faust.App(f"benchmark-{uuid.uuid4()}", broker=f"kafka://{brokers}", **options)

        @app.agent(app.topic(TOPIC))
        async def count_events(stream: Any) -> None:
            async for event in unique(stream, seen) if seen else stream:
                if event["id"] in ("first", "last"):
                    times.put_nowait(time.perf_counter())

        await app.start()
        try:
            return count / -(await times.get() - await times.get())
        finally:
            await app.stop()


def main(count: int = 200_000, kafka_ms: int = 2, redis_ms: int = 1) -> None:
    rows = events(count)
    messages = [Message(json.dumps(row).encode(), row["id"].encode(), offset=at) for at, row in enumerate(rows)]
    inputs = {"dicts": (rows, None), "messages": (messages, lambda message: json.loads(message.value)["id"])}
    with Redis() as redis, Relay(redis.port, redis_ms) as relay:
        url = f"redis://{HOST}:{relay.port}"
        print("µs a record. In memory it is CPU time, and with Redis the time that passes.")
        print(f"{'input':10}{'batch':>7}{'set':>8}{'memory':>8}{'ratio':>7}{'Redis':>9}")
        for name, (given, key_of) in inputs.items():
            for size in BATCH_SIZES:
                plain = microseconds(with_set(key_of), given, size, time.process_time)
                ours = microseconds(with_deduplicator(Deduplicator("id")), given, size, time.process_time)
                with Deduplicator("id", redis=url, name=f"{name}{size}") as seen:
                    shared = microseconds(with_deduplicator(seen), given, size, time.perf_counter)
                print(f"{name:10}{size:7}{plain:8.2f}{ours:8.2f}{ours / plain:7.1f}{shared:9.1f}")
        agents = {
            "no deduplication": None,
            "memory": Deduplicator("id"),
            "Redis": Deduplicator("id", redis=url, name="f"),
        }
        with DistantKafka([kafka_ms], full_jit=True) as kafka:
            topics, sent = Topics({"bootstrap.servers": kafka.brokers}), rows[: count // 4]
            topics.create(TOPIC)
            topics.send(TOPIC, [Record(row, key=row["id"]) for row in ({"id": "first"}, *sent, {"id": "last"})])
            for name, seen in agents.items():
                speed = asyncio.run(faust_events_a_second(kafka.brokers_at[kafka_ms], len(sent), seen))
                print(f"Faust, {name}: {speed:,.0f} events a second")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
