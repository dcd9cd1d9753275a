"""How long output pauses after Redis restarts from disk, by the number of keys that it holds."""

import time

from benchmarks import inputs, report
from benchmarks.bench import Bench
from benchmarks.contenders import firstseen
from testbed.topics import Record
from testbed.waiting import wait_until

_PATIENCE_S = 3600
_LOST = 5000
KINDS = {
    "exact": (),
    "compact": ("--store", "compact"),
    "bloom": ("--store", "bloom", "--expected-keys", "10000000"),
    "changes": ("--mode", "changes"),
    "sliding": ("--sliding",),
}


def failover(records, only):
    rows = []
    with Bench() as bench:
        for count in records:
            source = bench.fill(inputs.orders(count))
            for kind in only:
                with bench.start(firstseen("--key", "id", "--window", "1d", *KINDS[kind]), source) as running:
                    rows.append([kind, f"{source.kept:,}", f"{_pause_s(bench, running, source):.1f}"])
                report.note(str(rows[-1]))
    report.table(["Store", "Keys", "Seconds after a restart from disk"], rows)


def _pause_s(bench, running, source):
    """From Redis answering until new records are committed."""
    redis = running.redis

    def send(count):
        numbers = range(source.records, source.records + count)
        bench.topics.send(source.topic, (Record({"id": f"fresh-{number}"}, key=str(number)) for number in numbers))
        source.records += count

    def catch_up():
        began = time.monotonic()
        wait_until(lambda: bench.decided(running) >= source.records, _PATIENCE_S, "the pipeline to catch up")
        return time.monotonic() - began

    catch_up()
    redis.call("BGSAVE")
    wait_until(lambda: not redis.call("INFO", "persistence")["rdb_bgsave_in_progress"], _PATIENCE_S, "the snapshot")
    send(_LOST)
    catch_up()
    redis.kill()
    send(100)
    redis.start()
    return catch_up()
