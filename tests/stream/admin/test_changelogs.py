"""A changelog's output ends as its input does, also across a restart, a warm-up, `rekey` and `recover`."""

import time

import pytest

from testbed.topics import Record

BY_ID, PRESET = ("--key", "id"), ("--preset", "debezium")
T = Record(None, key="row")


def change(number, operation="u", row="row", at=None):
    """`at` is when the database made it, and when it is first sent."""
    source = {"lsn": number} | ({"ts_ms": at} if at else {})
    return Record({"id": number, "op": operation, "source": source}, key=row, timestamp=at)


HISTORY = [change(1, "c"), change(2, "d"), T, change(3, "c")]


def ids(pipeline):
    return [record.value and record.json["id"] for record in pipeline.read()]


def verified(operator):
    report = operator.json("verify")
    return not (report["findings"] or report["unjudged"])


def story(operator, key):
    kept = operator.json("explain", key)["kept"]
    return [(int(each["record"]["place"].rpartition(":")[2]), each["state"], each["undone_by"]) for each in kept]


def counted(operator):
    (topic,) = operator.json("status", status=1)["topics"]
    return topic["read"], topic["duplicate"]


def test_a_replay_across_a_delete_by_an_id(pipeline, operator):
    pipeline.send(*HISTORY, *HISTORY, HISTORY[3])
    pipeline.run(*BY_ID)
    assert ids(pipeline) == [1, 2, None, 3] * 2
    assert verified(operator)

    assert [operator.fate(offset) for offset in (3, 4, 6, 7, 8)] == [
        ("kept", 3), ("republished", 0), ("tombstone",), ("republished", 3), ("duplicate", 7),
    ]  # fmt: skip
    said = operator("explain", "--at", f"{pipeline.input}:0:4").stdout
    assert f"copy of {pipeline.input}:0:0" in said
    assert f"at {pipeline.input}:0:2 had undone" in said
    assert story(operator, 3) == [(3, "live", None), (7, "republished", None)]
    assert story(operator, 1) == [(0, "live", f"{pipeline.input}:0:7"), (4, "republished", None)]
    assert "its next copy is published" in operator("explain", 1).stdout
    assert operator.keys() == ["1", "2", "3"]
    assert counted(operator) == (9, 1)


def test_a_replay_across_a_delete_with_the_preset(pipeline, operator):
    pipeline.send(*HISTORY, *HISTORY)
    pipeline.run(*PRESET)
    assert ids(pipeline) == [1, 2, None, 3]
    assert verified(operator)

    assert [operator.fate(offset) for offset in (2, 6, 7)] == [("kept", 2), ("duplicate", 2), ("duplicate", 3)]
    listed = operator.keys()
    (tombstone,) = (key for key in listed if key.endswith("|tombstone"))
    assert story(operator, tombstone) == [(2, "live", None)]
    assert counted(operator) == (8, 4)


def test_a_replay_that_straddles_the_end_of_the_window(pipeline, operator):
    began = int(time.time() * 1000) - 70_000
    first = [change(1, at=began), change(2, at=began + 50_000)]
    pipeline.send(*first, *(Record(each.value, each.key, timestamp=began + 70_000) for each in first))
    pipeline.run(*PRESET, "--window", "60s")
    assert ids(pipeline) == [1, 2, 1, 2]
    assert verified(operator)


def test_with_an_id_and_a_time_a_compacted_output_survives_an_old_replay(pipeline, operator):
    now, flags = int(time.time() * 1000), (*BY_ID, "--time", "source.ts_ms", "--window", "60s")
    old, new = (Record(change(number, at=now - age).value, "row") for number, age in ((1, 70_000), (2, 20_000)))
    pipeline.create(1, {"cleanup.policy": "compact"}, topic=pipeline.output)
    pipeline.send(old, new)
    pipeline.run(*flags)
    operator("forget", 1)  # as if its claim had expired
    pipeline.send(old, new)
    pipeline.run(*flags)
    assert ids(pipeline) == [1, 2, 1, 2]


def test_in_mode_changes_a_value_comes_again_after_a_tombstone(pipeline, operator):
    pipeline.send(change(1), change(1), T, change(1), change(1))
    pipeline.run(*BY_ID, "--mode", "changes")
    assert ids(pipeline) == [1, None, 1]
    assert verified(operator)
    assert [operator.fate(offset) for offset in range(1, 5)] == [
        ("duplicate", 0), ("tombstone",), ("kept", 3), ("duplicate", 3),
    ]  # fmt: skip


def test_in_mode_changes_the_reading_after_a_late_one_is_explained(pipeline, operator):
    def reading(value, at):
        return Record({"id": 1, "v": value, "at": 1_700_000_000 + at}, key="row")

    flags = (*BY_ID, "--mode", "changes", "--compare", "v", "--time", "at")
    pipeline.send(reading("V", 5), reading("V", 6), reading("U", 1))
    pipeline.run(*flags)
    assert [operator.fate(offset) for offset in range(3)] == [("kept", 0), ("duplicate", 0), ("late",)]
    assert story(operator, 1) == [(0, "live", "a late reading")]
    pipeline.send(reading("V", 7), reading("V", 8), T)
    pipeline.run(*flags)
    assert [operator.fate(offset) for offset in (1, 3, 4)] == [("duplicate", 0), ("kept", 3), ("duplicate", 3)]
    assert story(operator, 1)[-1] == (3, "live", f"{pipeline.input}:0:5")


def test_a_mysql_transaction_that_makes_a_change_twice_across_a_restart(pipeline, operator):
    def transaction(file, start):
        steps = [*((f"other{n}", "AB") for n in range(3)), ("row", "AB"), *((f"more{n}", "AB") for n in range(40))]
        return [
            Record({"op": "u", "before": a, "after": b, "source": {"gtid": "u:7", "file": file, "pos": at}}, key=row)
            for at, (row, (a, b)) in enumerate([*steps, ("row", "BA"), ("row", "AB")], start)
        ]

    changes = transaction("a.1", 70)
    pipeline.send(*changes[:-1])
    pipeline.run(*PRESET)
    pipeline.send(changes[-1], *changes, *transaction("b.5", 900)[:-2])
    pipeline.run(*PRESET)
    # The second change from A to B is a barrier, so the replay takes that one row through its last steps again.
    assert [record.json for record in pipeline.read()] == [each.value for each in (*changes, *changes[-2:])]
    last = len(changes) - 1
    assert [operator.fate(offset) for offset in (last, last + 1)] == [("republished", 3), ("duplicate", 0)]
    assert verified(operator)


def test_a_mysql_failover_in_the_middle_of_a_transaction(pipeline, operator):
    def sent(file, start, stop):
        steps = list(enumerate([("u:7", "AB"), ("u:7", "BA"), ("u:7", "AB"), ("u:8", "BC")], 70))[start:stop]
        return [
            Record({"op": "u", "before": a, "after": b, "source": {"gtid": gtid, "file": file, "pos": at}}, key="row")
            for at, (gtid, (a, b)) in steps
        ]

    for records, states in [
        (sent("a.1", 0, 2), "BA"),
        (sent("b.5", 2, 3), "BAB"),
        (sent("b.5", 3, 4) + sent("b.5", 0, 2) + sent("c.2", 2, 4), "BABCABC"),
    ]:
        pipeline.send(*records)
        pipeline.run(*PRESET)
        assert "".join(record.json["after"] for record in pipeline.read()) == states
    assert verified(operator)


@pytest.mark.parametrize("mode", ["first", "changes"])
def test_a_warm_up_knows_of_tombstones(pipeline, operator, mode):
    other = change(9, row="other")
    pipeline.send(change(1), T, other)
    pipeline.run(*BY_ID, "--mode", mode, "--start", "latest", "--warm-up")
    pipeline.send(change(1), change(1), other)
    pipeline.run(*BY_ID, "--mode", mode)
    assert ids(pipeline) == [1]
    assert verified(operator)


@pytest.mark.parametrize(
    ("before", "after", "published"),
    [
        (HISTORY, HISTORY, []),
        (HISTORY[:2], [T, *HISTORY], [None, 3]),
        ([*HISTORY, HISTORY[0]], HISTORY[1:], [2, None, 3]),
    ],
    ids=["between replays", "after a delete", "in a replay"],
)
def test_a_warm_up_with_the_preset(pipeline, operator, before, after, published):
    pipeline.send(*before)
    pipeline.run(*PRESET, "--start", "latest", "--warm-up")
    pipeline.send(*after)
    pipeline.run(*PRESET)
    assert ids(pipeline) == published
    assert verified(operator)


@pytest.mark.parametrize(("mode", "trimmed"), [("first", False), ("first", True), ("changes", False)])
def test_rekey_knows_of_tombstones(pipeline, operator, mode, trimmed):
    other = change(9, row="other")
    pipeline.send(change(1), T, other)
    pipeline.run("--key", "record:value")
    if trimmed:
        pipeline.topics.trim(pipeline.input, {0: 3})
    operator("rekey", *BY_ID, "--mode", mode, "--yes")
    pipeline.send(change(1), change(1), other)
    pipeline.run(*BY_ID, "--mode", mode)
    assert ids(pipeline) == [1, None, 9, 1]
    operator("verify")


def test_rekey_from_the_preset_makes_its_tombstones_barriers(pipeline, operator):
    pipeline.send(*HISTORY[:3])
    pipeline.run(*PRESET)
    operator("rekey", *BY_ID, "--yes")
    pipeline.send(HISTORY[0])
    pipeline.run(*BY_ID)
    assert ids(pipeline) == [1, 2, None, 1]


def test_rekey_to_the_preset_in_the_middle_of_a_replay(pipeline, operator):
    pipeline.send(*HISTORY, *HISTORY[:3])
    pipeline.run(*BY_ID)
    operator("rekey", *PRESET, "--yes")
    pipeline.send(HISTORY[3])
    pipeline.run(*PRESET)
    assert ids(pipeline) == [1, 2, None, 3] * 2


def test_a_recovered_tombstone_is_a_barrier(pipeline, operator):
    flags = (*BY_ID, "--dead-letters", f"{pipeline.name}.letters")
    pipeline.create(1, {"message.timestamp.before.max.ms": 600_000}, topic=pipeline.output)
    pipeline.send(change(1), Record(None, key="row", timestamp=int(time.time() * 1000) - 900_000))
    pipeline.run(*flags)
    pipeline.topics.alter(pipeline.output, {"message.timestamp.before.max.ms": 2**63 - 1})
    assert ids(pipeline) == [1]
    operator("recover", "--yes")
    pipeline.send(change(1), change(1))
    pipeline.run(*flags)
    assert ids(pipeline) == [1, None, 1]
