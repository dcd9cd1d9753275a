"""Input that is small in Kafka and huge in memory."""

import contextlib
import random

import psutil
import pytest

from testbed.topics import Record

LIMIT_BYTES = 500 * 10**6
ORDINARY = 3000  # these come first, so that the reader has settled on large batches


def unpacking_5000_fold():
    padding = random.Random(1).randbytes(30).hex().encode() + b"a" * 900_000  # about 180 bytes in a batch of its own
    return (b'{"id":"heavy%d","padding":"%b"}' % (number % 20, padding) for number in range(700))


def with_5000_headers():
    headers = [(f"h{number % 10}", b"vv") for number in range(5000)]
    return (Record({"id": f"heavy{number % 20}"}, headers=headers) for number in range(1200))


@pytest.mark.parametrize("heavy", [unpacking_5000_fold, with_5000_headers])
def test_a_worker_stays_under_500_mb(pipeline, heavy):
    pipeline.send(*({"id": number} for number in range(ORDINARY)))
    pipeline.topics.send(pipeline.input, heavy(), {"compression.codec": "zstd", "queue.buffering.max.kbytes": 65_536})
    run, sizes = pipeline.start("--key", "id", "--until-caught-up"), []

    def ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            sizes.extend(psutil.Process(pid).memory_info().rss for pid in run.workers())
        return not run.running

    run.wait_until(ended)
    assert run.wait().returncode == 0
    assert len(pipeline.read()) == ORDINARY + 20
    print(f"At most {max(sizes) / 1e6:.0f} MB")
    assert max(sizes) < LIMIT_BYTES
