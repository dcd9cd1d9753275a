"""Memory and speed of `firstseen pipe` on files with a key: `python -m benchmarks.keyed`."""

import os
import subprocess
import sys
from itertools import islice

import click

from benchmarks import report
from testbed.process import scratch_directory
from testbed.workload import events

_CASES = (
    ("json", ""),
    ("csv", ""),
    ("json", "--keep last"),
    ("json", "--keep last --time time"),
    ("json", "--time time --window 1h"),
    ("json", "--mode changes"),
)
_BYTES_PER_KEY_MAX = 80


def _write(path, count):
    """Return how many keys the file has."""
    keys = 0
    with path.open("wb") as file:
        file.write(b"id,sku\n" * (path.suffix == ".csv"))
        for event in islice(events(), count):
            keys += not event.retry
            file.write(b"%s,SKU-%s\n" % (event.id, event.id[:5]) if path.suffix == ".csv" else event.value + b"\n")
    return keys


def _run(path, flags, source):
    """Return the seconds of CPU and the peak of memory in bytes."""
    argv = [sys.executable, "-m", "firstseen", "pipe", "--quiet", "--key", "id", path, *flags.split()]
    environ = os.environ | ({"PYTHONPATH": source} if source else {})
    process = subprocess.Popen(argv, stdout=subprocess.DEVNULL, env=environ)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, f"{argv} failed"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


@click.command()
@click.option("--count", default=600_000, show_default=True, help="Rows in the larger file.")
@click.option("--against", type=click.Path(exists=True), help="Also measure the processor/ folder of another checkout.")
def main(count, against):
    """Each figure is the difference between a file and one of a fifth of its size, which leaves the start-up out."""
    sizes, rows = (count // 5, count), []
    with scratch_directory("keyed") as folder:
        keys = {(form, size): _write(folder / f"{size}.{form}", size) for form in ("json", "csv") for size in sizes}
        for form, flags in _CASES:
            row = [f"{form} {flags}".strip()]
            for source in [None, against][: 1 + bool(against)]:
                small, large = (_run(folder / f"{size}.{form}", flags, source) for size in sizes)
                row.append(f"{(large[1] - small[1]) / (keys[form, sizes[1]] - keys[form, sizes[0]]):.0f}")
                row.append(f"{(large[0] - small[0]) / (sizes[1] - sizes[0]) * 1e6:.1f}")
            rows.append(row)
    header = ["Input", f"Bytes a key (at most {_BYTES_PER_KEY_MAX})", "µs of CPU a row"]
    report.table(header + ["Other: bytes", "Other: µs"] * bool(against), rows)


if __name__ == "__main__":
    main()
