"""The operator's commands on pipelines with --sliding, --keep and a tolerance for each field."""

import time
from collections import Counter

import pytest

from firstseen.errors import SettingsError
from firstseen.settings import Settings
from testbed.topics import Record

MINUTE = 60_000
BEGAN = int(time.time()) * 1000 - 300 * MINUTE
SLIDING = ("--window", "10m", "--sliding")


def fire(pipeline, minutes, host="a"):
    alerts = ({"id": "disk", "host": host, "at": at} for at in minutes)
    pipeline.send(*(Record(alert, timestamp=BEGAN + int(alert["at"] * MINUTE)) for alert in alerts))


def published(pipeline):
    return [(record.json["host"], record.json["at"]) for record in pipeline.read()]


def verified(operator):
    report = operator.json("verify")
    assert (report["lost"], report["repeated"], report["conflicts"]) == (0, 0, 0)
    return report


def test_a_sliding_window_is_explained_forgotten_and_switched_off(pipeline, operator):
    fire(pipeline, range(120))
    pipeline.run("--key", "id", *SLIDING, "--duplicates", f"{pipeline.name}.copies")
    assert published(pipeline) == [("a", 0)]
    assert verified(operator)["unjudged"] == {}
    assert [operator.fate(offset) for offset in (0, 5, 64)] == [("kept", 0), ("duplicate", 0), ("duplicate", 0)]
    assert "had not been silent" in operator("explain", "--at", f"{pipeline.input}:0:64").stdout
    [story], [listed] = operator.json("explain", "disk")["kept"], operator.json("keys")["keys"]
    assert story["record"]["until"] == listed["until"] == BEGAN + 129 * MINUTE

    operator("forget", "disk")
    fire(pipeline, range(120, 140))
    pipeline.run("--key", "id", *SLIDING)
    assert published(pipeline) == [("a", 0), ("a", 120)]

    fire(pipeline, range(140, 155))
    pipeline.run("--key", "id", "--window", "10m", "--on-conflict", "drop")
    assert published(pipeline)[2:] == [("a", 140), ("a", 150)]
    assert operator.json("verify")["lost"] == 0


def test_rekey_keeps_only_the_chains_that_lead_to_a_published_record(pipeline, operator):
    fire(pipeline, range(0, 60, 5))
    fire(pipeline, range(0, 60, 5), "b")
    pipeline.run("--key", "id", *SLIDING)
    operator("rekey", "--key", "id", "--key", "host", "--yes")
    fire(pipeline, [60])
    fire(pipeline, [60], "b")
    pipeline.run("--key", "id", "--key", "host", *SLIDING)
    assert published(pipeline) == [("a", 0), ("b", 60)]


def test_a_warm_up_keeps_a_firing_alert_quiet(pipeline, operator):
    fire(pipeline, [*(number / 4 for number in range(240)), 69.5, 75, 90])
    pipeline.run("--key", "id", *SLIDING, "--start", BEGAN + 60 * MINUTE, "--warm-up")
    assert published(pipeline) == [("a", 90)]
    verified(operator)


def test_the_best_copy_is_explained_and_a_late_better_one_is_counted(pipeline, operator, topics):
    def heard(frame, *strengths):
        return [Record({"id": frame, "rssi": rssi}, timestamp=BEGAN + at) for at, rssi in enumerate(strengths)]

    pipeline.send(*heard("a", -90, -70, -80))
    worker = pipeline.start("--key", "id", "--keep", "max:rssi", "--hold", "2s")
    operator.feed(worker)
    assert [operator.fate(offset) for offset in range(3)] == [("duplicate", 1), ("kept", 1), ("duplicate", 1)]
    assert "was the better copy" in operator("explain", "--at", f"{pipeline.input}:0:0").stdout

    operator.feed(worker, *heard("b", -90, -70), *heard("a", -60), {"rssi": 0})
    assert worker.stop().returncode == 0
    assert [record.json["rssi"] for record in pipeline.read()] == [-70, -70, 0]
    assert "1 dropped copies were better" in " ".join(verified(operator)["notes"])


def test_the_best_copy_wins_in_a_backlog_that_overflows_the_hold(pipeline, topics):
    """The client reads a little of each partition, and then stays in one."""
    partitions, frames, behind = 3, 4000, 20
    pipeline.create(partitions)
    heard = (
        Record({"id": f"{at}:{frame}", "rssi": rssi, "raw": "a" * 10_000}, partition=at, timestamp=BEGAN + number)
        for number in range(frames + behind)
        for at in range(partitions)
        for frame, rssi in ((number, -90), (number - behind, -70))
        if 0 <= frame < frames
    )
    topics.send(pipeline.input, heard, {"compression.codec": "lz4"})
    pipeline.run("--key", "id", "--keep", "max:rssi", "--hold", "50ms")
    assert Counter(record.json["rssi"] for record in pipeline.read()) == {-70: partitions * frames}


def test_a_tolerance_for_each_field_is_explained(pipeline, operator):
    pipeline.send(*({"id": 1, "volts": volts, "temp": temp} for volts, temp in [(3.3, 20), (3.305, 20.4), (3.35, 20)]))
    pipeline.run("--key", "id", "--mode", "changes", "--tolerance", "volts=0.01", "--tolerance", "temp=0.5")
    assert [operator.fate(offset) for offset in range(3)] == [("kept", 0), ("duplicate", 0), ("kept", 2)]
    verified(operator)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"keep": "last"}, "Add --hold"),
        ({"hold": "1s"}, "Say which is better"),
        ({"keep": "last", "hold": "6s"}, "at most 5s"),
        ({"keep": "last", "hold": "1s", "grace": "3s"}, "quarter of --grace"),
        ({"keep": "last", "hold": "1s", "mode": "changes"}, "keeps every changed value"),
        ({"keep": "last", "hold": "1s", "store": "bloom", "expected_keys": 9}, "--store compact"),
        ({"keep": "last", "hold": "1s", "conflicts": "c"}, "none is a conflict"),
        ({"sliding": True, "store": "compact"}, "--store exact"),
    ],
)
def test_what_cannot_work_on_a_topic_is_refused(given, message):
    with pytest.raises(SettingsError, match=message):
        Settings(input="a", output="b", key="id", **given).require_pipeline()
