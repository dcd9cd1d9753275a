"""The rules for keys, as `firstseen run` applies them."""

import json

from testbed.command import firstseen
from testbed.topics import Record


def values_of(pipeline):
    return [record.value for record in pipeline.read()]


def test_protobuf_with_no_registry_and_unset_ids(pipeline, tmp_path):
    (proto := tmp_path / "event.proto").write_text(
        'syntax = "proto3"; message Event { int64 id = 1; string text = 2; }'
    )
    one, unset_a, unset_b, damaged = b"\x08\x01", b"\x12\x01a", b"\x12\x01b", b"\xff"
    pipeline.send(one, unset_a, unset_b, one, unset_a, damaged)
    schema = ("--proto", proto, "--message", "Event")
    result = pipeline.run("--key", "id", *schema)
    assert values_of(pipeline) == [one, unset_a, unset_b, damaged]
    assert "does not parse as Event. Check --proto" in result.stderr
    explained = firstseen("explain", *pipeline.args(*schema), "--at", f"{pipeline.input}:0:4", "--json")
    assert "duplicate" in explained.stdout, explained.output


def test_tolerances_and_a_mistyped_field(pipeline):
    rows = [(3.30, 10), (3.31, 10), (3.31, 99), (3.40, 99)]
    pipeline.send(*({"id": "a", "volts": volts, "price": price} for volts, price in rows))
    compare = ("--compare", "volts", "--compare", "Price")
    result = pipeline.run("--key", "id", "--mode", "changes", *compare, "--tolerance", "volts=0.01")
    assert [(each["volts"], each["price"]) for each in map(json.loads, values_of(pipeline))] == [rows[0], *rows[2:]]
    assert result.stderr.count("No record so far has the field Price") == 1


def test_a_cloudevent_with_a_null_value(pipeline):
    event = Record(None, key="k", headers=[("ce_source", "/a"), ("ce_id", "5")])
    pipeline.send(event, event)
    summary = json.loads(pipeline.run("--preset", "cloudevents", "--json").stdout)
    assert values_of(pipeline) == [None]
    assert [summary[name] for name in ("read", "kept", "duplicate", "tombstone")] == [2, 1, 1, 0]


def test_a_key_of_many_kinds_of_part(pipeline):
    def sample(partition, header, at, *, email="a@x", replica=1, value=1):
        payload = {"email": email, "labels": {"job": "j", "replica": replica}, "at": at, "value": value}
        return Record(payload, headers=[(header, "7")], partition=partition)

    now, unset = "2026-01-01T00:00:00Z", "1970-01-01T00:00:07Z"
    kept = [sample(0, "id", now), sample(0, "id", unset), sample(0, "id", unset, value=2), sample(1, "id", now)]
    copies = [sample(0, "ce_id", now, email=" A@x", replica=2), sample(0, "id", unset, value=2, replica=2)]
    pipeline.create(partitions=2)
    pipeline.send(*kept, *copies)
    parts = ("record:partition", "header:id || header:ce_id", "email", "labels", "at")
    flags = [word for part in parts for word in ("--key", part)]
    summary = json.loads(pipeline.run(*flags, "--ignore", "labels.replica", "--fold-case", "--json").stdout)
    assert list(map(json.loads, values_of(pipeline))) == [record.value for record in kept]
    assert [summary[name] for name in ("kept", "duplicate")] == [4, 2]
    assert summary["oddities"] == {"placeholder_key": 3}
