"""What a pipeline costs besides its records: idling, a restore, and the commands that read all of it."""

import re
import resource
import signal
import subprocess
import sys
import time

from benchmarks import inputs, report
from benchmarks.bench import Bench
from benchmarks.contenders import CONTENDERS
from benchmarks.throughput import warm_up
from testbed.waiting import wait_until

_RESTORED = re.compile(r"Restored ([\d,]+) keys in ([\d.]+) s")
_IDLE_S = 10
_OF_LOOPBACK_TARGET = 0.8


def upkeep(records, round_trip):
    with Bench() as bench:
        source = bench.fill(inputs.orders(records))
        warm_up(bench, source)
        found = {ms: _measure(bench, source, ms) for ms in dict.fromkeys((0, *round_trip))}
    report.table(
        ["Round trip, ms", *found[0]], [[ms, *(f"{it:.1f}" for it in each.values())] for ms, each in found.items()]
    )
    rows = [
        report.target(f"{name}: speed at {ms} ms over loopback", found[0][name] / seconds, _OF_LOOPBACK_TARGET)
        for ms in filter(None, found)
        for name, seconds in found[ms].items()
        if name.endswith(", s")
    ]
    report.targets([*rows, report.target("verify", found[0]["verify, CPU µs a record"], 15, at_most=True, unit=" µs")])


def _measure(bench, source, round_trip_ms):
    with bench.start(CONTENDERS["firstseen"].at(round_trip_ms), source) as running:
        wait_until(lambda: running.require_alive() or bench.decided(running) >= source.records, 600, "the input's end")
        before = running.cpu_s()
        time.sleep(_IDLE_S)
        found = {"idle, % of a core": (running.cpu_s() - before) / _IDLE_S * 100}
        running.redis.call("FLUSHALL")
        found["restore, s"] = float(wait_until(lambda: _RESTORED.search(running.process.output), 300, "the restore")[2])
        running.process.signal(signal.SIGTERM)
        running.process.wait(60)

        job = running.job
        commands = {
            "verify": ["--name", job.name],
            "profile": ["--input", job.input, "--key", "id"],
            "rekey": ["--name", job.name, "--redis", job.redis, "--key", "trace", "--yes"],
        }
        for name, flags in commands.items():
            began, cpu_s = time.monotonic(), _children_cpu_s()
            command = [sys.executable, "-m", "firstseen", name, "--brokers", job.brokers, *flags]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            found[f"{name}, s"] = time.monotonic() - began
            found[f"{name}, CPU µs a record"] = (_children_cpu_s() - cpu_s) / source.records * 1e6
    return found


def _children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
