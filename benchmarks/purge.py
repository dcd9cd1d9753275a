"""`python -m benchmarks.purge`: five patterns in one pass, beside one pass a pattern, and what others feel of it."""

import multiprocessing
import time
from contextlib import contextmanager
from itertools import count
from statistics import median, quantiles

import click
import redis

from benchmarks import report
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import open_pipeline
from firstseen.stream.admin.purge import purge, purge_raw
from firstseen.stream.redis.scanning import PAGE_KEYS
from testbed.kafka import Kafka
from testbed.pipeline import Pipeline
from testbed.redis import Redis
from testbed.topics import Topics

GROUPS = 500  # a pattern matches one group, so five remove 1% of the keys
PATTERNS = 5
ONE_PASS, EACH, PLAIN = "one pass", "one pass a pattern", "SCAN MATCH and UNLINK for each pattern, with no pauses"


def key(number):
    return f"shop{number % GROUPS:03}-order-{number:09}"


def ping(url, started, stop, results):
    """Another client, in a process of its own, that asks about a thousand times a second."""
    client, latencies = redis.Redis.from_url(url), []
    client.ping()
    started.set()
    while len(latencies) < 2 or not stop.is_set():
        began = time.perf_counter()
        client.ping()
        latencies.append(time.perf_counter() - began)
        time.sleep(0.001)
    results.put(quantiles(latencies, n=100, method="inclusive")[98] * 1000)


def timed(url, work, globs):
    """Return the seconds taken, the other client's p99 latency in milliseconds, and the number of keys removed."""
    context = multiprocessing.get_context("spawn")
    started, stop, results = context.Event(), context.Event(), context.Queue()
    other = context.Process(target=ping, args=(url, started, stop, results), daemon=True)
    other.start()
    started.wait(60)
    began = time.perf_counter()
    removed = work(globs)
    seconds = time.perf_counter() - began
    stop.set()
    p99_ms = results.get(timeout=60)
    other.join()
    return seconds, p99_ms, removed


def plain(client, glob):
    names = list(client.scan_iter(match=glob, count=PAGE_KEYS))
    return sum(client.unlink(*names[at : at + PAGE_KEYS]) for at in range(0, len(names), PAGE_KEYS))


@contextmanager
def raw_keys(server, keys):
    client = server.client()
    for first in range(0, keys, 10_000):
        client.mset(dict.fromkeys(map(key, range(first, min(first + 10_000, keys))), "1"))
    yield {
        ONE_PASS: (together := lambda globs: purge_raw(server.url, globs, (), really=True).matched),
        EACH: lambda globs: sum(together([glob]) for glob in globs),
        PLAIN: lambda globs: sum(plain(client, glob) for glob in globs),
    }


@contextmanager
def pipeline_keys(server, keys):
    with Kafka(local=True) as kafka, Pipeline("purge", Topics(kafka.config), server.url) as pipeline:
        pipeline.create()
        pipeline.topics.send(pipeline.input, (f'{{"id":"{key(number)}"}}' for number in range(keys)))
        pipeline.run("--key", "id", "--grace", "1h", timeout=900)
        with open_pipeline(Settings(name=pipeline.name, brokers=kafka.brokers, redis=server.url)) as existing:
            yield {
                ONE_PASS: (together := lambda globs: purge(existing, globs, (), really=True).matched),
                EACH: lambda globs: sum(together([glob]) for glob in globs),
            }


def compare(title, filled, keys, runs):
    groups, figures = count(), {}
    with Redis(local=True) as server, filled(server, keys) as ways:
        for _ in range(runs):
            for way, work in ways.items():
                chosen = [next(groups) for _ in range(PATTERNS)]
                before = server.call("DBSIZE")
                seconds, p99_ms, removed = timed(server.url, work, [f"shop{group:03}-*" for group in chosen])
                due = sum(len(range(group, keys, GROUPS)) for group in chosen)
                if not removed == due == before - server.call("DBSIZE"):
                    raise AssertionError(f"{way} reported {removed:,} keys removed, and {due:,} were due.")
                figures.setdefault(way, []).append((seconds, p99_ms))
    medians = {way: tuple(map(median, zip(*each))) for way, each in figures.items()}
    rows = [[way, f"{seconds:.2f}", f"{p99_ms:.2f}"] for way, (seconds, p99_ms) in medians.items()]
    report.table([f"{title}, {keys:,} keys", "Seconds", "Another client's p99, ms"], rows)
    return [
        report.target(f"{title}: one pass over one a pattern", medians[EACH][0] / medians[ONE_PASS][0], 4),
        report.target(f"{title}: another client's p99", medians[ONE_PASS][1], 5, at_most=True, unit=" ms"),
    ]


@click.command()
@click.option("--keys", type=click.IntRange(min=GROUPS), default=1_000_000, show_default=True)
@click.option("--runs", type=click.IntRange(1, 30), default=3, show_default=True, help="The median is reported.")
@click.option("--raw-only", is_flag=True, help="Start no Kafka.")
def main(keys, runs, raw_only):
    """Run this on a quiet machine."""
    targets = compare("purge --raw", raw_keys, keys, runs)
    if not raw_only:
        targets += compare("purge", pipeline_keys, keys, runs)
    report.targets(targets)


if __name__ == "__main__":
    main()
