"""Records a second: beside the peers, and on other workloads."""

import time
from functools import cache

import click

from benchmarks import inputs, report
from benchmarks.bench import Bench, Figures
from benchmarks.contenders import CONTENDERS, firstseen, library
from testbed.registry import MockRegistry

_RATE_TARGETS = {"flink-heap": 1.2, "flink-rocksdb": 2, "streams-rocksdb": 2}
MAIN_CONTENDERS = ("firstseen", *_RATE_TARGETS)
_OF_LOOPBACK_TARGET = 0.85
_WORKLOAD_TARGETS = {"recurring-keys": 0.6, "compact": 0.85, "avro": 0.7, "protobuf": 0.7}
_OTHER_WORKLOADS_TARGET = 0.4
INPUTS = {
    "orders": lambda bench, count: bench.fill(inputs.orders(count)),
    "20-KB": lambda bench, count: bench.fill(inputs.large_orders(count // 25)),
    "batches-of-one": lambda bench, count: bench.fill(inputs.orders(count // 2), producer={"batch.num.messages": 1}),
}


def medians(bench, trials, runs):
    """Measure each (contender, input) in turn, and all of them `runs` times, so that drift falls on all alike."""
    found = {name: [] for name in trials}
    for run in range(runs):
        for name, (contender, source) in trials.items():
            began = time.monotonic()
            found[name].append(last := bench.measure(contender, source))
            report.note(f"run {run + 1}, {name}, in {time.monotonic() - began:.0f} s: {last}")
    figures = {name: Figures.median(each) for name, each in found.items()}
    header = [
        "Thousand records/s",
        "Range",
        "Late over early",
        "CPU s a million: own",
        "Redis",
        "Broker",
        "Peak MB",
        "State bytes a key",
    ]
    rows = []
    for name, each in figures.items():
        rates = [run.rate / 1000 for run in found[name]]
        cpu = (f"{us:.1f}" for us in (each.cpu_us, each.redis_us, each.broker_us))
        spread = f"{min(rates):.0f} to {max(rates):.0f}"
        sizes = (f"{each.peak_mb:,.0f}", f"{each.state_bytes:,.0f}")
        rows.append([trials[name][0].title, f"{each.rate / 1000:.1f}", spread, f"{each.drift:.2f}", *cpu, *sizes])
    report.table(["Contender", *header], rows)
    return figures


def over_base(bench, base, trials, runs):
    """Run each (contender, input) in turns with the base. Returns the medians of its figures over the base's."""
    ratios, rows = {}, []
    for name, trial in trials.items():
        pairs = [bench.in_turns(base, trial) for _ in range(runs)]
        report.note(f"{name}: {pairs}")
        own, bases = (Figures.median([pair[side] for pair in pairs]) for side in (1, 0))
        ratios[name] = Figures.median([figures.over(of_base) for of_base, figures in pairs])
        cpu = (f"{getattr(own, part):.1f} ({getattr(bases, part):.1f})" for part in ("cpu_us", "redis_us", "broker_us"))
        rate, sizes = f"{own.rate / 1000:.0f} ({bases.rate / 1000:.0f})", (own.peak_mb, own.state_bytes)
        rows.append([name, f"{ratios[name].rate:.2f}", rate, *cpu, *(f"{size:,.0f}" for size in sizes)])
    header = ["Speed over the base", "Thousand records/s (the base's)", "CPU s a million: own", "Redis", "Broker"]
    report.table(["", *header, "Peak MB", "State bytes a key"], rows)
    return ratios


def warm_up(bench, source):
    bench.warm_up(CONTENDERS["firstseen"].at(0), source)


def chosen(names, only):
    """The names that `--only` gives, with commas or one at a time. By default, all."""
    wanted = {name for each in only for name in each.split(",")}
    if unknown := wanted.difference(names):
        raise click.BadParameter(f"{min(unknown)} is not one of {', '.join(names)}.", param_hint="--only")
    return [name for name in names if not wanted or name in wanted]


def peers(records, runs, only, round_trip, input, chart):
    names = chosen(CONTENDERS, only or MAIN_CONTENDERS)
    places = [(name, ms) for ms in round_trip for name in names]
    places += [(name, 0) for name in ("firstseen", "release") if name in names and 0 not in round_trip]
    with Bench() as bench:
        source = cache(lambda count: INPUTS[input](bench, count))
        warm_up(bench, source(records))
        trials = {
            (name, ms): (CONTENDERS[name].at(ms), source(min(CONTENDERS[name].most_records or records, records)))
            for name, ms in places
        }
        rates = {place: each.rate for place, each in medians(bench, trials, runs).items()}
    if chart:
        chart.write_text(report.chart({trials[at][0].title: rate for at, rate in rates.items() if at[1]}, "firstseen"))
    rows = []
    for (name, ms), rate in rates.items():
        if name == "firstseen" and ms and input == "orders":
            rows.append(report.target(f"At {ms} ms, over loopback", rate / rates[name, 0], _OF_LOOPBACK_TARGET))
        elif name != "firstseen" and (ours := rates.get(("firstseen", ms))):
            wanted = _RATE_TARGETS.get(name, 1) if input == "orders" else 1
            rows.append(report.target(f"Over {trials[name, ms][0].title}", ours / rate, wanted))
    report.targets(rows)


def workloads(records, runs, only):
    main, by_id = cache(lambda: bench.fill(inputs.orders(records))), ("--key", "id")
    registry = MockRegistry()

    def encoded(form, orders):
        flags = (*by_id, "--format", form, "--schema-registry", registry.url)
        return flags, lambda: bench.fill(orders(records, registry))

    choices = {
        "main": (by_id, main),
        "header": (("--key", "header:event-id"), lambda: bench.fill(inputs.orders(records, with_header=True))),
        "compound": (("--key", "customer", *by_id), main),
        "payload-time": ((*by_id, "--time", "time"), main),
        "90%-duplicates": (by_id, lambda: bench.fill(inputs.orders(records, 0.9))),
        "hot-keys": (by_id, lambda: bench.fill(inputs.hot_keys(records))),
        "changes": ((*by_id, "--mode", "changes"), lambda: bench.fill(inputs.readings(records, records // 20))),
        "recurring-keys": (by_id, lambda: bench.fill(inputs.recurring(records))),
        "best-copy": ((*by_id, "--keep", "max:rssi", "--hold", "200ms"), lambda: bench.fill(inputs.uplinks(records))),
        "sliding": ((*by_id, "--sliding"), lambda: bench.fill(inputs.alerts(records))),
        "avro": encoded("avro", inputs.avro_orders),
        "protobuf": encoded("protobuf", inputs.protobuf_orders),
        "tombstones": (by_id, lambda: bench.fill(inputs.with_tombstones(records))),
        "changelog": (by_id, lambda: bench.fill(inputs.with_tombstones(records), config={"cleanup.policy": "compact"})),
        "compact": ((*by_id, "--store", "compact"), main),
        "bloom": ((*by_id, "--store", "bloom", "--expected-keys", records, "--error-rate", 1e-9), main),
    }
    choices = {name: (firstseen(*flags, title=name), source) for name, (flags, source) in choices.items()}
    choices["library"] = library('"id"'), main
    choices["key-function"] = library('lambda record: record.payload["id"]'), main
    names = chosen(choices, only and ("main", *only))
    with Bench() as bench, registry:
        warm_up(bench, main())
        trials = {name: (choices[name][0], choices[name][1]()) for name in names}
        ratios = over_base(bench, trials.pop("main"), trials, runs)
    report.targets(
        report.target(f"{name}, over main", each.rate, _WORKLOAD_TARGETS.get(name, _OTHER_WORKLOADS_TARGET))
        for name, each in ratios.items()
    )
