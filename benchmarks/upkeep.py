"""What a pipeline costs besides its records: restores and idling."""

import re
import time
from statistics import median

from benchmarks import inputs, report
from benchmarks.bench import Bench
from benchmarks.contenders import CONTENDERS
from benchmarks.throughput import warm_up
from testbed.waiting import wait_until

_RESTORED = re.compile(r"Restored ([\d,]+) keys in ([\d.]+) s")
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
