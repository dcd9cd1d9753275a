"""The benchmarks' inputs: records, each paired with whether it must be kept."""

import time
from itertools import islice

from testbed.topics import Record
from testbed.workload import events


def orders(count, duplicates=0.1, with_header=False):
    for event in islice(events(duplicates=duplicates), count):
        yield Record(event.value, event.id, [("event-id", event.id)] if with_header else None), not event.retry


def hot_keys(count, keys=10, windows=20):
    """A few keys all the time. Each is kept once in a window, so nearly all copies meet a bucket and not a head."""
    few, turns = list(islice(events(duplicates=0), keys)), count // keys // windows
    start = int(time.time() * 1000) - windows * 3_600_000
    for number in range(count):
        event, turn = few[number % keys], number // keys
        yield Record(event.value, event.id, timestamp=start + turn * 3_600_000 // turns), turn % turns == 0


def recurring(count, keys=10_000):
    """Keys that come back in each new window, with one copy. All but their first keepers go to buckets."""
    few, start = list(islice(events(duplicates=0), keys)), int(time.time() * 1000) - count // keys * 3_600_000
    for number in range(count):
        event, turn = few[number % keys], number // keys
        yield Record(event.value, event.id, timestamp=start + turn * 1_800_000), turn % 2 == 0


def readings(count, devices=100_000):
    """Each device reports in turn, and one reading in three is a change."""
    fleet = [event.value[:-1] for event in islice(events(duplicates=0), devices)]
    for number in range(count):
        turn, device = divmod(number, devices)
        value = b'%b,"level":%d}' % (fleet[device], (turn + device) // 3)
        yield Record(value, b"%d" % device), turn == 0 or (turn + device) % 3 == 0


def backlog(count, span_ms):
    """Orders whose timestamps are spread evenly over a span that ends now."""
    start = int(time.time() * 1000) - span_ms
    for number, event in enumerate(islice(events(reach=1000), count)):
        yield Record(event.value, event.id, timestamp=start + number * span_ms // count), not event.retry
