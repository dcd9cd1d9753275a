"""The time from the input's acknowledgement to a read_committed reader, at a steady rate."""

import time
from functools import partial
from statistics import median, quantiles

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.contenders import CONTENDERS, streams
from testbed.workload import events

RATE = 5000
_WARM_UP_S, _MEASURE_S = 25, 20


def _delays_ms(bench, running):
    producer = Producer(bench.kafka.config | {"linger.ms": 2, "partitioner": "murmur2_random"})
    reader = Consumer(bench.kafka.config | {"group.id": "latency", "isolation.level": "read_committed"})
    reader.assign([TopicPartition(running.job.output, number, 0) for number in range(6)])
    acknowledged, seen, stream = {}, {}, events()

    def note(key, error, _):
        assert error is None, error
        acknowledged[key] = time.monotonic()

    began, sent, total = time.monotonic(), 0, RATE * (_WARM_UP_S + _MEASURE_S)
    while sent < total or len(producer) or not seen.keys() >= acknowledged.keys():
        while sent < min((time.monotonic() - began) * RATE, total):
            event = next(stream)
            measured = sent >= RATE * _WARM_UP_S and not event.retry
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


def latency(runs):
    contenders = [CONTENDERS["firstseen"], streams("Kafka Streams, RocksDB, default commits", "rocksdb", "default")]
    found = {contender.title: [] for contender in contenders}
    with Bench() as bench:
        for _ in range(runs):
            for contender in contenders:
                with bench.start(contender, bench.fill([])) as running:
                    cuts = quantiles(_delays_ms(bench, running), n=100)
                found[contender.title].append((cuts[49], cuts[98]))
                report.note(f"{contender.title}: p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")
    middle = {title: [median(column) for column in zip(*each)] for title, each in found.items()}
    report.table(["Contender", "p50 ms", "p99 ms"], [[title, *map(round, cuts)] for title, cuts in middle.items()])
    (_, ours), (_, theirs) = middle.values()
    report.targets([report.target("p99 over Kafka Streams'", ours / theirs, 0.5, at_most=True)])
