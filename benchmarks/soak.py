"""A worker's memory over a long run, and through a long Redis outage."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import inputs, report
from benchmarks.bench import Bench
from benchmarks.contenders import CONTENDERS
from testbed.topics import Record


def _large(count):
    for number in range(count):
        yield Record(b'{"id":%d,"data":"%b"}' % (number, os.urandom(495_000).hex().encode())), True


def _watch(bench, running, source, until_share, peaks):
    """Note the highest memory in each tenth of the input."""
    while (share := bench.decided(running) / source.records) < until_share:
        running.require_alive()
        tenth = int(share * 10)
        peaks[tenth] = max(peaks.get(tenth, 0), running.resident_mb())
        time.sleep(0.1)


def _one(bench, title, source, outage_s):
    peaks, during = {}, []
    with bench.start(CONTENDERS["firstseen"], source) as running:
        _watch(bench, running, source, 0.5, peaks)
        running.redis.kill()
        for _ in range(20):
            time.sleep(outage_s / 20)
            during.append(running.resident_mb())
        running.redis.start()
        _watch(bench, running, source, 1, peaks)
        kept = sum(1 for _ in bench.topics.scan(running.job.output))
        assert "Starting another" not in running.process.output, running.process.output
    assert kept == source.kept, f"{kept:,} records came out, not {source.kept:,}"
    tenths = ", ".join(f"{peaks[tenth]:.0f}" for tenth in sorted(peaks))
    return [title, tenths, f"{during[0]:.0f}", f"{during[-1]:.0f}", f"{max(during):.0f}"]


def soak(records, large_records, outage_s):
    with Bench() as bench, ThreadPoolExecutor() as pool:
        sources = {
            f"{records:,} of 250 bytes": bench.fill(inputs.orders(records)),
            f"{large_records:,} of 1 MB": bench.fill(_large(large_records)),
        }
        rows = list(pool.map(lambda item: _one(bench, *item, outage_s), sources.items()))
    report.table(["Records", "Peak MB in each tenth", "Outage: first MB", "Last", "Peak"], rows)
