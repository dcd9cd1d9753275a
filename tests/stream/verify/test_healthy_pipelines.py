"""No false alarm on the work of real pipelines."""

import json
import random
import threading
import time

import pytest

from firstseen.errors import SettingsError
from testbed.command import Command, firstseen
from testbed.topics import Record
from tests.stream.pipeline.raw_producer import produce_raw

T = 1_700_000_000_000


def messy(count, partitions, seed=0):
    """Copies near and far, identical twins, late records, keyless ones and tombstones, over `count` times 3 s."""
    chance, records = random.Random(seed), []
    for n in range(count):
        roll, partition, stamp = chance.random(), chance.randrange(partitions), T + 3000 * n - chance.randrange(9000)
        key = chance.choice([None, "k1", "k2", "k3"])
        if roll < 0.15 and records:
            twin = chance.choice(records[-5:])
            records.append(Record(twin.value, twin.key, twin.headers, partition, twin.timestamp))
            continue
        value = None if roll < 0.2 else {"x": 1} if roll < 0.3 else {"id": chance.randrange(12), "v": n % 40 // 20}
        records.append(Record(value, key, chance.choice([None, [("h", b"1"), ("h", None)]]), partition, stamp))
    return records


def assert_clean(verdict, records, unjudged=()):
    assert verdict.findings == []
    assert verdict.input_records == records
    assert set(verdict.unjudged) == set(unjudged)


@pytest.mark.parametrize(
    ("mode", "on_duplicate", "output_partitions"),
    [("first", "drop", 3), ("first", "token", 2), ("changes", "tag", 3), ("changes", "drop", 5)],
)
def test_a_messy_stream_whole_and_then_as_retention_removes_it(
    pipeline, topics, report, mode, on_duplicate, output_partitions
):
    pipeline.create(3)
    pipeline.create(output_partitions, topic=pipeline.output)
    pipeline.send(*messy(1500, 3))
    pipeline.run("--key", "id", "--window", "60s", "--mode", mode, "--on-duplicate", on_duplicate)
    settings = {"window": "60s", "mode": mode, "on_duplicate": on_duplicate}
    # Where partitions merge, nothing shows which of two identical records was the one kept.
    assert_clean(report(**settings), 1500, ["indistinct"] if output_partitions != 3 else [])

    for topic, share, doubt in (
        (pipeline.input, 0.2, "input_removed"),
        (pipeline.output, 0.2, None),
        (pipeline.output, 0.6, "output_removed"),
    ):
        topics.trim(topic, {number: int(end * share) for number, end in topics.ends(topic).items()})
        verdict = report(**settings)
        assert verdict.findings == []
        assert doubt is None or verdict.unjudged[doubt]


def test_several_inputs_dead_letters_and_odd_records(pipeline, topics, report):
    other, letters = f"{pipeline.name}.other", f"{pipeline.name}.letters"
    pipeline.create(2)
    pipeline.create(2, {"max.message.bytes": 5000}, pipeline.output)
    pipeline.send(*messy(200, 2))
    pipeline.send(*messy(200, 1), topic=other)
    large = {"id": "large", "noise": random.Random(0).randbytes(9000).hex()}
    pipeline.send(large, {"id": "large"}, Record({"id": "timeless"}, timestamp=-1))
    produce_raw(pipeline.brokers, pipeline.input, b'{"id":"zero"}', timestamp=0)
    produce_raw(pipeline.brokers, pipeline.input, b'{"id":"header"}', timestamp=5, header_name=b"\xff\xfe")
    flags = ["--key", "id", "--input", other, "--dead-letters", letters, "--on-missing-key", "dead-letter"]
    pipeline.run(*flags, "--on-conflict", "set-aside")
    assert len(pipeline.read(letters)) > 20

    result = firstseen("verify", *pipeline.args(*flags, "--json"))
    said = json.loads(result.stdout)
    assert (said["findings"], said["input_records"], result.returncode) == ([], 405, 0)
    assert list(said["unjudged"]) == ["indistinct"]  # the two inputs have identical records
    # Without its dead letters they are lost, the large one too: its small namesake has other content.
    assert report(input=[pipeline.input, other]).counts == {"lost": len(pipeline.read(letters))}
    with pytest.raises(SettingsError, match="window is 1h there and 1m here"):
        report(input=[pipeline.input, other], window="1m")


def test_an_output_for_each_topic_one_restamped_and_one_compacted(pipeline, topics, report):
    plain, restamped, compacted = (f"{pipeline.name}.{letter}" for letter in "abc")
    eager = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    pipeline.create(1, eager, compacted)
    pipeline.create(1, eager, f"{compacted}.clean")
    pipeline.create(1, {"message.timestamp.type": "LogAppendTime"}, f"{restamped}.clean")
    for topic in (plain, restamped):
        pipeline.send(*messy(200, 1), topic=topic)
    pipeline.send(*(Record({"id": n // 2}, f"k{n % 7}", timestamp=T + n) for n in range(100)), topic=compacted)
    flags = ["--input-regex", rf"{pipeline.name}\.[abc]", "--output", "{topic}.clean", "--key", "id", "--window", "60s"]
    servers = ["--name", pipeline.name, "--brokers", pipeline.brokers, "--redis", pipeline.redis_url]
    settings = {"input": (), "input_regex": flags[1], "output": flags[3], "window": "60s"}

    with Command("run", *servers, *flags) as command:

        def compacted_by_now():
            pipeline.send(Record({"id": time.time()}, "last"), topic=compacted)  # only a closed segment is cleaned
            return all(0 < len(pipeline.read(topic)) < 45 for topic in (compacted, f"{compacted}.clean")) or time.sleep(
                1
            )

        command.wait_until(lambda: len(pipeline.read(f"{compacted}.clean")) and compacted_by_now())
        command.stop()
    verdict = report(**settings)
    assert verdict.findings == []
    assert verdict.input_records > 400
    assert any("replaces the timestamps" in note for note in verdict.notes)


def test_a_late_start_with_warm_up_over_an_old_output_and_then_an_operator_at_work(pipeline, topics, report):
    pipeline.send({"id": "old"}, {"id": "never published"})
    pipeline.send({"id": "old"}, {"id": "old"}, "from another life", topic=pipeline.output)
    pipeline.run("--key", "id", "--start", "latest", "--warm-up")
    pipeline.send({"id": "never published"}, {"id": "new"})
    pipeline.run("--key", "id")
    assert [record.json for record in pipeline.read()[3:]] == [{"id": "new"}]
    assert_clean(report(), 2)

    assert firstseen("forget", *pipeline.args("--key", "id", "new")).returncode == 0
    pipeline.send({"id": "skipped"}, {"id": "new"})
    topics.move_group(pipeline.name, pipeline.input, {0: 5})
    pipeline.run("--key", "id", "--window", "2h")
    verdict = report(window="2h")
    assert_clean(verdict, 3, ["skipped", "forgotten"])
    assert verdict.notes == [
        f"The pipeline skipped the offsets from 4 to 5 of {pipeline.input}:0.",
        "The window has changed, so repeats are judged by 1h and losses by 2h.",
    ]


def test_a_pipeline_that_is_running(pipeline, report):
    pipeline.create(4)
    command = pipeline.start("--key", "id", "--workers", 2)
    command.wait_for("Readers of")
    done = threading.Event()

    def stream():
        n = 0
        while not done.wait(0.002):
            n += 1
            yield Record({"id": n // 2}, partition=n % 4)

    sender = threading.Thread(target=pipeline.topics.send, args=(pipeline.input, stream()))
    sender.start()
    try:
        command.wait_until(pipeline.read)
        verdicts = [report() for _ in range(3)]
    finally:
        done.set()
        sender.join()
    assert [verdict.findings for verdict in verdicts] == [[], [], []]
    assert all(verdict.input_records and verdict.unjudged["unread"] for verdict in verdicts)
