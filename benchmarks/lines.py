"""`firstseen pipe` beside awk."""

import filecmp
import os
import subprocess
import sys
import time
from itertools import islice
from statistics import median

from benchmarks import report
from testbed.process import scratch_directory
from testbed.workload import events

_COMMANDS = {"pipe": [sys.executable, "-m", "firstseen", "pipe", "--quiet"], "awk": ["awk", "!seen[$0]++"]}


def _run(argv, source, output):
    with source.open("rb") as stdin, output.open("wb") as stdout:
        began = time.monotonic()
        process = subprocess.Popen(argv, stdin=stdin, stdout=stdout)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, f"{argv} failed"
    return time.monotonic() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def lines(count, runs):
    rows = []
    with scratch_directory("lines") as folder:
        for field, title in (("value", "250 bytes"), ("id", "36 bytes")):
            with (folder / "input").open("wb") as file:
                file.writelines(getattr(event, field) + b"\n" for event in islice(events(), count))
            found = [
                [_run(argv, folder / "input", folder / name) for name, argv in _COMMANDS.items()] for _ in range(runs)
            ]
            assert filecmp.cmp(folder / "pipe", folder / "awk", shallow=False), "the outputs differ"
            (our_s, our_mb), (awk_s, awk_mb) = ([median(column) for column in zip(*each)] for each in zip(*found))
            seconds, megabytes = f"{our_s:.1f} s against {awk_s:.1f} s", f"{our_mb:.0f} MB against {awk_mb:.0f} MB"
            rows.append(report.target(f"Lines of {title}: {seconds}", our_s / awk_s, 1, at_most=True))
            rows.append(report.target(f"Lines of {title}: {megabytes}", our_mb / awk_mb, 0.5, at_most=True))
    report.targets(rows)
