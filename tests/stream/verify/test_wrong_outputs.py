"""Outputs that are wrong on purpose, written by the test under a group's offsets."""

import json
from dataclasses import replace

import pytest

from firstseen.errors import FirstseenError
from testbed.command import firstseen
from testbed.topics import Record

T = 1_700_000_000_000


def at(seconds, value, partition=0, **more):
    return Record(value, partition=partition, timestamp=T + int(seconds * 1000), **more)


@pytest.fixture
def forge(pipeline, topics):
    def write(inputs, outputs, partitions=1):
        for topic, records in ((pipeline.input, inputs), (pipeline.output, outputs)):
            pipeline.create(partitions, topic=topic)
            pipeline.send(*records, topic=topic)
        topics.move_group(pipeline.name, pipeline.input, topics.ends(pipeline.input))

    return write


def found(report):
    """Each finding's kind, with the partition and offset of its input and output records."""
    return sorted(
        (each.kind, *((place or ":-").split(":", 1)[1] for place in (each.input, each.output)))
        for each in report.findings
    )


def test_the_command_lists_findings_with_offsets_and_fails(pipeline, redis, forge):
    a, b, c, d = (at(n, {"id": key}) for n, key in enumerate("abcd"))
    again = at(5, {"id": "a"})
    forge([a, b, c, d, again], [a, replace(c, value={"id": "c", "x": 1}), again])
    redis.kill()

    result = firstseen("verify", *pipeline.args("--key", "id", "--json"))
    said = json.loads(result.stdout)
    assert result.returncode == 1
    assert [said[name] for name in ("input_records", "output_records", "lost", "repeated", "altered")] == [
        5,
        3,
        2,
        1,
        1,
    ]
    assert {(each["kind"], each["input"], each["output"]) for each in said["findings"]} == {
        ("lost", f"{pipeline.input}:0:1", None),
        ("lost", f"{pipeline.input}:0:3", None),
        ("repeated", f"{pipeline.input}:0:4", f"{pipeline.output}:0:2"),
        ("altered", f"{pipeline.input}:0:2", f"{pipeline.output}:0:1"),
    }
    assert said["timestamps_stood_in"] == [pipeline.input]

    result = firstseen("verify", *pipeline.args("--key", "id", "--limit", 1))
    assert result.returncode == 1
    assert f"{pipeline.input}:0:1" in result.stdout
    assert "1 more are not listed" in result.stdout
    assert "Kafka timestamps stood in for arrival times" in result.stdout


def test_the_window_is_measured_from_the_kept_record_with_its_end_exclusive(forge, report):
    right = [at(t, {"id": "right"}) for t in (59, 61, 118.999, 119)]
    renewed = [at(t, {"id": "renewed"}) for t in (200, 240, 260)]
    early = [at(t, {"id": "early"}) for t in (300, 359.999)]
    backwards = [at(t, {"id": "backwards"}) for t in (400, 390, 340)]
    forge(right + renewed + early + backwards, [right[0], right[3], renewed[0], *early, backwards[0]])
    assert found(report(window="60s")) == [("lost", "0:11", "-"), ("lost", "0:6", "-"), ("repeated", "0:8", "0:4")]


def test_copies_are_found_across_partitions_and_keyless_records_are_counted(forge, report):
    a, nameless, tombstone = at(0, {"id": 1}), at(1, {"x": 1}), at(2, None, key="k")
    copy = at(3, '{"id": 1.0}', partition=1)
    twice = at(4, "not JSON", partition=1)
    forge([a, nameless, nameless, tombstone, copy, twice], [a, nameless, copy, twice, twice], partitions=2)
    assert found(report()) == [
        ("lost", "0:2", "-"),
        ("lost", "0:3", "-"),
        ("repeated", "1:0", "1:0"),
        ("repeated", "1:1", "1:2"),
    ]


def test_every_kind_of_alteration(forge, report):
    headers = [("h", b"1"), ("h", b"2"), ("n", None)]
    sent = [at(n, {"id": n}, key="k", headers=headers) for n in range(9)] + [at(9, None, key="gone")]
    outputs = [
        replace(sent[0], value='{"id":0}'),
        replace(sent[1], key=None),
        replace(sent[2], headers=headers[::-1]),
        replace(sent[3], headers=[*headers[:2], ("n", b"")]),
        replace(sent[4], timestamp=T + 4001),
        sent[6],
        sent[5],
        sent[7],
        sent[8],
        replace(sent[9], value=b""),
        at(20, {"id": "invented"}),
    ]
    forge(sent, outputs)
    verdict = report()
    assert {int(each.output.split(":")[2]): each.detail.split(":")[0] for each in verdict.findings} == {
        0: "differs in its value",
        1: "differs in its Kafka key or headers",
        2: "differs in its Kafka key or headers",
        3: "differs in its Kafka key or headers",
        4: "differs in its timestamp",
        6: "out of order",
        9: "differs in its value",
        10: "no input record is like it",
    }
    assert verdict.counts == {"altered": 8}


def test_a_copy_that_came_a_window_late_is_not_judged(forge, report):
    a, later = at(0, {"id": "a"}), at(100, {"id": "b"})
    forge([a, later, a], [a, later, a])
    verdict = report(window="60s")
    assert (verdict.counts, verdict.unjudged) == ({}, {"late": 1})
    assert found(report(window="forever")) == [("repeated", "0:2", "0:2")]


def test_only_committed_input_is_judged(pipeline, topics, forge, report):
    a, b, c, d = (at(n, {"id": key}) for n, key in enumerate("abcd"))
    forge([a, b, c, d, replace(b, partition=1)], [], partitions=2)
    topics.move_group(pipeline.name, pipeline.input, {0: 1, 1: 1})
    verdict = report()
    assert found(verdict) == [("lost", "0:0", "-")]
    assert verdict.unjudged == {"unread": 3, "original_unread": 1}


def test_wrong_tags_and_tokens(pipeline, forge, report):
    def tagged(record, offset):
        place = {"topic": pipeline.input, "partition": "0", "offset": str(offset)}
        added = [("firstseen-duplicate", "true"), *((f"firstseen-{name}", text) for name, text in place.items())]
        return replace(record, headers=added)

    def token(record, offset):
        value = {"topic": pipeline.input, "topic_id": "", "partition": 0, "offset": offset}
        return replace(record, value=value, headers=[("firstseen-token", "1")])

    sent = [at(n, {"id": key}) for n, key in enumerate("aabacca")]
    forge(sent, [sent[0], tagged(sent[1], 1), tagged(sent[2], 2), sent[4], token(sent[5], 0), token(sent[6], 0)])
    assert found(report(on_duplicate="tag")) == [
        ("altered", "-", "0:4"),  # points to another key's record
        ("lost", "0:2", "-"),  # tagged, but no duplicate
        ("lost", "0:3", "-"),  # a duplicate that was dropped, not tagged
        ("lost", "0:5", "-"),  # the duplicate that the wrong token stood for
    ]


def test_mode_changes(forge, report):
    def readings(entity, *steps):
        return [(at(t, {"id": entity, "v": value, "snr": t}), kept) for t, value, kept in steps]

    story = [
        *readings("right", (0, 1, True), (1, 1.4, False), (2, 2, True), (3, 1, True), (63, 1, True)),
        *readings("flattened", (70, 1, True), (71, 2, True), (72, 1, False)),
        *readings("chatty", (80, 1, True), (81, 1, True)),
        *readings("silent", (90, 1, True), (150, 1, False)),
    ]
    forge([record for record, _ in story], [record for record, kept in story if kept])
    verdict = report(mode="changes", ignore="snr", window="60s", tolerance=0.5)
    assert found(verdict) == [("lost", "0:11", "-"), ("lost", "0:7", "-"), ("repeated", "0:9", "0:7")]


@pytest.mark.parametrize("settings", [{"mode": "changes"}, {"store": "bloom", "expected_keys": 1000}])
def test_a_batch_that_was_dropped_with_its_tombstone(forge, report, settings):
    sent = [at(n, None if n == 25 else {"id": n}, key=f"k{n}") for n in range(60)]
    forge(sent, sent[:20] + sent[40:])
    verdict = report(**settings)
    assert (verdict.counts, verdict.unjudged) == ({"lost": 20}, {})


def test_faults_past_what_retention_removed_are_still_found(pipeline, topics, forge, report):
    sent = [at(60 * n, {"id": n}) for n in range(60)]
    forge(sent, [replace(each, key="k") if n == 55 else each for n, each in enumerate(sent) if n not in (25, 50)])
    topics.trim(pipeline.input, {0: 10})
    topics.trim(pipeline.output, {0: 20})
    verdict = report(window="60s")
    assert found(verdict) == [("altered", "0:55", "0:53"), ("lost", "0:50", "-")]
    assert verdict.unjudged == {"output_removed": 11}


def test_a_name_that_nothing_has_used_is_an_error(pipeline, report):
    pipeline.send({"id": 1})
    with pytest.raises(FirstseenError, match=r"no pipeline named .* Check --name"):
        report()


def test_a_conflict_is_lost_unless_it_was_set_aside_or_meant_to_be_dropped(pipeline, forge, report):
    first, respaced = at(0, {"id": "a", "n": 0}), at(1, b'{"n":0,  "id":"a"}')
    conflicts = [at(n, {"id": "a", "n": n}) for n in (2, 3, 4)]
    forge([first, respaced, *conflicts], [first])
    assert found(report()) == [("lost", f"0:{offset}", "-") for offset in (2, 3, 4)]
    for given in ({"on_conflict": "drop"}, {"ignore": "n"}):
        assert found(report(**given)) == []

    def aside(offset, value):
        place = {"duplicate": "conflict", "topic": pipeline.input, "partition": "0", "offset": str(offset)}
        return Record(value, headers=[(f"firstseen-{name}", text) for name, text in place.items()])

    topic = f"firstseen.{pipeline.name}.conflicts"
    pipeline.send(aside(2, conflicts[0].value), aside(3, conflicts[1].value), aside(4, "another"), topic=topic)
    assert (found(report()), report().conflicts) == ([("lost", "0:4", "-")], 2)
    pipeline.topics.trim(topic, {0: 1})
    assert (found(report()), report().unjudged) == ([("lost", "0:4", "-")], {"conflict_removed": 1})
