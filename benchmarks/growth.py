"""What a record costs at larger sizes, and the capacity model that is fitted to those costs."""

from functools import partial
from itertools import count
from math import ceil, log10
from statistics import linear_regression

from benchmarks import inputs, report
from benchmarks.bench import Bench
from benchmarks.contenders import REDIS_ROUND_TRIP_MS, firstseen
from benchmarks.throughput import medians, over_base, warm_up
from testbed.network import DistantCluster

RECORDS_A_SECOND, LIVE_KEYS = 10**6, 10**9
_CLUSTER = partial(DistantCluster, REDIS_ROUND_TRIP_MS)
_BUSY = 0.7  # of a core; the rest is for catching up


def spread(records, runs, round_trip):
    """More partitions, more topics and more Redis servers, each in turns with 12 partitions and one server."""
    with Bench() as bench:
        base = bench.fill(inputs.orders(records))
        others = {
            "120 partitions": (firstseen("--key", "id"), bench.fill(inputs.orders(records), 120), 0.85),
            "200 topics": (firstseen("--key", "id"), bench.fill(inputs.orders(records), 1, spread=200), 0.85),
            "a Cluster of three": (firstseen("--key", "id", server=_CLUSTER), base, 0.9),
        }
        warm_up(bench, base)
        rows = []
        for ms in round_trip:
            trials = {name: (contender.at(ms), source) for name, (contender, source, _) in others.items()}
            ratios = over_base(bench, (firstseen("--key", "id").at(ms), base), trials, runs)
            rows += [report.target(f"{name}, at {ms} ms", each.rate, others[name][2]) for name, each in ratios.items()]
    report.targets(rows)


def growth(records, runs):
    def trial(title, source, *flags, **options):
        return title, (firstseen("--key", "id", *flags, title=title, **options), source)

    with Bench() as bench:
        base, middle, large = (bench.fill(inputs.orders(records * times)) for times in (1, 3, 10))
        sizes = dict([trial("base", base), trial("3x records and keys", middle), trial("10x records and keys", large)])
        others = [
            trial("Cluster, exact", base, server=_CLUSTER),
            trial("Cluster, compact", base, "--store", "compact", server=_CLUSTER),
        ]
        warm_up(bench, base)
        figures = medians(bench, sizes | dict(others), runs)

    first, largest = figures["base"], figures["10x records and keys"]
    report.targets([report.target("10x records and keys: time a record", first.rate / largest.rate, 1.2, at_most=True)])
    clusters = {store: figures[f"Cluster, {store}"] for store in ("exact", "compact")}
    _capacity({source.kept: figures[name] for name, (_, source) in sizes.items()}, clusters)


def _capacity(by_keys, clusters):
    """Redis's CPU is fitted to the logarithm of its keys, since larger tables miss the processor's caches more.

    Each store's cost on a Cluster, measured at the smallest size, is then grown along that curve.
    """
    fit = linear_regression([log10(keys / 1e6) for keys in by_keys], [each.redis_us for each in by_keys.values()])

    def fitted_us(keys):
        return fit.intercept + fit.slope * log10(keys / 1e6)

    print(f"Redis µs a record = {fit.intercept:.2f} + {fit.slope:.2f} log10(million keys)\n")
    report.table(
        ["Keys", "Measured µs", "Fitted"],
        [[f"{keys:,}", f"{each.redis_us:.2f}", f"{fitted_us(keys):.2f}"] for keys, each in by_keys.items()],
    )
    rows = []
    for store, measured in clusters.items():
        scale = measured.redis_us / fitted_us(min(by_keys) / 3)
        primaries = next(n for n in count(1) if _cores(scale * fitted_us(LIVE_KEYS / n)) <= n)
        redis_us, gigabytes = scale * fitted_us(LIVE_KEYS / primaries), measured.state_bytes * LIVE_KEYS / 1e9
        rows.append([store, _cores(measured.cpu_us), f"{redis_us:.1f}", primaries, f"{gigabytes:.0f}"])
    print(f"For {RECORDS_A_SECOND:,} records a second and {LIVE_KEYS:,} keys, with cores {_BUSY:.0%} busy:\n")
    report.table(["Store", "Workers", "Redis µs a record", "Primaries", "Redis GB"], rows)


def _cores(us_a_record):
    return ceil(RECORDS_A_SECOND * us_a_record / 1e6 / _BUSY)
