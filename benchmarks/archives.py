"""`firstseen archive` beside restic and borg, each on its defaults."""

import filecmp
import os
import subprocess
import sys
import time
from itertools import islice

from benchmarks import report
from testbed.exports import export
from testbed.install import install
from testbed.process import scratch_directory
from testbed.programs import locate

_ROW_BYTES = 106


def _tools(folder):
    """For each tool: how to make a store, add the day's export.csv, and write the last one to standard output."""
    ours = [sys.executable, "-m", "firstseen", "archive"]
    restic = [locate("restic"), "--quiet", "--repo=restic", f"--cache-dir={folder}/caches"]
    borg = locate("borg")
    return {
        "firstseen": (None, [*ours, "add", "firstseen", "export.csv", "--as={}"], [*ours, "get", "firstseen", "{}"]),
        "restic": ([*restic, "init"], [*restic, "backup", "export.csv"], [*restic, "dump", "latest", "export.csv"]),
        "borg": (
            [borg, "init", "--encryption=none", "borg"],
            [borg, "create", "borg::{}", "export.csv"],
            [borg, "extract", "--stdout", "borg::{}"],
        ),
    }


def _run(argv, day, folder):
    """Return the seconds and the peak memory in MB."""
    env = os.environ | {"RESTIC_PASSWORD": "benchmark", "BORG_BASE_DIR": str(folder / "caches")}
    with (folder / "output").open("wb") as output:
        began = time.monotonic()
        process = subprocess.Popen([part.replace("{}", str(day)) for part in argv], stdout=output, cwd=folder, env=env)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, f"{argv} failed"
    return time.monotonic() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def _size(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def archive(megabytes, days):
    install(["restic", "borg"])
    with scratch_directory("archive") as folder:
        tools, source = _tools(folder), folder / "export.csv"
        shares, seconds, peaks = ({name: [] for name in tools} for _ in range(3))
        for name, (create, _, _) in tools.items():
            (folder / name).mkdir()
            if create:
                _run(create, 0, folder)
        for day in range(days):
            report.note(f"Day {day + 1} of {days}")
            with source.open("wb") as file:
                file.writelines(islice(export(day), megabytes * 10**6 // _ROW_BYTES))
                os.fsync(file.fileno())  # or the first tool would pay for writing it
            for name, (_, add, _) in tools.items():
                before = _size(folder / name)
                took, peak = _run(add, day, folder)
                shares[name].append(100 * (_size(folder / name) - before) / source.stat().st_size)
                seconds[name].append(took)
                peaks[name].append(peak)
        rows = []
        for name, (_, _, get) in tools.items():
            took, peak = _run(get, days - 1, folder)
            assert filecmp.cmp(source, folder / "output", shallow=False), f"{name} gave other bytes back"
            filecmp.clear_cache()
            peaks[name].append(peak)
            adding = [f"{shares[name][day]:.1f}% in {seconds[name][day]:.1f} s" for day in (0, -1)]
            rows.append([name, *adding, f"{took:.1f} s", f"{max(peaks[name]):.0f} MB"])
        print(f"A CSV of {source.stat().st_size / 1e6:,.0f} MB, with 1% of its rows changed each day.\n")
    report.table(["", "Day 1", f"Day {days}", "Reading back", "Peak memory"], rows)
    report.targets(
        [
            report.target("The dearest later day", max(shares["firstseen"][1:]), 4, at_most=True, unit="%"),
            report.target("Peak memory", max(peaks["firstseen"]), 300, at_most=True, unit=" MB"),
        ]
    )
