"""Measure the CPU time that judging a record takes in Redis and in the worker's store code. Kafka takes no part.

Each store starts empty, and they take turns with each batch, so that a busy machine slows them alike. One record in ten
is a copy.
"""

import random
import time
from collections import Counter
from contextlib import ExitStack

import click

from benchmarks.memory import batches, candidates, new_server, nodes_of, restoring, used_bytes
from testbed.cluster import Cluster
from testbed.redis import Redis

STORES = ("exact", "compact")
COPY_EVERY = 10


def cpu_seconds(server: Redis | Cluster) -> float:
    infos = [node.call("INFO", "cpu") for node in nodes_of(server)]
    return sum(info["used_cpu_sys"] + info["used_cpu_user"] for info in infos)


@click.command(help=__doc__)
@click.option("--records", type=click.IntRange(1000), default=1_000_000, show_default=True)
@click.option("--cluster", is_flag=True, help="Use a Cluster of three primaries.")
def main(records: int, cluster: bool) -> None:
    dice, worker_s, kept = random.Random(0), Counter[str](), Counter[str]()
    with ExitStack() as stack:
        servers = {name: stack.enter_context(new_server(cluster)) for name in STORES}
        stores = {name: stack.enter_context(restoring(servers[name], name)) for name in STORES}
        for store in stores.values():
            store.finish(1, {}, 0)
        empty = {name: (used_bytes(servers[name], stores[name]), cpu_seconds(servers[name])) for name in STORES}
        sent = 0
        for batch in batches(0, records):
            sent += len(batch.keys)
            for index in range(0, len(batch.keys), COPY_EVERY):
                [batch.keys[index]] = candidates(dice.randrange(sent // COPY_EVERY) * COPY_EVERY + 1, 1).keys
            for name, store in stores.items():
                began = time.process_time()
                kept[name] += len(batch.keys) - len(store.judge(1, batch, [])().originals)
                worker_s[name] += time.process_time() - began
        click.echo(
            "| Store | Redis, µs a record | Worker, µs a record | Kept | Bytes a key |\n|---" + "|---:" * 4 + "|"
        )
        for name, (before, cpu) in empty.items():
            redis_us, worker_us = (each / records * 1e6 for each in (cpu_seconds(servers[name]) - cpu, worker_s[name]))
            size = (used_bytes(servers[name], stores[name]) - before) / kept[name]
            click.echo(f"| {name} | {redis_us:.2f} | {worker_us:.2f} | {kept[name]:,} | {size:.1f} |")


if __name__ == "__main__":
    main()
