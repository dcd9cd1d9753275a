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
