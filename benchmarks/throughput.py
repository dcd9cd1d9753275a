"""Records a second: beside the peers, and on other workloads."""

from functools import cache

from benchmarks import inputs, report
from benchmarks.bench import Bench, Figures
from benchmarks.contenders import CONTENDERS, firstseen

_WARM_UP_RECORDS = 3_000_000
_RATE_TARGETS = {"streams-rocksdb": 2, "streams-memory": 1.25, "quix": 15, "copy": 0.55, "textbook": 10}


def medians(bench, trials, runs):
    """Measure each (contender, input) in turn, and all of them `runs` times, so that drift falls on all alike."""
    found = {name: [] for name in trials}
    for run in range(runs):
        for name, (contender, source) in trials.items():
            found[name].append(last := bench.measure(contender, source))
            report.note(f"run {run + 1}, {name}: {last}")
    figures = {name: Figures.median(each) for name, each in found.items()}
    header = ["Thousand records/s", "Range", "CPU s a million: own", "Redis", "Broker", "Peak MB", "State bytes a key"]
    rows = []
    for name, each in figures.items():
        rates = [run.rate / 1000 for run in found[name]]
        cpu = (f"{us:.1f}" for us in (each.cpu_us, each.redis_us, each.broker_us))
        spread = f"{min(rates):.0f} to {max(rates):.0f}"
        sizes = (f"{each.peak_mb:,.0f}", f"{each.state_bytes:,.0f}")
        rows.append([trials[name][0].title, f"{each.rate / 1000:.1f}", spread, *cpu, *sizes])
    report.table(["Contender", *header], rows)
    return figures


def warm_up(bench, source):
    """The broker's compiler must not be charged to whoever runs first."""
    for _ in range(-(-_WARM_UP_RECORDS // source.records)):
        bench.measure(CONTENDERS["firstseen"], source)


def peers(records, runs, only, chart):
    names = [name for name in CONTENDERS if not only or name in only]
    with Bench() as bench:
        source = cache(lambda count: bench.fill(inputs.orders(count)))
        warm_up(bench, source(records))
        trials = {n: (CONTENDERS[n], source(min(CONTENDERS[n].most_records or records, records))) for n in names}
        figures = medians(bench, trials, runs)
    if chart:
        chart.write_text(
            report.chart({CONTENDERS[name].title: each.rate for name, each in figures.items()}, "firstseen")
        )
    if ours := figures.get("firstseen"):
        rows = [
            report.target(f"Records/s over: {CONTENDERS[name].title}", ours.rate / figures[name].rate, wanted)
            for name, wanted in _RATE_TARGETS.items()
            if name in figures
        ]
        if rocksdb := figures.get("streams-rocksdb"):
            share = (ours.cpu_us + ours.redis_us) / rocksdb.cpu_us
            rows.append(report.target("CPU with Redis, over Kafka Streams on RocksDB", share, 0.55, at_most=True))
        report.targets([*rows, report.target("A worker's memory", ours.peak_mb, 250, at_most=True, unit=" MB")])


def workloads(records, runs, only):
    main, by_id = cache(lambda: bench.fill(inputs.orders(records))), ("--key", "id")
    choices = {
        "main": (by_id, main),
        "header": (("--key", "header:event-id"), lambda: bench.fill(inputs.orders(records, with_header=True))),
        "compound": (("--key", "customer", *by_id), main),
        "payload-time": ((*by_id, "--time", "time"), main),
        "90%-duplicates": (by_id, lambda: bench.fill(inputs.orders(records, 0.9))),
        "hot-keys": (by_id, lambda: bench.fill(inputs.hot_keys(records))),
        "changes": ((*by_id, "--mode", "changes"), lambda: bench.fill(inputs.readings(records, records // 20))),
        "recurring-keys": (by_id, lambda: bench.fill(inputs.recurring(records))),
        "compact": ((*by_id, "--store", "compact"), main),
        "bloom": ((*by_id, "--store", "bloom", "--expected-keys", records, "--error-rate", 1e-9), main),
    }
    with Bench() as bench:
        warm_up(bench, main())
        chosen = {name: choice for name, choice in choices.items() if not only or name in (*only, "main")}
        trials = {name: (firstseen(*flags, title=name), source()) for name, (flags, source) in chosen.items()}
        figures = medians(bench, trials, runs)
    report.table(["Workload", "Over main"], [[n, f"{f.rate / figures['main'].rate:.2f}x"] for n, f in figures.items()])
