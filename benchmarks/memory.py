"""Measure each store's bytes a key on a real Redis, and the `bloom` store's false-drop rate.

Memory is the growth of `used_memory`, on a server with default encodings and keys that are UUIDs as text.
Resident is the growth of the process, with the allocator's unused space and a few megabytes for Lua.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import click

from firstseen.identity import Identity
from firstseen.model.claims import Candidates, Claim
from firstseen.rules.changes import judge_changes
from firstseen.settings import Settings
from firstseen.stream.entries import Claims, Entry, States
from firstseen.stream.modes.store import open_store
from firstseen.stream.redis import shards
from firstseen.stream.stores.store import RedisStore
from testbed.cluster import Cluster
from testbed.redis import Redis
from testbed.waiting import wait_until

STORES = ("exact", "compact", "bloom", "changes")
HOUR_MS = 3_600_000
START_MS = 500_000 * HOUR_MS
BATCH = 3900
STEADY_KEYS_A_SECOND = 20_000
UUID_BYTES = 36


def candidates(first: int, count: int, at_ms: int = START_MS) -> Candidates:
    numbers = range(first, first + count)
    keys = [b"%08x-6d0c-4c57-9f6e-%012x" % (n * 2654435761 % 2**32, n) for n in numbers]
    rows = [Claim(7, n % 6, n // 6, at_ms, n % 2**32).packed for n in numbers]
    return Candidates(keys, rows, [at_ms] * count)


def batches(first: int, count: int, at_ms: int = START_MS) -> Iterator[Candidates]:
    for done in range(0, count, BATCH):
        yield candidates(first + done, min(BATCH, count - done), at_ms)


def nodes_of(server: Redis | Cluster) -> Sequence[Redis]:
    return server.nodes if isinstance(server, Cluster) else [server]


def resident_bytes(server: Redis | Cluster) -> int:
    return sum(node.call("INFO", "memory")["used_memory_rss"] for node in nodes_of(server))


def used_bytes(server: Redis | Cluster, store: RedisStore) -> int:
    """Waits until the store's connections are gone with their buffers, and so is what is freed in the background."""

    def total() -> int | None:
        infos = [node.call("INFO") for node in nodes_of(server)]
        if any(info["lazyfree_pending_objects"] or info["connected_clients"] > 1 for info in infos):
            return None
        return sum(info["used_memory"] - info["used_memory_scripts"] - info["mem_cluster_links"] for info in infos)

    store.reconnect()
    used = wait_until(total)
    store.status()
    return used


@contextmanager
def restoring(server: Redis | Cluster, name: str, **settings: object) -> Iterator[RedisStore]:
    """A store that has just begun epoch 1."""
    kind = {"mode": "changes"} if name == "changes" else {"store": name}
    chosen = Settings(**{"key": "id", "window": "1h", "redis": server.url, **kind, **settings})
    with closing(open_store(chosen, Identity(chosen), shards.namespace("orders-dedup", ""))) as store:
        store.begin(1, store.status().now + chosen.window + chosen.grace)
        yield store


def fill(store: RedisStore, first: int, count: int, at_ms: int = START_MS, states: bool = False) -> None:
    """Load claims as a restore does, which is the quickest way to where settled batches end up too."""

    def entry(batch: Candidates) -> Entry:
        rows = batch.claims
        if states:
            batch.timestamps, batch.readings = batch.times, [bytes(17)] * len(rows)  # the size of a digest
            rows = list(judge_changes(batch, {}, HOUR_MS, bytes.__eq__).states.values())
        return (States if states else Claims)(epoch=1, at=0, keys=batch.keys, values=rows)

    store.load(1, map(entry, batches(first, count, at_ms)))


def measure(server: Redis | Cluster, name: str, count: int) -> tuple[float, float]:
    """Return the measured and the estimated bytes a key."""
    with restoring(server, name, **({"expected_keys": count} if name == "bloom" else {})) as store:
        fill(store, 0, 1, states=name == "changes")  # Redis allocates a little on the first use of a script
        empty = used_bytes(server, store)
        fill(store, 0, count, states=name == "changes")
        return (used_bytes(server, store) - empty) / count, store.bytes_needed(count, count * UUID_BYTES) / count


def measure_steady(server: Redis | Cluster, name: str, count: int, keys_a_second: int) -> tuple[float, int]:
    """Claim at an even pace for three TTLs. Return the bytes for each claim of the last TTL, and their number."""
    ttl_ms = max(count * 1000 // keys_a_second, 1001)
    size = max(min(count // 50, BATCH), 1)
    with restoring(server, name, window=ttl_ms - 1000, grace=1000) as store:
        store.finish(1, {}, 0)
        # Stands in for the lease, which must outlast a stall of this script.
        store.settle(1, [], {}, store.status().now + HOUR_MS)
        empty, began, made = used_bytes(server, store), time.monotonic(), 0
        live: deque[int] = deque()
        while time.monotonic() - began < 3 * ttl_ms / 1000:
            time.sleep(max(began + made / keys_a_second - time.monotonic(), 0))
            live.append(store.judge(1, candidates(made, size), [])().at)
            made += size
            while live[0] <= live[-1] - ttl_ms:
                live.popleft()
        return (used_bytes(server, store) - empty) / (len(live) * size), len(live) * size


def false_drops(server: Redis | Cluster, expected: int, held: int, probes: int, error_rate: float) -> int:
    """Count the new keys that are dropped when their generation and both its neighbours hold this many keys."""
    with restoring(server, "bloom", expected_keys=expected, error_rate=error_rate) as store:
        for generation in range(3):
            fill(store, generation * held, held, START_MS + generation * HOUR_MS)
        store.finish(1, {}, 0)
        client, drops = server.client(), 0
        pending = [b"%sp%d" % (prefix, START_MS // HOUR_MS + 1) for prefix in store.session.prefixes]
        for number, batch in enumerate(batches(3 * held, probes, START_MS + HOUR_MS)):
            drops += len(store.judge(1, batch, [])().originals)
            if number % 100 == 99:  # the probes are never committed, so their claims would pile up
                client.unlink(*pending)
        return drops


def new_server(cluster: bool = False) -> Redis | Cluster:
    config = {"latency-tracking": "no", "slowlog-log-slower-than": -1}  # their records would count as claims
    return Cluster(config) if cluster else Redis(config)


@click.command(help=__doc__)
@click.option("--keys", "sizes", multiple=True, type=click.IntRange(1), default=[10**5, 10**6, 5 * 10**6, 2 * 10**7])
@click.option("--store", "names", multiple=True, type=click.Choice(STORES), default=STORES)
@click.option("--cluster", is_flag=True, help="Use a Cluster of three primaries.")
@click.option("--steady", is_flag=True, help="Also measure `compact` while claims expire as fast as new ones come.")
@click.option("--probes", default=10**7, help="How many new keys to judge for each false-drop rate.")
@click.option("--error-rate", default=1e-6)
def main(sizes: list[int], names: list[str], cluster: bool, steady: bool, probes: int, error_rate: float) -> None:
    click.echo("| Store | Keys | Bytes a key | Estimated | Resident |\n|---|---|---|---|---|")
    for name in names:
        for count in sizes:
            with new_server(cluster) as server:
                empty = resident_bytes(server)
                each, estimated = measure(server, name, count)
                resident = (resident_bytes(server) - empty) / count
                click.echo(f"| {name} | {count:,} | {each:.2f} | {estimated:.2f} | {resident:.1f} |")
            if steady and name == "compact":
                with new_server(cluster) as server:
                    each, live = measure_steady(server, name, count, STEADY_KEYS_A_SECOND)
                    click.echo(f"| {name}, steady | {live:,} | {each:.2f} | | |")
    if "bloom" in names and probes:
        click.echo(
            "\n| Expected keys | In each of three generations | New keys | Dropped | Rate |\n" + "|---" * 5 + "|"
        )
        expected = min(sizes)
        for held in (expected, 10 * expected):
            with new_server(cluster) as server:
                drops = false_drops(server, expected, held, probes, error_rate)
                click.echo(f"| {expected:,} | {held:,} | {probes:,} | {drops:,} | {drops / probes:.1e} |")


if __name__ == "__main__":
    main()
