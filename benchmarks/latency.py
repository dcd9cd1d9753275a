"""The time from the input's acknowledgement to a read_committed reader, at a steady rate."""

import time
from functools import partial
from statistics import median, quantiles

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks import report
from benchmarks.bench import PARTITIONS, Bench
from benchmarks.contenders import CONTENDERS, flink, streams
from benchmarks.throughput import chosen
from testbed.workload import events

_TARGETS = {2: 0.67, 10: 1}
# Exactly-once output becomes visible at a commit or a checkpoint, so the peers make one every 100 ms here.
QUICK_TO_COMMIT = {
    "firstseen": CONTENDERS["firstseen"],
    "release": CONTENDERS["release"],
    "streams-rocksdb": streams("Kafka Streams, RocksDB, default commits", "rocksdb", "default"),
    "flink-heap": flink("Flink, on its heap, checkpoints every 100 ms", "hashmap", 100),
    "flink-rocksdb": flink("Flink, RocksDB, checkpoints every 100 ms", "rocksdb", 100),
}


def _delays_ms(bench, running, rate, warm_up_s, seconds):
    producer = Producer(bench.kafka.config | {"linger.ms": 2, "partitioner": "murmur2_random"})
    reader = Consumer(bench.kafka.config | {"group.id": "latency", "isolation.level": "read_committed"})
    reader.assign([TopicPartition(running.job.output, number, 0) for number in range(PARTITIONS)])
    acknowledged, seen, stream = {}, {}, events()

    def note(key, error, _):
        assert error is None, error
        acknowledged[key] = time.monotonic()

    producer.produce(running.job.input, b'{"id":"first"}', b"first")
    while not reader.consume(1, 1):  # start-up is no part of the warm-up
        running.require_alive()

    began, sent, total = time.monotonic(), 0, rate * (warm_up_s + seconds)
    while sent < total or len(producer) or not seen.keys() >= acknowledged.keys():
        while sent < min((time.monotonic() - began) * rate, total):
            event = next(stream)
            measured = sent >= rate * warm_up_s and not event.retry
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


def latency(runs, only, round_trip, rate, warm_up_s, seconds):
    names = chosen(QUICK_TO_COMMIT, ("firstseen", *(only or ["streams-rocksdb"])))
    contenders = {(name, ms): QUICK_TO_COMMIT[name].at(ms) for ms in round_trip for name in names}
    found = {place: [] for place in contenders}
    with Bench() as bench:
        for _ in range(runs):
            for place, contender in contenders.items():
                with bench.start(contender, bench.fill([])) as running:
                    cuts = quantiles(_delays_ms(bench, running, rate, warm_up_s, seconds), n=100)
                found[place].append((cuts[49], cuts[98]))
                report.note(f"{contender.title}: p50 {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")
    middle = {place: [median(column) for column in zip(*each)] for place, each in found.items()}
    rows = [[contenders[place].title, *map(round, cuts)] for place, cuts in middle.items()]
    report.table(["Contender", "p50 ms", "p99 ms"], rows)
    report.targets(
        report.target(f"{cut} over {contenders[name, ms].title}", ours / theirs, _TARGETS[ms], at_most=True)
        for (name, ms), cuts in middle.items()
        if name != "firstseen" and ms
        for cut, ours, theirs in zip(("p50", "p99"), middle["firstseen", ms], cuts)
    )
