"""What a pipeline costs besides its records: restores, idling, and a long backlog."""

import re
import time
from statistics import median

from benchmarks import inputs, report
from benchmarks.bench import Bench
from benchmarks.contenders import CONTENDERS, firstseen
from benchmarks.throughput import warm_up
from testbed.waiting import wait_until

_RESTORED = re.compile(r"Restored ([\d,]+) claims in ([\d.]+) s")
_IDLE_S = 30


def restore(records, runs):
    with Bench() as bench:
        source = bench.fill(inputs.orders(records))
        warm_up(bench, source)
        with bench.start(CONTENDERS["firstseen"], source) as running:
            made = bench.follow(running, source, stop=False).rate * source.kept / source.records
            before = running.cpu_s()
            time.sleep(_IDLE_S)
            idle = (running.cpu_s() - before) / _IDLE_S * 100
            for run in range(runs):
                running.redis.call("FLUSHALL")
                wait_until(lambda run=run: len(_RESTORED.findall(running.process.output)) > run, 300, "the restore")
            found = _RESTORED.findall(running.process.output)
    loaded = median(int(claims.replace(",", "")) / float(seconds) for claims, seconds in found)
    report.table(["Claims a second", ""], [["made by the worker", f"{made:,.0f}"], ["restored", f"{loaded:,.0f}"]])
    report.targets(
        [
            report.target("Restoring over claiming", loaded / made, 1.5),
            report.target("An idle worker and its supervisor, of a core", idle, 3, at_most=True, unit="%"),
        ]
    )


def backlog(records):
    """Twenty windows of records, worked off in much less than a window, and then in more than one."""
    rows = []
    with Bench() as bench:
        for window_s, grace_s in ((3600, 120), (3, 1)):
            source = bench.fill(inputs.backlog(records, 20 * window_s * 1000))
            contender = firstseen("--key", "id", "--window", f"{window_s}s", "--grace", f"{grace_s}s")
            with bench.start(contender, source) as running:
                began = time.monotonic()
                wait_until(lambda: bench.decided(running) >= source.records, 900, "the backlog")  # noqa: B023
                took, memory = time.monotonic() - began, running.redis.client().info("memory")
                restores = [float(seconds) for _, seconds in _RESTORED.findall(running.process.output)]
            peak_mb = (memory["used_memory_peak"] - memory["used_memory_startup"]) / 1e6
            rows.append(
                [f"{window_s} s", f"{grace_s} s", f"{peak_mb:.0f}", len(restores), f"{sum(restores):.0f} of {took:.0f}"]
            )
    report.table(["Window", "Grace", "Peak Redis MB", "Restores", "Seconds restoring"], rows)
