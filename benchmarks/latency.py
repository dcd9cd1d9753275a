"""The time from the input's acknowledgement to a read_committed reader, at a steady rate."""

import time
from functools import partial
from statistics import median, quantiles

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.contenders import CONTENDERS, flink, streams
from benchmarks.throughput import chosen
from testbed.workload import events

RATE = 5000
# Exactly-once output becomes visible at a commit or a checkpoint, so the peers make one every 100 ms here.
QUICK_TO_COMMIT = {
    "firstseen": CONTENDERS["firstseen"],
    "streams-rocksdb": streams("Kafka Streams, RocksDB, default commits", "rocksdb", "default"),
    "flink-heap": flink("Flink, on its heap, checkpoints every 100 ms", "hashmap", 100),
    "flink-rocksdb": flink("Flink, RocksDB, checkpoints every 100 ms", "rocksdb", 100),
}


def _delays_ms(bench, running, warm_up_s, seconds):
    producer = Producer(bench.kafka.config | {"linger.ms": 2, "partitioner": "murmur2_random"})
    reader = Consumer(bench.kafka.config | {"group.id": "latency", "isolation.level": "read_committed"})
    reader.assign([TopicPartition(running.job.output, number, 0) for number in range(6)])
    acknowledged, seen, stream = {}, {}, events()

    def note(key, error, _):
        assert error is None, error
        acknowledged[key] = time.monotonic()

    producer.produce(running.job.input, b'{"id":"first"}', b"first")
    while not reader.consume(1, 1):  # start-up is no part of the warm-up
        running.require_alive()

    began, sent, total = time.monotonic(), 0, RATE * (warm_up_s + seconds)
    while sent < total or len(producer) or not seen.keys() >= acknowledged.keys():
        while sent < min((time.monotonic() - began) * RATE, total):
            event = next(stream)
            measured = sent >= RATE * warm_up_s and not event.retry
            producer.produce(
                running.job.input, event.value, event.id, callback=partial(note, event.id) if measured else None
            )
            sent += 1
        producer.poll(0)
        messages = reader.consume(1000, 0.002)
        seen.update(dict.fromkeys((message.key() for message in messages), time.monotonic()))
        running.require_alive()
    reader.close()
    return [(seen[key] - at) * 1000 for key, at in acknowledged.items()]


def latency(runs, only, warm_up_s, seconds):
    contenders = [QUICK_TO_COMMIT[name] for name in chosen(QUICK_TO_COMMIT, only and ("firstseen", *only))]
    found = {contender.title: [] for contender in contenders}
    with Bench() as bench:
        for _ in range(runs):
            for contender in contenders:
                with bench.start(contender, bench.fill([])) as running:
                    cuts = quantiles(_delays_ms(bench, running, warm_up_s, seconds), n=100)
                found[contender.title].append((cuts[49], cuts[98]))
                report.note(f"{contender.title}: p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")
    middle = {title: [median(column) for column in zip(*each)] for title, each in found.items()}
    report.table(["Contender", "p50 ms", "p99 ms"], [[title, *map(round, cuts)] for title, cuts in middle.items()])
    _, ours = middle.pop("firstseen")
    report.targets(
        report.target(f"p99 over: {title}", ours / p99, 0.5, at_most=True) for title, (_, p99) in middle.items()
    )
