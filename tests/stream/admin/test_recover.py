"""What `recover` publishes, and what it leaves where it is."""

import os
import time

from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.kafka.writer import KafkaWriter
from testbed.topics import Record

HOUR = 3_600_000


def outcomes(operator, *args):
    records = operator.json("recover", *args)["records"]
    return {int(each["place"].rpartition(":")[2]): each["outcome"] for each in records}


def values(pipeline):
    return [record.value and record.json for record in pipeline.read()]


def test_dead_letters_come_out_as_they_were_once_nothing_is_in_their_way(pipeline, operator):
    letters, large = f"{pipeline.name}.letters", {"id": "large", "data": os.urandom(4000).hex()}
    pipeline.create(1, {"max.message.bytes": 2000}, topic=pipeline.output)
    stamped = Record(large, key="k", headers=[("firstseen-reason", b"upstream")], timestamp=int(time.time() * 1000) - 9)
    pipeline.send({"id": "a"}, stamped, stamped, {"x": 1}, {"x": 1})
    flags = ("--key", "id", "--dead-letters", letters, "--on-missing-key", "dead-letter")
    pipeline.run(*flags)
    assert outcomes(operator, "--yes") == {1: "refused", 2: "refused", 3: "keyless", 4: "keyless"}
    assert "(max.message.bytes)" in operator("recover").stdout

    pipeline.topics.alter(pipeline.output, {"max.message.bytes": 100_000})
    assert outcomes(operator, "--yes") == {1: "published", 2: "duplicate", 3: "keyless", 4: "keyless"}
    assert outcomes(operator, "--yes", "--on-missing-key", "pass")[4] == "published"
    assert outcomes(operator, "--yes", "--on-missing-key", "pass")[4] == "published_before"
    pipeline.send(large)
    pipeline.run(*flags)
    assert values(pipeline) == [{"id": "a"}, large, {"x": 1}, {"x": 1}]
    out = pipeline.read()[1]
    assert (out.key, out.headers, out.timestamp) == (b"k", stamped.headers, stamped.timestamp)
    assert [operator.fate(offset)[0] for offset in (1, 2, 3, 5)] == ["kept", "dead_lettered", "recovered", "duplicate"]
    operator("verify")


def test_a_conflict_stays_until_the_settings_say_what_it_is(pipeline, operator):
    copies = f"{pipeline.name}.copies"
    pipeline.send(*({"id": 1, "kind": kind, "sent": n} for n, kind in zip((0, 0, 1, 2, 3), "aaabb")))
    pipeline.run("--key", "id", "--duplicates", copies)
    assert outcomes(operator, "--yes") == {2: "conflict", 3: "conflict", 4: "conflict"}
    assert "was dropped as a duplicate" in operator("explain", "--at", f"{pipeline.input}:0:1").stdout
    assert "was set aside as a conflict with" in operator("explain", "--at", f"{pipeline.input}:0:3").stdout
    operator("rekey", "--key", "id", "--key", "kind", "--yes")
    assert operator.fate(3) == ("set_aside",)
    assert outcomes(operator, "--yes") == {2: "conflict", 3: "published", 4: "conflict"}
    operator("rekey", "--ignore", "sent", "--yes")
    assert outcomes(operator, "--yes") == {2: "duplicate", 3: "published_before", 4: "duplicate"}
    assert [value["kind"] for value in values(pipeline)] == ["a", "b"]


def test_nothing_comes_out_twice_after_the_output_has_deleted_records(pipeline, operator):
    now = int(time.time() * 1000)
    old = [Record({"id": 1, "event": name}, timestamp=now - 5 * HOUR) for name in "ab"]
    new = [Record({"id": 2, "event": name}, timestamp=now - age * HOUR) for name, age in (("c", 2), ("d", 0))]
    pipeline.send(*old, *new, Record({"id": 2, "event": "e"}, timestamp=now))
    pipeline.run("--key", "id")
    pipeline.topics.trim(pipeline.output, {0: 1})
    assert outcomes(operator, "--yes") == {1: "too_old", 4: "conflict"}
    operator("rekey", "--key", "event", "--yes")
    assert outcomes(operator, "--yes") == {1: "too_old", 4: "published"}
    assert outcomes(operator, "--yes", "--include-old") == {1: "published", 4: "published_before"}
    pipeline.topics.trim(pipeline.output, pipeline.topics.ends(pipeline.output))
    assert set(outcomes(operator, "--yes", "--include-old").values()) == {"published_before"}
    assert values(pipeline) == []


def test_an_unchanged_reading_is_recovered_only_after_a_tombstone(pipeline, operator):
    pipeline.create(1, {"max.message.bytes": 2000}, topic=pipeline.output)

    def reading(device, padding=0):
        return Record({"id": device, "level": 1, "data": os.urandom(padding).hex()}, key=device)

    pipeline.send(reading("a"), reading("b"), Record(None, key="a"), reading("a", 4000), reading("b", 4000))
    pipeline.run("--mode", "changes", "--key", "id", "--compare", "level", "--dead-letters", f"{pipeline.name}.letters")
    pipeline.topics.alter(pipeline.output, {"max.message.bytes": 100_000})
    assert outcomes(operator, "--yes") == {3: "published", 4: "duplicate"}


def test_on_a_changelog_an_old_change_never_undoes_a_later_one(pipeline, operator):
    pipeline.create(1, {"cleanup.policy": "compact"})

    def change(row, event, batch):
        return Record({"event": event, "batch": batch}, key=row)

    pipeline.send(
        change("x", "x0", 0),
        change("a", "a1", 0), change("a", "a2", 1),  # 1 is set aside, and 2 replaces it
        change("b", "b1", 0), Record(None, key="b"),  # 3 is set aside, and its row deleted
        change("c", "c1", 0), change("c", "c2", 0),  # both are set aside
        change("a", "a1", 0), change("a", "a2", 1),  # a replay: 7 is set aside, and 8 dropped
    )  # fmt: skip
    pipeline.run("--key", "batch")
    operator("rekey", "--key", "event", "--yes")
    expected = {1: "superseded", 3: "superseded", 5: "published", 6: "published", 7: "superseded"}
    assert outcomes(operator, "--yes") == expected

    def table(topic):
        return {record.key: record.value for record in pipeline.read(topic)}

    assert table(pipeline.output) == table(pipeline.input)


def test_a_worker_that_starts_meanwhile_repeats_nothing(pipeline, operator, monkeypatch):
    first, second, third = ({"id": 1, "event": name} for name in "abc")
    pipeline.send(first, second)
    pipeline.run("--key", "id")
    operator("rekey", "--key", "event", "--yes")
    recovered = Ledger.recovered

    def overtaken(self):
        pipeline.send(third)
        pipeline.run("--key", "event")
        return recovered(self)

    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "recovered", overtaken)
        assert "has ended the pause" in operator("recover", "--yes", status=1).stderr
    assert values(pipeline) == [first, third]

    # This one starts after the last check, and so must wait for the transaction.
    commit, workers = KafkaWriter.commit, []

    def late(*args):
        pipeline.send(second)
        workers.append(pipeline.start("--key", "event", "--until-caught-up"))
        workers[0].wait_for("need isolation.level")
        return commit(*args)

    monkeypatch.setattr(KafkaWriter, "commit", late)
    operator("recover", "--yes", "-X", "transaction.timeout.ms=120000")
    assert workers[0].wait().returncode == 0
    assert values(pipeline) == [first, third, second]


def test_a_new_pipeline_recovers_what_a_damaged_one_had_set_aside(pipeline, operator, monkeypatch):
    events = [{"order": 1, "event": name} for name in "abc"]
    pipeline.send(events[0], events[1], events[1], events[2])
    pipeline.run("--key", "order")
    old = pipeline.name
    monkeypatch.setattr(pipeline, "name", f"{old}-2")
    pipeline.run("--key", "event", "--start", f"group:{old}", "--warm-up")
    conflicts = ("--conflicts", f"firstseen.{old}.conflicts", "--yes")
    assert outcomes(operator, *conflicts) == {1: "published", 2: "duplicate", 3: "published"}
    pipeline.send(*events)
    pipeline.run("--key", "event")
    assert values(pipeline) == events
    operator("verify")


def test_a_former_output_still_counts_as_published(pipeline, operator):
    pipeline.send(*({"id": number // 2, "n": number} for number in range(40)))
    pipeline.run("--key", "id")
    former, pipeline.output = pipeline.output, f"{pipeline.name}.moved"
    pipeline.send({"id": 0, "n": 0}, {"id": "new"})
    pipeline.run("--key", "id")
    assert operator.json("recover", "--yes")["counts"] == {"conflict": 20}
    report = operator.json("verify")
    assert (report["output_records"], report["conflicts"], report["unjudged"]) == (21, 20, {})

    pipeline.topics.delete(former)
    assert operator.json("recover", "--yes")["counts"] == {"too_old": 20}
    assert operator.json("verify")["unjudged"] == {"output_removed": 41}
    assert values(pipeline) == [{"id": "new"}]
