"""Records with a kept record's key but other content are never just gone."""

import json
import shlex
import time

import pytest

from testbed.command import firstseen
from testbed.topics import Record
from tests.stream.deployments.helpers import findings, having, invoke
from tests.stream.pipeline.test_verdicts import config_of

DAY_MS = 86_400_000


@pytest.fixture
def aside(pipeline):
    return f"firstseen.{pipeline.name}.conflicts"


def test_a_conflict_is_set_aside_for_30_days_counted_everywhere_and_outlives_a_reset(pipeline, aside):
    pipeline.create(1, {"cleanup.policy": "compact", "retention.ms": DAY_MS, "retention.bytes": 10**9})
    created, paid = {"id": 1, "type": "created", "n": 1}, {"id": 1, "type": "paid", "n": 1}
    pipeline.send(Record(created, key="a", timestamp=1000))
    pipeline.run("--key", "id")  # so that the warning must read the original from the input
    pipeline.send(
        Record(created, key="b", timestamp=1500), Record(paid, key="c", headers=[("h", b"1")], timestamp=2000)
    )
    began = time.time() * 1000
    result = pipeline.run("--key", "id")

    assert [record.json for record in pipeline.read()] == [created]
    [conflict] = pipeline.read(aside)
    assert (conflict.key, conflict.json, conflict.headers[0]) == (b"c", paid, ("h", b"1"))
    named = {"duplicate": b"conflict", "timestamp": b"2000", "offset": b"2", "original-offset": b"0"}
    assert {name: dict(conflict.headers)[f"firstseen-{name}"] for name in named} == named
    assert conflict.timestamp >= began
    keeping = {"cleanup.policy": "delete", "retention.ms": str(30 * DAY_MS), "retention.bytes": "-1"}
    assert config_of(pipeline, aside).items() >= keeping.items()
    assert "They differ in type. If they are copies of one event, use --ignore type." in result.stderr
    assert "to the key: --key id --key type\n" in result.stderr
    assert f"other content: 1. They were set aside in {aside}" in result.stdout

    status = json.loads(invoke("status", "--json", "--interval", "1ms", *pipeline.args()).stdout)
    assert status["conflicts"] == 1
    assert [(each["read"], each["duplicate"], each["conflict"]) for each in status["topics"]] == [(3, 2, 1)]
    verified = json.loads(invoke("verify", "--json", *pipeline.args("--key", "id")).stdout)
    assert (verified["lost"], verified["conflicts"]) == (0, 1)
    assert invoke("reset", "--yes", *pipeline.args()).exit_code == 0
    assert pipeline.read(aside) == [conflict]


def test_a_token_does_not_stand_in_for_other_content(pipeline, aside):
    pipeline.send({"id": 1, "n": 1}, {"id": 1, "n": 1}, {"id": 1, "n": 2})
    pipeline.run("--key", "id", "--on-duplicate", "token")
    assert [record.json for record in pipeline.read(aside)] == [{"id": 1, "n": 2}]
    assert invoke("verify", *pipeline.args("--key", "id", "--on-duplicate", "token")).exit_code == 0


def test_a_new_pipeline_refuses_a_key_that_names_no_event_until_it_is_told_what_to_do(pipeline, aside):
    pipeline.send(*({"order": n % 100, "step": n // 100} for n in range(300)))
    refused = pipeline.run("--key", "order", check=False)
    assert refused.returncode == 2
    assert "200 of 300 sampled records" in refused.stderr
    assert {topic for topic in pipeline.topics.names() if pipeline.name in topic} == {pipeline.input}
    assert "200 of 300" in having("failed", findings(*pipeline.args("--key", "order")))["Pipeline"]
    advised = shlex.split(refused.stderr.rpartition("to the key: ")[2])
    for flags in (advised, ["--key", "order", "--ignore", "step"], ["--key", "order", "--on-conflict", "set-aside"]):
        assert not having("failed", findings(*pipeline.args(*flags)))

    assert "They were dropped" in pipeline.run("--key", "order", "--on-conflict", "drop").stdout
    assert aside not in pipeline.topics.names()
    pipeline.run("--key", "order")  # it is no longer new
    assert invoke("verify", *pipeline.args("--key", "order", "--on-conflict", "drop")).exit_code == 0
    assert json.loads(invoke("verify", "--json", *pipeline.args("--key", "order")).stdout)["lost"] == 200


def test_records_a_window_apart_are_no_reason_to_refuse(pipeline):
    pipeline.send(*(Record({"sensor": n % 3, "n": n}, timestamp=1000 * (n + 1)) for n in range(300)))
    assert not having("failed", findings(*pipeline.args("--key", "sensor", "--window", "3s")))
    assert having("failed", findings(*pipeline.args("--key", "sensor", "--window", "4s")))


def test_a_conflicts_topic_that_would_lose_them_is_reported(pipeline, aside):
    pipeline.send({"id": 1})
    pipeline.create(1, {"cleanup.policy": "compact", "retention.ms": DAY_MS}, topic=aside)
    remedy = "Set cleanup.policy=delete on it."
    assert remedy in having("failed", findings(*pipeline.args("--key", "id")))["Topic settings"]
    refused = pipeline.run("--key", "id", check=False)
    assert (refused.returncode, "is compacted" in refused.stderr, remedy in refused.stderr) == (1, True, True)

    pipeline.topics.alter(aside, {"cleanup.policy": "delete"})  # its short retention is the user's own choice
    assert "retention" not in findings(*pipeline.args("--key", "id"))["Topic settings"][1]
    pipeline.run("--key", "id")
    assert config_of(pipeline, aside)["retention.ms"] == str(DAY_MS)


def test_an_event_bus_is_counted_by_topic(pipeline):
    name = pipeline.name
    pipeline.send({"id": 1}, {"id": 1}, {"id": 1, "n": 2}, topic=f"{name}.in.a")
    pipeline.send({"id": 1}, {"id": 2}, topic=f"{name}.in.b")
    flags = ["--name", name, "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
    bus = ["--input-regex", rf"{name}\.in\..", "--output", "{topic}.clean", "--key", "id", "--until-caught-up"]
    summary = json.loads(firstseen("run", *flags, *bus, "--json").stdout)
    assert summary["topics"] == {
        f"{name}.in.a": {"read": 3, "duplicate": 2, "conflict": 1},
        f"{name}.in.b": {"read": 2, "duplicate": 0, "conflict": 0},
    }
    rows = map(str.split, invoke("status", "--interval", "1ms", *flags).stdout.splitlines())
    assert [row[-6:-3] for row in rows if row[:1] == [f"{name}.in.a"]] == [["3", "2", "1"]]
