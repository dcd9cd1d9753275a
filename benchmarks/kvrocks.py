"""Measure the `exact` store on Apache Kvrocks as it fills: speed, disk and RAM. Kafka takes no part.

Most claims are written with MSET, which is several times as quick as judging them and takes the same space. At each
step, records are then judged as a worker would judge them, while RocksDB still compacts. One in ten is a copy of a key
drawn evenly from all so far, which is the worst case for a cache, and every verdict is checked.

RAM is the process's. The system also caches files in whatever memory is free, so Read says how much came from disk.
"""

import random
import time
from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

import click
import psutil

from benchmarks.memory import batches, candidates, restoring
from firstseen.model.claims import Candidates
from firstseen.stream.stores.exact import HEAD
from firstseen.stream.stores.store import RedisStore
from testbed.install import install
from testbed.kvrocks import Kvrocks

COPY_EVERY = 10
_AHEAD = 3  # batches in flight


def overlapped(started: Iterable[Callable[[], Any]]) -> None:
    waiting: deque[Callable[[], Any]] = deque()
    for finish in started:
        waiting.append(finish)
        if len(waiting) > _AHEAD:
            waiting.popleft()()
    for finish in waiting:
        finish()


def fill(store: RedisStore, first: int, count: int) -> None:
    link, prefix, stamp = store.link, store.session.prefixes[0] + HEAD, store.session.stamp(1, 0)

    def start(batch: Candidates) -> Callable[[], Any]:
        pairs = chain.from_iterable((prefix + key, stamp + row) for key, row in zip(batch.keys, batch.claims))
        receive = link.send([(link.nodes[0], ("MSET", *pairs))])
        return lambda: link.checked(receive())

    overlapped(map(start, batches(first, count)))


def with_copies(held: int, count: int, dice: random.Random) -> list[Candidates]:
    made = list(batches(held, count))
    for batch in made:
        for index in range(0, len(batch.keys), COPY_EVERY):
            [batch.keys[index]] = candidates(dice.randrange(held), 1).keys
    return made


def judge(store: RedisStore, sample: list[Candidates]) -> None:
    def start(batch: Candidates) -> Callable[[], None]:
        verdicts = store.judge(1, batch, [])

        def finish() -> None:
            if sorted(verdicts().originals) != list(range(0, len(batch.keys), COPY_EVERY)):
                raise click.ClickException("A verdict is wrong.")

        return finish

    overlapped(map(start, sample))


@click.command(help=__doc__)
@click.option("--keys", type=click.IntRange(10_000), default=2_000_000, show_default=True)
@click.option("--steps", type=click.IntRange(1, 100), default=5, show_default=True)
@click.option("--sample", type=click.IntRange(1), default=300_000, show_default=True, help="Records judged a step.")
@click.option("--cache-mb", type=click.IntRange(1), default=256, show_default=True, help="RocksDB's block cache.")
def main(keys: int, steps: int, sample: int, cache_mb: int) -> None:
    install(["kvrocks"])
    sample, dice, held, began = min(sample, keys // steps // 2), random.Random(0), 0, time.monotonic()
    # By default Kvrocks keeps up to 16 GB of old write-ahead logs, for replicas.
    config = {"rocksdb.block_cache_size": cache_mb, "rocksdb.wal_ttl_seconds": 0, "rocksdb.wal_size_limit_mb": 0}
    click.echo("| Keys | Records/s | CPU µs a record | Read MiB | Disk MiB | Bytes a key | RAM MiB | Minutes |")
    click.echo("|---:" * 8 + "|")
    with Kvrocks(config) as server, restoring(server, "exact", window="7d") as store:
        store.finish(1, {}, 0)
        process = psutil.Process(server.pid)
        for goal in (keys * step // steps for step in range(1, steps + 1)):
            fill(store, held, goal - sample - held)
            judged = with_copies(goal - sample, sample, dice)
            wall, cpu, read = time.monotonic(), sum(process.cpu_times()[:2]), process.io_counters().read_bytes
            judge(store, judged)
            wall, cpu = time.monotonic() - wall, sum(process.cpu_times()[:2]) - cpu
            read, held = process.io_counters().read_bytes - read, goal
            fill(store, goal - sample, sample)  # the keys that copies displaced
            server.call("FLUSHMEMTABLE")  # or the size leaves out the latest claims
            disk = server.call("INFO", "keyspace")["used_db_size"]
            sizes = f"{read >> 20:,} | {disk >> 20:,} | {disk / held:.0f} | {process.memory_info().rss >> 20:,}"
            speed = f"{sample / wall:,.0f} | {cpu / sample * 1e6:.1f}"
            click.echo(f"| {held:,} | {speed} | {sizes} | {(time.monotonic() - began) / 60:.1f} |")

        began = time.monotonic()
        server.restart()
        store.reconnect()
        state = "with the epoch whole" if store.status().epoch == 1 else "without the epoch"
        click.echo(f"\nAfter `kill -9` it answered in {time.monotonic() - began:.1f} s, {state}.")


if __name__ == "__main__":
    main()
