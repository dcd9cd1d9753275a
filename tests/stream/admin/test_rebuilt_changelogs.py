"""Wherever a replay begins, a window that was rebuilt or upgraded leaves the table right."""

import pytest

from testbed.topics import Record
from tests.stream.pipeline.test_upgrade import released_code

ROWS = range(4)


def life(row):
    """Inserted, deleted, and inserted again."""

    def change(op, lsn):
        return {"op": op, "after": {"id": row}, "source": {"lsn": lsn}, "old": f"{row}-{lsn}"}

    return [Record(value, key=str(row)) for value in (change("c", 1), change("d", 2), None, change("c", 3))]


def whole():
    return [record for row in ROWS for record in life(row)]


def replays():
    """Each row is replayed from another step."""
    return [record for row in ROWS for record in life(row)[row:]]


def table(pipeline, topic):
    return {record.key: record.value for record in pipeline.read(topic)}


@pytest.mark.parametrize("input_is_gone", [False, True])
def test_after_a_rekey(pipeline, operator, redis, input_is_gone):
    flags = ("--preset", "debezium")
    pipeline.send(*whole())
    pipeline.run("--key", "old")
    if input_is_gone:
        pipeline.topics.trim(pipeline.input, pipeline.topics.ends(pipeline.input))
    operator("rekey", *flags, "--yes")
    redis.call("FLUSHALL")  # or the barriers from before the rekey would do the work
    pipeline.send(*replays())
    pipeline.run(*flags)
    assert table(pipeline, pipeline.output) == table(pipeline, pipeline.input)
    # Under the preset, only a tombstone that comes without its delete is published again, and the insert after it.
    assert len(pipeline.read()) == 16 + 2


def test_a_replayed_change_that_was_superseded_brings_the_later_ones_with_it(pipeline, operator):
    pipeline.create(1, {"cleanup.policy": "compact"})
    changes = [Record({"old": old, "new": new}, key="row") for old, new in ("aw", "ax", "by", "bz")]
    pipeline.send(*changes)
    pipeline.run("--key", "old")
    operator("rekey", "--key", "new", "--yes")
    assert operator.json("recover", "--yes")["counts"] == {"superseded": 1, "published": 1}
    pipeline.send(*changes[2:])
    pipeline.run("--key", "new")
    assert [record.json["new"] for record in pipeline.read()] == list("wyz")
    pipeline.send(*changes[1:])
    pipeline.run("--key", "new")
    assert [record.json["new"] for record in pipeline.read()] == list("wyzxyz")


def test_after_an_upgrade(pipeline, tmp_path):
    release = released_code() or pytest.skip("this clone lacks the released commit")
    pipeline.send(*whole())
    pipeline.run("--preset", "debezium", env=release)
    pipeline.send(*replays())
    pipeline.run("--preset", "debezium")
    assert table(pipeline, pipeline.output) == table(pipeline, pipeline.input)
    assert len(pipeline.read()) == 16 + 2
