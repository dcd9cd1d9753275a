"""A backlog of many windows, in a Redis with room for a few."""

import random
import re
import time
from collections import Counter
from itertools import islice

from xxhash import xxh3_64_intdigest as digest

from benchmarks import report
from benchmarks.bench import Bench
from benchmarks.contenders import firstseen
from testbed.topics import Record
from testbed.waiting import wait_until
from testbed.workload import events

_WINDOW_MS = 3_600_000
_STRAGGLERS, _RETRIES, _UPLOADED_AGAIN = 0.01, 0.1, 0.1
_SHED = re.compile(r"Shedding")
_SAMPLE_S = 0.1


def history(count, windows, kept):
    """Orders spread over the windows, with prompt retries, stragglers from any earlier time, and at the end a second
    upload of the oldest. Every copy has its original's timestamp, so each order must come out exactly once."""
    chance, fresh = random.Random(0), events(duplicates=0)
    again = int(count * _UPLOADED_AGAIN)
    start, sent = int(time.time() * 1000) - windows * _WINDOW_MS, []
    for number in range(count - again):
        now, roll = start + number * windows * _WINDOW_MS // (count - again), chance.random()
        if sent and roll < _RETRIES:
            yield chance.choice(sent[-100:]), False
        elif sent and roll < _RETRIES + _STRAGGLERS / 2:
            yield chance.choice(sent), False
        else:
            event = next(fresh)
            timestamp = chance.randint(start, now) if roll > 1 - _STRAGGLERS / 2 else now
            sent.append(Record(event.value, event.id, timestamp=timestamp))
            kept[digest(event.value)] += 1
            yield sent[-1], True
    yield from ((record, False) for record in islice(sent, again))


def backlog(records, windows, room, store, workers):
    kept, rows, targets = Counter(), [], []
    with Bench() as bench:
        source = bench.fill(history(records, windows, kept))
        for name in store or ("exact", "compact", "bloom"):
            sizing = ["--expected-keys", str(source.kept // windows), "--error-rate", "1e-12"] * (name == "bloom")
            flags = ["--key", "id", "--window", "1h", "--store", name, "--workers", str(workers), *sizing]
            usual = _run(bench, source, flags, kept, None)
            # Redis's own buffers take a few megabytes, which matter in a run this small.
            limit = int(usual["claims"] * room / windows) + 4 * 2**20
            tight = _run(bench, source, flags, kept, limit)
            for run, size in ((usual, "all"), (tight, f"{limit / 1e6:.0f} MB")):
                figures = (f"{run['rate']:,.0f}", run["sheds"], run["lost"], run["repeated"], run["evicted"])
                rows.append([name, size, *figures, f"{run['peak'] / 1e6:.0f}", f"{run['worker'] / 1e6:.0f}"])
            targets += [
                report.target(f"{name}: speed over the usual", tight["rate"] / usual["rate"], 0.5),
                report.target(f"{name}: lost or repeated", tight["lost"] + tight["repeated"], 0, at_most=True),
                report.target(f"{name}: peak over the limit", tight["peak"] / limit, 1, at_most=True),
            ]
    header = ["Records a second", "Sheds", "Lost", "Repeated", "Evicted", "Peak Redis MB", "Peak worker MB"]
    report.table(["Store", "Room", *header], rows)
    report.targets(targets)


def _run(bench, source, flags, kept, limit):
    """The limit is set as on a managed service: with a policy that would evict."""
    with bench.start(firstseen(*flags), source) as running:
        if limit:
            running.redis.call("CONFIG", "SET", "maxmemory", limit, "maxmemory-policy", "volatile-lru")
        before = wait_until(lambda: running.require_alive() or bench.decided(running), 120, "the first commit")
        began, worker, tree = time.monotonic(), 0, running.tree()
        while bench.decided(running) < source.records:
            running.require_alive()
            if time.monotonic() - began > 600 + source.records / 5000:
                raise TimeoutError(f"The backlog did not finish:\n{running.process.output}")
            worker = max(worker, *(process.memory_info().rss for process in tree))
            time.sleep(_SAMPLE_S)
        took, info = time.monotonic() - began, running.redis.client().info()
        found = Counter(digest(message.value()) for message in bench.topics.scan(running.job.output))
        return {
            "rate": (source.records - before) / took,
            "sheds": len(_SHED.findall(running.process.output)),
            "lost": (kept - found).total(),
            "repeated": (found - kept).total(),
            "evicted": info["evicted_keys"],
            "claims": info["used_memory"] - info["used_memory_startup"],
            "peak": info["used_memory_peak"],
            "worker": worker,
        }
