"""Going on from the state that earlier releases saved.

Release 0.1.0 wrote each `redis` of saved_v1.json when given `kept`. Release 0.2.0 is run from this clone's history.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from firstseen import Deduplicator, Message
from testbed.accounts import account_event
from testbed.command import firstseen
from testbed.registry import MockRegistry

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


def sample(job, replica, at):
    return json.dumps({"labels": {"job": job, "replica": replica}, "at": at}) + "\n"


@pytest.mark.parametrize(
    ("flags", "header", "kept", "new"),
    [
        ("--format csv --key email --key at --fold-case", "email,at,v\n", "A@x,5,1\nb@x,0,1\n", "b@x,0,2\nc@x,5,1\n"),
        ("--key labels --key at --ignore labels.replica", "", sample("a", 1, 5), sample("b", 1, 5)),
    ],
)
def test_pipe_after_release_0_2(release_0_2, tmp_path, flags, header, kept, new):
    flags = ["pipe", *flags.split(), "--state", tmp_path / "state", "--json"]
    assert firstseen(*flags, stdin=header + kept, env=release_0_2).stdout == header + kept
    result = firstseen(*flags, stdin=header + kept + new + new)
    assert result.stdout == header + new, result.stderr
    assert "--ignore has changed" not in result.stderr
    assert json.loads(result.stderr.splitlines()[-1])["conflicts"] == 0


RELEASED_CONSUMER = """
import ast, sys, firstseen
consumers, values = ast.literal_eval(sys.argv[1])
for options in consumers:
    with firstseen.Deduplicator(**options).unique(map(firstseen.Message, values)) as fresh:
        assert len(list(fresh)) == 2
"""


def test_deduplicator_after_release_0_2(release_0_2, redis):
    with MockRegistry() as registry:
        names = [("Locked", "a"), ("Locked", "b"), ("Locked", "c"), ("Unlocked", "c")]
        *old, locked, unlocked = (account_event(registry, "accounts-value", *each) for each in names)
        common = {"format": "avro", "schema_registry": registry.url, "redis": redis.url}
        consumers = [common | {"key": key, "name": key[0]} for key in ("record:value", "account")]
        command = [sys.executable, "-c", RELEASED_CONSUMER, repr((consumers, old))]
        subprocess.run(command, env=os.environ | release_0_2, check=True)
        for options, expected in zip(consumers, [([locked, unlocked], []), ([locked], [unlocked])]):
            with Deduplicator(**options) as seen, seen.unique(map(Message, [*old, locked, unlocked, locked])) as fresh:
                assert ([each.value for each in fresh], [each.value for each in fresh.conflicts]) == expected
