"""Which records come out of `firstseen run`, and in what state."""

import json
import time

import msgpack
from confluent_kafka.admin import ConfigResource

from testbed.topics import Record, results
from tests.stream.pipeline.streams import ids_in, whole

T0 = 1_700_000_000_000


def config_of(pipeline, topic):
    (entries,) = results(pipeline.topics.admin.describe_configs([ConfigResource("topic", topic)])).values()
    return {name: entry.value for name, entry in entries.items()}


def test_keys_and_the_summary(pipeline):
    values = [
        *('{"x":1}', '{"x":2}', '{"id":null}', '{"id":0}', '{"id":0}'),
        *('{"id":9007199254740992}', '{"id":9007199254740993}'),
        *('{"id":1}', '{"id":1.0}', '{"id":1e0}', '{"id":"1"}', '{"id":true}'),
        *(None, None),
    ]
    pipeline.send(*values)
    result = pipeline.run("--key", "id", "--json", "--workers", 2)
    kept = [value and value.encode() for number, value in enumerate(values) if number not in (4, 8, 9)]
    assert [record.value for record in pipeline.read()] == kept
    summary = json.loads(result.stdout)
    counts = {
        "read": 14,
        "kept": 6,
        "duplicate": 3,
        "keyless": 3,
        "excluded": 0,
        "tombstone": 2,
        "dead_letter": 0,
        "oddities": {},
    }
    assert {name: summary[name] for name in counts} == counts
    assert result.stderr.count("no usable key at id") == 1
    assert "isolation.level=read_committed" in result.stderr


def test_glued_parts_in_msgpack_from_two_inputs_and_a_config_file(pipeline, tmp_path):
    pairs = [("x1", "23"), ("x12", "3"), ("p:q", "r"), ("p", "q:r")]
    values = [msgpack.packb({"a": a, "b": b}) for a, b in pairs]
    other = f"{pipeline.name}.other"
    pipeline.send(*values[:3])
    pipeline.send(*values[1:], topic=other)
    (tmp_path / "pipeline.yaml").write_text("key: [a, b]\nformat: ${FORM}\nwindow: forever\n")
    pipeline.run("--input", other, "--config", tmp_path / "pipeline.yaml", env={"FORM": "msgpack"})
    assert sorted(record.value for record in pipeline.read()) == sorted(values)


def test_the_window_runs_from_the_kept_record(pipeline):
    times = {
        "renewed": ([0, 24, 48, 72, 96, 120, 144], [0, 72, 144]),
        "backlog": ([0, 30, 3600], [0, 3600]),
        "late": ([5], [5]),
        "edges": ([59, 61, 118.999, 119], [59, 119]),
        "backwards": ([500, 441, 440, 381, 380, 499], [500, 440, 380]),
    }
    pipeline.send(*(Record({"id": key}, timestamp=T0 + round(t * 1000)) for key in times for t in times[key][0]))
    pipeline.run("--key", "id", "--window", "60s")
    kept = [(record.json["id"], (record.timestamp - T0) / 1000) for record in pipeline.read()]
    assert kept == [(key, t) for key in times for t in times[key][1]]


def test_time_from_the_payload(pipeline):
    times = ["2024-01-01T00:00:00", 1704067205, 1704067210_000_000, "2024-01-01T01:00:19+01:00", None]
    pipeline.send(*({"id": "a", "at": at} for at in times))
    result = pipeline.run("--key", "id", "--time", "at", "--window", "10s", "--ignore", "at")
    assert [record.json["at"] for record in pipeline.read()] == [times[0], times[2], None]
    assert "1 time fallback" in result.stdout


def test_nothing_is_altered_and_created_topics_take_what_the_input_took(pipeline):
    config = {"retention.ms": -1, "max.message.bytes": 3_000_000, "message.timestamp.after.max.ms": 10**13}
    pipeline.create(8, config)
    headers = [("h", b"1"), ("h", b"2"), ("n", None), ("b", b"\xff"), ("", b"")]
    pipeline.send(
        Record({"id": "headers"}, headers=headers, timestamp=1000),
        Record({"id": "empty key"}, key=b""),
        Record(b"", key="empty value"),
        *(Record({"id": number}, key=f"key-{number}") for number in range(100)),
    )
    pipeline.run("--key", "id", "--duplicates", f"{pipeline.name}.dropped")
    sent, kept = pipeline.read(pipeline.input), pipeline.read()
    assert [(record.partition, whole(record)) for record in kept] == [(each.partition, whole(each)) for each in sent]
    assert (None, b'{"id": "headers"}', headers, 1000) in map(whole, kept)
    assert config_of(pipeline, pipeline.output).items() >= {(name, str(value)) for name, value in config.items()}
    assert len(pipeline.topics.ends(f"{pipeline.name}.dropped")) == 8


def test_another_partition_count_follows_javas_rule(pipeline):
    pipeline.create(8)
    pipeline.create(5, topic=pipeline.output)
    records = [Record({"id": number}, key=f"key-{number}") for number in range(100)]
    # Partitions that Kafka's own Java client gives these keys, out of 5.
    java = {"21": 0, "foobar": 1, "a-little-bit-long-string": 2, "abc": 2}
    records += [Record({"id": key}, key=key) for key in java]
    pipeline.send(*records, *(Record({"id": f"keyless {number}"}, partition=7) for number in range(20)))
    pipeline.create(5, topic=f"{pipeline.name}.direct")
    pipeline.send(*records, topic=f"{pipeline.name}.direct")
    pipeline.run("--key", "id")

    kept = pipeline.read()
    placed = {record.key: record.partition for record in kept if record.key}
    assert placed == {record.key: record.partition for record in pipeline.read(f"{pipeline.name}.direct")}
    assert {key: placed[key.encode()] for key in java} == java
    assert [record.json["id"] for record in kept if not record.key] == [f"keyless {number}" for number in range(20)]


def test_duplicates_and_conflicts_point_to_their_original(pipeline):
    dropped, conflicts = f"{pipeline.name}.dropped", f"{pipeline.name}.conflicts"
    values = ['{"id":"z"}', '{"id":"a","n":1}', '{ "n": 1.0, "id": "a" }', '{"id":"a","n":2}', '{"id":"a","n":3}']
    pipeline.send(*(Record(value, key="k", headers=[("own", b"1")]) for value in values))
    result = pipeline.run("--key", "id", "--duplicates", dropped, "--conflicts", conflicts)

    assert ids_in(pipeline) == ["z", "a"]
    (copy,) = pipeline.read(dropped)
    assert (copy.key, copy.value) == (b"k", values[2].encode())
    assert copy.headers == [
        ("own", b"1"),
        ("firstseen-duplicate", b"true"),
        *(("firstseen-topic", pipeline.input.encode()), ("firstseen-partition", b"0"), ("firstseen-offset", b"2")),
        ("firstseen-original-topic", pipeline.input.encode()),
        *(("firstseen-original-partition", b"0"), ("firstseen-original-offset", b"1")),
    ]
    assert [record.json["n"] for record in pipeline.read(conflicts)] == [2, 3]
    assert result.stderr.count("but other content. Such") == 1
    assert f"{pipeline.input}:0:3 has the key of {pipeline.input}:0:1" in result.stderr


def test_tag_publishes_everything(pipeline):
    pipeline.send({"id": "a"}, {"id": "a"}, {"id": "b"})
    pipeline.run("--key", "id", "--on-duplicate", "tag")
    marked = [(record.json["id"], dict(record.headers or ()).get("firstseen-duplicate")) for record in pipeline.read()]
    assert marked == [("a", None), ("a", b"true"), ("b", None)]


def test_until_caught_up_stops_while_records_keep_coming(pipeline):
    pipeline.send(*({"id": number} for number in range(100)))
    command = pipeline.start("--key", "id", "--until-caught-up")
    command.wait_for_workers()  # the ends are noted by now
    deadline = time.monotonic() + 120
    while command.running and time.monotonic() < deadline:
        pipeline.send({"id": time.monotonic()})
    assert command.wait().returncode == 0
    assert ids_in(pipeline) == list(range(100))
