"""A pipeline that release 0.1.0 ran goes on under this code, with nothing lost or repeated.

The release is taken from git. `released.json` has what it stored for the same records, so that a clone without that
commit runs the same cases.
"""

import json
import struct
import subprocess
import time
import zlib
from collections import Counter
from pathlib import Path

import msgpack
import pytest
from confluent_kafka import TopicCollection

from testbed.command import firstseen
from testbed.releases import RELEASES, released_source
from testbed.topics import Record, results

RELEASE = RELEASES["0.1.0"]
GOLDEN = Path(__file__).with_name("released.json")
ROW = struct.Struct("<IQqI")


def mysql(row, position, file="bin.1"):
    source = {"file": file, "pos": position, "gtid": f"server:{position}", "server_id": 1, "table": "t"}
    return Record({"op": "c", "after": {"id": row}, "source": source}, key={"id": row})


def converted(row):
    event = {"source": "/debezium/postgresql/db", "id": "name:db;lsn:7;txId:3", "iodebeziumop": "c"}
    return Record(event | {"data": {"after": {"id": row}}}, key={"id": row})


def customer(email, name):
    return Record({"email": email, "name": name}, key=name)


CUSTOMERS = [customer("a@x", "Ann"), customer("N/A", "Bob")]
MORE_CUSTOMERS = [customer("N/A", "Cy"), customer("d@x", "Di")]
# The flags, what the release publishes, and what is new afterwards. Then copies of the former are sent too.
CASES = {
    "placeholder": (["--key", "email"], CUSTOMERS, MORE_CUSTOMERS),
    "hashed": (["--key", "email", "--hash-keys"], CUSTOMERS, MORE_CUSTOMERS),
    "changes": (["--key", "email", "--mode", "changes"], CUSTOMERS, MORE_CUSTOMERS),
    "debezium": (["--preset", "debezium"], [mysql(1, 10), mysql(2, 20)], [mysql(3, 30)]),
    "cloudevents": (["--preset", "cloudevents"], [converted(1)], [converted(2), converted(3)]),
}


def released_code():
    """The environment that runs the release, or None if this clone lacks it."""
    try:
        return {"PYTHONPATH": str(released_source(RELEASE))}
    except (OSError, subprocess.CalledProcessError):
        return None


@pytest.fixture(scope="module")
def release():
    return released_code() or pytest.skip(f"this clone lacks commit {RELEASE}")


def stored(pipeline, kind):
    return [msgpack.unpackb(record.value) for record in pipeline.read(f"firstseen.{pipeline.name}.{kind}")]


def summary(pipeline):
    """What the release stored, less all that differs from run to run: topic ids and times."""
    (entry,) = stored(pipeline, "journal")
    rows = [[ROW.unpack_from(row)[1], ROW.unpack_from(row)[3], row[32:].hex()] for row in entry["rows"]]
    keys = [key.hex() for key in entry["keys"]]
    return {"meaning": stored(pipeline, "epochs")[0]["meaning"], "kind": entry["kind"], "keys": keys, "rows": rows}


def store_as_released(pipeline, golden):
    """Leave the topics as the release did, after it had published all the input."""
    internal = {kind: f"firstseen.{pipeline.name}.{kind}" for kind in ("journal", "marks", "epochs")}
    for kind, name in internal.items():
        pipeline.create(1, {"cleanup.policy": "compact" if kind == "marks" else "delete"}, topic=name)
    described = results(pipeline.topics.admin.describe_topics(TopicCollection([pipeline.input, *internal.values()])))
    ids = {name: str(topic.topic_id) for name, topic in described.items()}
    sent, now, checksum = (
        pipeline.read(pipeline.input),
        int(time.time() * 1000),
        zlib.crc32(ids[pipeline.input].encode()),
    )
    mark = {"kind": "mark", "topic": pipeline.input, "topic_id": ids[pipeline.input], "partition": 0, "caught_up": now}
    creation = {"starts": [mark | {"v": 1, "offset": 0}], "horizon": now, "attempt": "a"}
    creation |= {"journal_id": ids[internal["journal"]], "marks_id": ids[internal["marks"]]}
    shared = {"input": [pipeline.input], "output": pipeline.output, "window": 3_600_000, "grace": 120_000}
    epoch = {"at": now, "server": "", "evicted": 0, "meaning": golden["meaning"], "shape": shared | {"store": "exact"}}
    rows = [
        ROW.pack(checksum, offset, sent[offset].timestamp, fingerprint)
        + (struct.pack("<q", sent[offset].timestamp) + bytes.fromhex(reading) if reading else b"")
        for offset, fingerprint, reading in golden["rows"]
    ]
    keys = list(map(bytes.fromhex, golden["keys"]))
    for kind, key, fields in (
        ("epochs", None, epoch | {"reason": "origin", "origin": creation}),
        ("epochs", None, epoch | {"reason": "created"}),
        ("journal", None, {"kind": golden["kind"], "epoch": 1, "at": now, "keys": keys, "rows": rows}),
        ("marks", f"{ids[pipeline.input]}:0", mark | {"offset": len(sent)}),
    ):
        pipeline.send(Record(msgpack.packb({"v": 1} | fields), key=key), topic=internal[kind])
    pipeline.send(*sent, topic=pipeline.output)
    pipeline.topics.move_group(pipeline.name, pipeline.input, {0: len(sent)})


def goes_on(pipeline, flags, old, new):
    pipeline.send(*old, *new, *new)
    assert "Taking over" in pipeline.run(*flags).stderr
    assert [record.json for record in pipeline.read()] == [record.value for record in (*old, *new)]


@pytest.mark.parametrize("case", CASES)
def test_after_the_release_itself(pipeline, release, case):
    flags, old, new = CASES[case]
    pipeline.send(*old)
    pipeline.run(*flags, env=release)
    assert {epoch["v"] for epoch in stored(pipeline, "epochs")} == {1}
    assert summary(pipeline) == json.loads(GOLDEN.read_text())[case]
    goes_on(pipeline, flags, old, new)


@pytest.mark.parametrize("case", CASES)
def test_after_what_the_release_stored(pipeline, case, tmp_path):
    if case != "debezium" and released_code():
        pytest.skip("the release itself runs this case")
    flags, old, new = CASES[case]
    pipeline.send(*old)
    store_as_released(pipeline, json.loads(GOLDEN.read_text())[case])
    goes_on(pipeline, flags, old, new)


def test_claims_outlast_the_upgrade_where_kafka_has_deleted_their_records(pipeline, release):
    pipeline.send(*({"id": n} for n in range(50)))
    pipeline.run("--key", "id", env=release)
    for topic in (pipeline.input, pipeline.output):
        pipeline.topics.trim(topic, pipeline.topics.ends(topic))
    assert firstseen("forget", "7", *pipeline.args()).returncode == 0
    pipeline.send({"id": 7}, {"id": 8})
    pipeline.run("--key", "id")
    assert [record.json["id"] for record in pipeline.read()] == [7]
    assert "Taking over" not in pipeline.run("--key", "id").stderr


@pytest.mark.parametrize("mode", ["first", "changes"])
def test_a_tombstone_from_before_the_upgrade_is_a_barrier(pipeline, release, mode):
    flags, insert, other = ("--key", "id", "--mode", mode), Record({"id": 1}, key="a"), Record({"id": 2}, key="b")
    pipeline.send(insert, Record(None, key="a"), other)
    pipeline.run(*flags, env=release)
    pipeline.send(insert, insert, other)
    pipeline.run(*flags)
    assert [record.value and record.json["id"] for record in pipeline.read()] == [1, None, 2, 1]


@pytest.mark.parametrize(("replayed", "again"), [(0, []), (2, []), (3, [None, 3])])
def test_a_debezium_replay_across_the_upgrade(pipeline, release, replayed, again):
    """The release publishes a replayed tombstone, so then the insert after it must come again."""
    history = [
        Record(op and {"op": op, "source": {"lsn": lsn}}, key="a")
        for op, lsn in zip(("c", "d", None, "c"), (1, 2, 0, 3))
    ]
    pipeline.send(*history, *history[:replayed])
    pipeline.run("--preset", "debezium", env=release)
    pipeline.send(*history[replayed:])
    pipeline.run("--preset", "debezium")
    assert [record.value and record.json["source"]["lsn"] for record in pipeline.read()] == [1, 2, None, 3, *again]
    assert firstseen("verify", *pipeline.args("--preset", "debezium")).returncode == 0


def test_in_a_rolling_upgrade_the_new_instances_stand_by(pipeline, release):
    def changes(rows):
        return [mysql(row, 10 + row) for row in rows]

    def published():
        return Counter(record.json["after"]["id"] for record in pipeline.read())

    flags = ("--preset", "debezium")
    pipeline.create(4)
    old = pipeline.start(*flags, "--workers", 2, env=release)
    pipeline.send(*changes(range(100)))
    old.wait_until(lambda: pipeline.output in pipeline.topics.names() and len(published()) == 100)
    new, sent = [pipeline.start(*flags) for _ in range(2)], 100
    for each in new:
        each.wait_for("Standing by")
    pipeline.send(*changes(range(80, sent)))
    assert pipeline.run(*flags, env=release).returncode == 0  # the standbys have written nothing that it cannot read
    assert "Finish the upgrade first" in firstseen("recover", "--yes", *pipeline.args()).stderr
    assert old.stop().returncode == 0
    new[0].wait_until(lambda: any("Restored" in each.output for each in new))
    assert sum("Taking over" in each.output for each in new) == 1
    assert "upgrade this worker" in pipeline.run(*flags, env=release, check=False).stderr
    pipeline.send(*changes(range(sent + 5)))
    ends = pipeline.topics.ends(pipeline.input)
    new[0].wait_until(lambda: pipeline.topics.committed(pipeline.name, pipeline.input) == ends)
    assert published() == Counter(range(sent + 5))
