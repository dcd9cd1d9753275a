"""Right and wrong outputs of changelogs, written by the test under a group's offsets."""

from dataclasses import replace

import pytest

from testbed.releases import RELEASES, released_source
from testbed.topics import Record

T = 1_700_000_000_000
PRESET = {"key": (), "preset": "debezium"}
CHANGES = {"mode": "changes", "compare": "v"}


def history(text, seconds=None, same_timestamps=False):
    """One Kafka key. `T` is a tombstone, `d2` a delete with the id 2, and `u1` any other change."""
    records = []
    for at, word in zip(seconds or range(100), text.split()):
        number = 0 if word == "T" else int(word[1:])
        source = {"lsn": number, "ts_ms": T + (seconds[number - 1] if seconds else number) * 1000}
        value = {"id": number, "op": word[0], "source": source} if number else None
        records.append(Record(value, key="row", timestamp=T + (number if same_timestamps else at) * 1000))
    return records


@pytest.fixture
def judged(pipeline, topics, report):
    """Publish the records at these offsets, and return each finding's kind and input offset, and the doubts."""

    def run(inputs, published, config=None, **settings):
        pipeline.create(config=config)
        pipeline.send(*inputs)
        pipeline.send(*(inputs[offset] for offset in published), topic=pipeline.output)
        topics.move_group(pipeline.name, pipeline.input, topics.ends(pipeline.input))
        found = report(**{"window": "60s"} | settings)
        return sorted((each.kind, int(each.input.split(":")[2])) for each in found.findings), dict(found.unjudged)

    return run


REPLAYED = "u1 d2 T u3 u1 d2 T u3"


@pytest.mark.parametrize(
    ("text", "published", "settings", "findings"),
    [
        (REPLAYED, range(8), {}, []),
        (REPLAYED, [0, 1, 2, 3, 6], {}, [("lost", 4), ("lost", 5), ("lost", 7)]),
        ("u1 T u1 u1", range(3), {}, []),
        ("u1 T u1 u1", range(4), {}, [("repeated", 3)]),
        ("T u1 u2 u1 u2", range(3), {}, []),
        ("T u1 u1", range(3), {}, [("repeated", 2)]),
        ("u1 u2 T u2 u1 u2", range(6), {}, []),
        (REPLAYED, range(4), PRESET, []),
        (REPLAYED, [0, 1, 3], PRESET, [("lost", 2), ("lost", 6)]),
        (REPLAYED, [0, 1, 2, 3, 7], PRESET, [("repeated", 7)]),
        (REPLAYED, [0, 1, 2, 3, 6], PRESET, [("lost", 7)]),
        (REPLAYED, [0, 1, 2, 3, 6, 7], PRESET, []),
        ("d1 d1 T", [0, 2], PRESET, []),
        ("d1 T u2 T", [0, 1, 2], PRESET, [("lost", 3)]),
    ],
)
def test_copies_across_a_delete(judged, text, published, settings, findings):
    assert judged(history(text), published, **settings) == (findings, {})


def test_identical_copies_across_a_delete(judged):
    assert judged(history(REPLAYED, same_timestamps=True), range(8)) == ([], {})


def test_another_kafka_keys_tombstone_excuses_nothing(judged):
    first, again = history("u1 u1")
    assert judged([first, Record(None, key="other", timestamp=T), again], range(3)) == ([("repeated", 2)], {})


@pytest.mark.parametrize(("published", "findings"), [(range(4), []), (range(3), [("lost", 3)])])
def test_a_replay_that_straddles_the_end_of_the_window(judged, published, findings):
    assert judged(history("u1 u2 u1 u2", [0, 50, 70, 70]), published, **PRESET) == (findings, {})


def test_a_row_of_a_compacted_topic_that_ends_with_an_old_change(judged):
    records = history("u1 u2 u1 u2", [0, 50, 70, 70])
    assert judged(records, range(3), {"cleanup.policy": "compact"}) == ([("lost", 3)], {})


def test_a_copy_behind_a_replayed_record_with_no_key(judged):
    keyless, (change,) = Record({"op": "r"}, key="row", timestamp=T), history("u1")
    assert judged([keyless, change] * 2, range(4), **PRESET) == ([], {})


def test_a_replay_that_has_not_ended(judged):
    assert judged(history("u1 u2 u1"), range(2), **PRESET) == ([], {"replay_unfinished": 1})


def events(text, seconds=None, *, has_keys=True, position="pos"):
    """`cA1` inserts the state A at position 1, `uB1` updates the row to B, and `t.2` truncates."""
    records, made = [], {}
    for at, (operation, state, number) in zip(seconds or range(100), text.split()):
        source = {position: int(number), "ts_ms": made.setdefault(number, T + at * 1000)}
        key = "row" if has_keys and operation != "t" else None
        records.append(Record({"op": operation, "after": state, "source": source}, key, timestamp=T + at * 1000))
    return records


TWICE = events("uB1 uA1 uB1")
TWINS = events("cA1 cA1", has_keys=False)
TRUNCATE_FIRST = events("t.1 cA2 t.1 cA2", [0, 50, 70, 70])
TRUNCATE_LAST = events("cA1 t.2 cA1 t.2", has_keys=False, position="lsn")


@pytest.mark.parametrize("records", [TWICE, TWINS, TRUNCATE_FIRST, TRUNCATE_LAST])
@pytest.mark.parametrize("drops_the_last", [False, True])
def test_changes_that_only_look_like_copies(judged, records, drops_the_last):
    last = len(records) - 1
    assert judged(records, range(last + 1 - drops_the_last), **PRESET) == ([("lost", last)] * drops_the_last, {})


def test_a_change_made_twice_in_the_cloudevents_of_debeziums_converter(pipeline, report):
    event = {"source": "/debezium/mysql/shop", "id": "name:shop;file:bin.1;pos:700", "iodebeziumop": "u"}
    changes = [Record(event | {"data": {"after": state}}, "row") for state in "BABB"]
    pipeline.send(*changes[:2], Record(None, "other"))
    pipeline.run("--preset", "cloudevents")
    pipeline.send(*changes[2:])
    pipeline.run("--preset", "cloudevents")
    assert [record.json["data"]["after"] for record in pipeline.read() if record.value] == list("BAB")
    assert report(key=(), preset="cloudevents").findings == []


def test_what_release_0_2_0_lost_is_found_and_its_window_goes_on(pipeline, report):
    cases, flags = [TWICE, TWINS, TRUNCATE_FIRST, TRUNCATE_LAST], ("--preset", "debezium", "--window", "60s")
    pipeline.create(len(cases) + 1)
    for number, records in enumerate(cases):
        pipeline.send(*(replace(each, value=each.value | {"case": number}, partition=number) for each in records))

    def change(operation, state, kafka_key, **source):
        return Record({"op": operation, "after": state, "source": source}, kafka_key, partition=len(cases))

    # These had another key in that release, or none. The last transaction is still under way.
    truncate, ticdc = change("t", None, None, gtid="u:1", file="a", pos=4), change("c", "A", "1", pos=0, commit_ts=7)
    twice = [change("u", state, "2", gtid="u:2", file="a", pos=9) for state in "BAB"]
    pipeline.send(truncate, ticdc, *twice[:2])
    pipeline.run(*flags, env={"PYTHONPATH": str(released_source(RELEASES["0.2.0"]))})
    lost = [("lost", f"{pipeline.input}:{number}:{len(records) - 1}") for number, records in enumerate(cases)]
    assert sorted((each.kind, each.input) for each in report(window="60s", **PRESET).findings) == lost

    pipeline.send(twice[2], ticdc, change("t", None, None, gtid="u:1", file="b", pos=40), ticdc)
    pipeline.run(*flags)
    published = [(each.json["op"], each.json["after"]) for each in pipeline.read() if each.partition == len(cases)]
    # The second change to B is a barrier, so the truncate comes out again, and after it the insert.
    assert published[4:] == [("u", "B"), ("t", None), ("c", "A")]


def readings(*pairs):
    return [
        Record(v and {"id": 1, "v": v, "at": T + at}, key="row", timestamp=T + n) for n, (v, at) in enumerate(pairs)
    ]


@pytest.mark.parametrize("second", [(None, 0), ("U", 1)], ids=["tombstone", "late"])
@pytest.mark.parametrize(
    ("published", "findings"), [(range(3), []), (range(2), [("lost", 2)]), (range(4), [("repeated", 3)])]
)
def test_in_mode_changes_a_value_comes_again(judged, second, published, findings):
    records = readings(("V", 5), second, ("V", 6), ("V", 7))
    assert judged(records, published, time="at", **CHANGES) == (findings, {})
