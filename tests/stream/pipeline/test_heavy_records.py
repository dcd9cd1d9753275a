"""Input that is small in Kafka and huge in memory."""

import contextlib
import random
from itertools import islice

import psutil

from testbed.network import DistantKafka
from testbed.pipeline import Pipeline
from testbed.topics import Record, Topics
from testbed.workload import events

LIMIT_BYTES = 500 * 10**6
ORDINARY = 3000  # these come first, so that the reader has settled on large batches


def unpacking_5000_fold():
    padding = random.Random(1).randbytes(30).hex().encode() + b"a" * 900_000  # about 180 bytes in a batch of its own
    return (b'{"id":"heavy%d","padding":"%b"}' % (number % 20, padding) for number in range(700))


def with_5000_headers():
    headers = [(f"h{number % 10}", b"vv") for number in range(5000)]
    return (Record({"id": f"heavy{number % 20}"}, headers=headers) for number in range(1200))


def peak_bytes(run):
    sizes = []

    def ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.extend(psutil.Process(pid).memory_info().rss for pid in run.workers())
        return not run.running

    run.wait_until(ended)
    assert run.wait().returncode == 0
    print(f"At most {max(sizes) / 1e6:.0f} MB")
    return max(sizes)


def send_heavy(pipeline, records):
    pipeline.topics.send(pipeline.input, records, {"compression.codec": "zstd", "queue.buffering.max.kbytes": 65_536})


def test_a_worker_stays_under_500_mb_with_thousands_of_headers(pipeline):
    pipeline.send(*({"id": number} for number in range(ORDINARY)))
    send_heavy(pipeline, with_5000_headers())
    assert peak_bytes(pipeline.start("--key", "id", "--until-caught-up")) < LIMIT_BYTES
    assert len(pipeline.read()) == ORDINARY + 20


def test_fetches_grow_on_a_network_and_input_that_turns_heavy_costs_one_restart_at_most(name, redis):
    with DistantKafka([20]) as kafka, Pipeline(name, Topics(kafka.config), redis.url) as pipeline:
        pipeline.create(1)
        ordinary = [Record(event.value) for event in islice(events(duplicates=0), 12_000)]
        pipeline.topics.send(pipeline.input, ordinary, {"batch.size": 16 * 1024})
        send_heavy(pipeline, unpacking_5000_fold())
        pipeline.brokers = kafka.brokers_at[20]
        run = pipeline.start("--key", "id", "--on-conflict", "drop", "--until-caught-up", "--verbose")
        assert peak_bytes(run) < LIMIT_BYTES, run.output
        assert "Fetching up to 240 KiB" in run.output
        assert run.output.count("too much memory to unpack") == run.output.count("Starting another") <= 1
        assert len(pipeline.read()) == len(ordinary) + 20
