"""`pipe`, `normalize` and `expand` beside DuckDB on one thread, and beside the last release.

Each figure is the CPU time of a whole process, start-up included. The two sides of a ratio run in turns, and their
results are compared.
"""

import filecmp
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import chdir
from itertools import islice
from statistics import median
from typing import NamedTuple

from benchmarks import report
from testbed.process import scratch_directory
from testbed.releases import RELEASES, released_source
from testbed.workload import events

_RELEASE = "0.2.0"
_BYTES_A_KEY_MAX = 80
_MOVED = "type, currency, warehouse"
_NIGHT = "--key id --mode changes --state state.db"

# From the orders as JSON Lines: other formats, a fifth of the rows, and two exports of which 1% differ.
_INPUTS = """
CREATE TABLE orders AS SELECT * REPLACE (id::VARCHAR AS id, trace::VARCHAR AS trace) FROM 'orders.jsonl';
COPY orders TO 'orders.csv';
COPY orders TO 'orders.parquet';
COPY (FROM orders LIMIT 3) TO 'three.csv';
COPY (FROM orders LIMIT 20%) TO 'fifth.csv';
COPY (FROM orders LIMIT 20%) TO 'fifth.jsonl';
CREATE TABLE export AS SELECT * REPLACE (md5(rowid::VARCHAR) AS id) FROM orders;
COPY export TO 'monday.csv';
COPY (SELECT * REPLACE (quantity + (rowid % 100 = 0)::INT AS quantity) FROM export) TO 'tuesday.csv';
"""
_NORMALIZE = f"""
CREATE TABLE orders AS FROM 'orders.csv';
CREATE TABLE lookup AS SELECT row_number() OVER () AS kind, * FROM (SELECT DISTINCT {_MOVED} FROM orders);
COPY lookup TO 'lookup.csv';
COPY (SELECT orders.* EXCLUDE ({_MOVED}), kind FROM orders JOIN lookup USING ({_MOVED})) TO 'theirs.csv';
"""
_EXPAND = "SELECT * EXCLUDE (type_currency_warehouse_id) FROM 'split/rows.csv' NATURAL JOIN 'split/lookup.csv'"

# A process's peak of memory starts at its parent's, so the parent must be a small one.
_MEASURE = """
import os, subprocess, sys
process = subprocess.Popen(sys.argv[2:], stdout=open(sys.argv[1], "wb"))
_, process.returncode, usage = os.wait4(process.pid, 0)
print(process.returncode, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


class Job(NamedTuple):
    title: str
    target: float
    ours: str
    theirs: str
    outputs: tuple[str, str] = ("ours.csv", "theirs.csv")
    before: Callable[[], object] = lambda: None
    """Runs before each of our turns, and is not timed."""


def _run(*argv, source=None, output=os.devnull):
    environ = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    measuring = [sys.executable, "-S", "-c", _MEASURE, output, sys.executable, *argv]
    status, seconds, peak = subprocess.check_output(measuring, env=environ).split()
    assert status == b"0", f"{argv} failed"
    return Usage(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024))


def _firstseen(command, source=None):
    arguments, _, output = command.partition(" > ")
    return _run("-m", "firstseen", *arguments.split(), source=source, output=output or os.devnull)


def _duckdb(sql):
    return _run("-c", "import duckdb, sys; duckdb.sql('SET threads = 1;' + sys.argv[1])", sql)


def _distinct(title, file):
    ours, theirs = (name + os.path.splitext(file)[1] for name in ("ours", "theirs"))
    query = f"COPY (SELECT DISTINCT ON (id) * FROM '{file}') TO '{theirs}'"
    return Job(title, 1.5, f"pipe -q --key id {file} -o {ours}", query, (ours, theirs))


def _after_monday():
    if not os.path.exists("monday.db"):
        _firstseen(f"pipe -q {_NIGHT} monday.csv")
        os.rename("state.db", "monday.db")
    shutil.copy("monday.db", "state.db")


_SPLIT = f"normalize orders.csv --column {_MOVED.replace(',', ' --column')} --into split"
JOBS = {
    "csv": _distinct("`pipe --key` on CSV", "orders.csv"),
    "json": _distinct("`pipe --key` on JSON Lines", "orders.jsonl"),
    "parquet": _distinct("`pipe --key` on Parquet", "orders.parquet"),
    "night": Job(
        "A night with `--state`, against `EXCEPT`", 3, f"pipe -q {_NIGHT} tuesday.csv -o ours.csv",
        "COPY (FROM 'tuesday.csv' EXCEPT FROM 'monday.csv') TO 'theirs.csv'", before=_after_monday,
    ),
    "normalize": Job(
        "`normalize`", 2.5, _SPLIT, _NORMALIZE, ("split/rows.csv", "theirs.csv"),
        before=lambda: shutil.rmtree("split", ignore_errors=True),
    ),
    "expand": Job(
        "`expand`", 2.5, "expand split > ours.csv", f"COPY ({_EXPAND}) TO 'theirs.csv'",
        before=lambda: os.path.exists("split") or _firstseen(_SPLIT),
    ),
    "start": _distinct("`pipe` on three rows", "three.csv"),
}  # fmt: skip
BESIDE_RELEASE = {
    "memory": ("csv", ""),
    "time-json": ("jsonl", "--time time --window 1h"),
    "time-csv": ("csv", "--time time --window 1h"),
    "changes-json": ("jsonl", "--mode changes"),
    "changes-csv": ("csv", "--mode changes"),
    "last": ("jsonl", "--keep last --time time"),
}


def _beside_duckdb(job, runs):
    pairs = []
    for _ in range(runs):
        job.before()
        pairs.append((_firstseen(job.ours).seconds, _duckdb(job.theirs).seconds))
    ours, theirs = (f"(SELECT (count(*), bit_xor(hash(id::VARCHAR, quantity))) FROM '{it}')" for it in job.outputs)
    _duckdb(f"CREATE TABLE checked AS SELECT if({ours} = {theirs}, 1, error('the results differ'))")
    ours, theirs = map(median, zip(*pairs))
    return report.target(f"{job.title}: {ours:.2f} s against {theirs:.2f} s", ours / theirs, job.target, at_most=True)


def _beside_release(form, flags, new_keys):
    """Time is compared on a fifth of the rows. Memory is what the other rows add, which leaves the start-up out."""
    command, title = f"pipe -q --key id {flags}", f"`{f'--key id {flags}'.strip()}` on {form}"
    small, large = _firstseen(f"{command} fifth.{form} > ours"), _firstseen(f"{command} orders.{form}")
    released = _firstseen(f"{command} fifth.{form} > theirs", released_source(RELEASES[_RELEASE]))
    assert filecmp.cmp("ours", "theirs", shallow=False), "the results differ"
    a_key = (large.peak_bytes - small.peak_bytes) / new_keys
    return [
        report.target(f"{title}: CPU over {_RELEASE}'s", small.seconds / released.seconds, 1, at_most=True),
        report.target(f"{title}: memory a key", a_key, _BYTES_A_KEY_MAX, at_most=True, unit=" B"),
    ]


def files(rows, runs, only):
    wanted = {name for names in only for name in names.split(",")} or {*JOBS, *BESIDE_RELEASE}
    with scratch_directory("files") as folder, chdir(folder):
        new_keys = 0  # beyond the first fifth
        with open("orders.jsonl", "wb") as file:
            for number, event in enumerate(islice(events(), rows)):
                new_keys += number >= rows // 5 and not event.retry
                file.write(event.value + b"\n")
        _duckdb(_INPUTS)
        found = [_beside_duckdb(job, runs) for name, job in JOBS.items() if name in wanted]
        for name, (form, flags) in BESIDE_RELEASE.items():
            found += _beside_release(form, flags, new_keys) if name in wanted else []
    report.targets(found)
