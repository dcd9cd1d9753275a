"""Going on from what release 0.1.0 left in Redis. It wrote each `redis` of saved_v1.json when given `kept`."""

import json
from pathlib import Path

import pytest

from firstseen import Deduplicator, Message
from testbed.command import firstseen

SAVED = json.loads(Path(__file__).with_name("saved_v1.json").read_text())


def load(redis, case):
    redis.client().mset({key.encode("latin-1"): bytes.fromhex(value) for key, value in case["redis"].items()})


@pytest.mark.parametrize("name", SAVED["pipe"])
def test_pipe(redis, name):
    load(redis, case := SAVED["pipe"][name])
    flags = [*case["flags"].split(), "--redis", redis.url, "--name", "n", "--json"]
    result = firstseen("pipe", *flags, stdin=case["header"] + case["kept"] + case["new"])
    assert result.stdout == case["header"] + case["new"], result.stderr
    assert json.loads(result.stderr.splitlines()[-1])["conflicts"] == 0
    assert firstseen("pipe", *flags, stdin=case["header"] + case["new"]).stdout == case["header"]


@pytest.mark.parametrize("name", SAVED["app"])
def test_deduplicator(redis, name):
    load(redis, case := SAVED["app"][name])
    for start, expected in ((100, case["new"].splitlines()), (200, [])):
        lines = enumerate((case["kept"] + case["new"]).splitlines(), start)
        messages = [Message(line.encode(), b"k", None, case["timestamp"], "t", 0, offset) for offset, line in lines]
        with Deduplicator(**case["settings"], redis=redis.url, name="n") as seen, seen.unique(messages) as fresh:
            assert ([message.value.decode() for message in fresh], fresh.conflicts) == (expected, [])
