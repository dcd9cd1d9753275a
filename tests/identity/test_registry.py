"""Payloads written by Confluent's own serializers, read through the real client over HTTP.

The registry is a stand-in. `make apicurio` runs these tests against a real one, except those that need the stand-in.
"""

import base64
import io
import json
import os
import struct
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import msgpack
import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    header_schema_id_serializer,
    topic_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.identity.values import normalise
from testbed.apicurio import Apicurio
from testbed.registry import MockRegistry
from tests.identity.helpers import batch, changed, identity, kept

BY_TOPIC = {"subject.name.strategy": topic_subject_name_strategy}
ID = {"name": "id", "type": "string"}
PROTO = """
name: "shop.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Other" field { name: "id" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } }
message_type { name: "Outer" nested_type { name: "Order"
  field { name: "order_id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
  field { name: "at" number: 2 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL }
  field { name: "tags" number: 3 type: TYPE_STRING label: LABEL_REPEATED }
  field { name: "counts" number: 4 type: TYPE_MESSAGE type_name: ".shop.Outer.Order.CountsEntry" label: LABEL_REPEATED }
  field { name: "state" number: 5 type: TYPE_ENUM type_name: ".shop.State" label: LABEL_OPTIONAL }
  nested_type { name: "CountsEntry" options { map_entry: true }
    field { name: "key" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL }
    field { name: "value" number: 2 type: TYPE_DOUBLE label: LABEL_OPTIONAL } } } }
enum_type { name: "State" value { name: "NEW" number: 0 } value { name: "PAID" number: 1 } }
"""


@pytest.fixture(scope="module")
def apicurio():
    with Apicurio() as server:
        yield server


@pytest.fixture
def stand_in():
    with MockRegistry() as server:
        yield server


@pytest.fixture
def registry(request):
    if os.environ.get("TESTBED_REGISTRY") != "apicurio" or "stand_in" in request.fixturenames:
        return request.getfixturevalue("stand_in")
    (server := request.getfixturevalue("apicurio")).empty()
    return server


needs_stand_in = pytest.mark.usefixtures("stand_in")


@pytest.fixture
def client(registry):
    return SchemaRegistryClient({"url": registry.url})


@pytest.fixture(scope="module")
def protos():
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.AddSerializedFile(text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto()).SerializeToString())
    return [
        message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in ("shop.Other", "shop.Outer.Order")
    ]


def context(headers=None):
    return SerializationContext("in", MessageField.VALUE, headers)


def record(*fields, name="Event"):
    return json.dumps({"type": "record", "name": name, "fields": fields})


def framed(schema_id, body):
    return b"\x00" + schema_id.to_bytes(4) + body


def reading(registry, form, *key, **options):
    return identity(*key or ["id"], format=form, schema_registry=registry.url, **options)


@needs_stand_in
def test_avro_versions_and_an_outage(registry, client):
    old = AvroSerializer(client, record(ID), conf=BY_TOPIC)
    new = AvroSerializer(
        client, record(ID, {"name": "note", "type": ["null", "string"], "default": None}), conf=BY_TOPIC
    )
    records = batch([old({"id": "a"}, context()), new({"id": "a"}, context()), old({"id": "b"}, context())])
    rule = reading(registry, "avro")
    registry.stop()
    with pytest.raises(Unavailable, match=registry.url):
        rule.identify(records)
    registry.start()
    found = rule.identify(records)
    assert kept(found) == [1, 3]
    assert found.fingerprints[0] == found.fingerprints[1]
    registry.stop()
    assert rule.identify(records) == found


@needs_stand_in
def test_avro_logical_types_and_an_id_in_a_header(registry, client):
    schema = record(
        {"name": "id", "type": {"type": "string", "logicalType": "uuid"}},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
    )
    write = AvroSerializer(client, schema, conf=BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer})
    sent = context([])
    value = write({"id": uuid.UUID(int=1), "at": datetime.fromtimestamp(7, UTC), "price": Decimal("1.50")}, sent)
    found = reading(registry, "avro", "id", "price", time="at").identify(batch([value], headers=[sent.headers]))
    assert (found.keys, found.times) == ([str(uuid.UUID(int=1)).encode() + b"\xff\xfe1.5"], [7000])


def test_avro_references(registry):
    registry.register("inner", record(ID, name="Inner"))
    references = [{"name": "Inner", "subject": "inner", "version": 1}]
    outer = registry.register("in-value", record({"name": "x", "type": "Inner"}), references=references)
    assert reading(registry, "avro", "x.id").identify(batch([framed(outer, b"\x02a")])).keys == [b"a"]


def test_protobuf(registry, client, protos):
    other, order = protos
    write = ProtobufSerializer(order, client, BY_TOPIC)
    orders = [
        order(order_id=2**53 + 1, at={"seconds": 7}, tags=["a"], counts={1: 0.5, 2: 1}, state=1),
        order(order_id=2**53 + 1, at={"seconds": 7}, tags=["a"], counts={2: 1, 1: 0.5}, state=1),
        order(),
    ]
    values = [write(message, context()) for message in orders]
    values.append(values[0] + b"\x78\x01")  # a field that the schema lacks
    found = reading(registry, "protobuf", "order_id", "state", time="at").identify(batch(values))
    assert found.keys[1] == b"\xfe9007199254740993\xffPAID"
    assert found.keys[2].startswith(b"\xfe0\xffNEW\xff")
    assert found.times[:3] == [7000, 7000, 1000]
    assert found.fingerprints[0] == found.fingerprints[1] != found.fingerprints[3]
    first = ProtobufSerializer(other, client, BY_TOPIC)(other(id="a"), context())
    found = reading(registry, "protobuf").identify(batch([first, first[:-1], first[:5] + b"\x02\x7e"]))
    assert (found.keys, found.oddities) == ([b"a", None, None], {"unparsable": 2})


@needs_stand_in
def test_protobuf_imports_that_the_registry_holds_or_knows(registry):
    register_descriptor(registry, "shop", PROTO)
    root = register_descriptor(
        registry,
        "in-value",
        'name: "default" syntax: "proto3" '
        'dependency: ["lib/shop.proto", "confluent/meta.proto", "confluent/type/decimal.proto"] '
        'message_type { name: "M" '
        'field { name: "x" number: 1 type: TYPE_MESSAGE type_name: ".shop.Other" label: LABEL_OPTIONAL } }',
        [{"name": "lib/shop.proto", "subject": "shop", "version": 1}],
    )
    assert reading(registry, "protobuf", "x.id").identify(batch([framed(root, b"\x00\x0a\x03\x0a\x01a")])).keys == [
        b"a"
    ]


def test_json_schema_with_and_without_a_registry(registry, client):
    schema = '{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","title":"E"}'
    value = JSONSerializer(schema, client, conf=BY_TOPIC)({"id": "a"}, context())
    records = batch([value, '{"id":"a"}'])
    assert reading(registry, "json-schema").identify(records).keys == [b"a", None]
    assert identity("id", format="json-schema").identify(records).keys == [b"a", None]


@needs_stand_in
def test_bad_records_pass_and_are_asked_about_once(registry):
    good = registry.register("in-value", record(ID))
    unusable = [99, registry.register("json", "{}", "JSON"), registry.register("broken", "{")]
    damaged = [
        b"",
        b"\x00\x00",
        b"text",
        *(framed(good, body) for body in (b"", b"\xfe\xff\xff\xff\x0fa", b"\x02aa", b"\x02\xff")),
    ]
    values = [framed(schema_id, b"\x02a") for schema_id in [good, *unusable * 5]] + damaged
    found = reading(registry, "avro").identify(batch(values))
    assert found.keys == [b"a"] + [None] * 22
    assert found.oddities == {"unparsable": 22, "unknown_schema": 15}
    assert len(registry.requests) <= 5


def test_avro_that_would_exhaust_the_decoder(registry):
    chain = registry.register("chain", record({"name": "x", "type": ["null", "Event"]}, ID))
    tree = registry.register("tree", record({"name": "x", "type": {"type": "array", "items": "Event"}}, ID))
    nulls = registry.register("nulls", record({"name": "x", "type": {"type": "array", "items": "null"}}, ID))
    values = [framed(chain, b"\x02" * 500_000), *(framed(each, b"\xfe\xff\xff\x0f\x00\x02a") for each in (tree, nulls))]
    found = reading(registry, "avro").identify(
        batch([*values, framed(chain, b"\x00\x02a"), framed(tree, b"\x00\x02a")])
    )
    assert found.keys == [None] * 3 + [b"a"] * 2
    assert (found.oddities["unparsable"], found.oddities["unknown_schema"]) == (3, 1)


@pytest.mark.parametrize("status", [404, 429, 500, 503])
@needs_stand_in
def test_other_answers_mean_wait(registry, status):
    registry.failing_with = status
    with pytest.raises(Unavailable, match=f"HTTP {status}.* The record at in:0:0 needs it"):
        reading(registry, "avro").identify(batch([framed(1, b"\x02a")]))


@needs_stand_in
def test_credentials(registry):
    registry.login = "ann:s3/cret@"
    records = batch([framed(registry.register("in-value", record(ID)), b"\x02a")])

    def keys(password):
        url = registry.url.replace("//", f"//ann:{password}@")
        return identity("id", format="avro", schema_registry=url).identify(records).keys

    assert keys("s3%2Fcret%40") == [b"a"]
    for password, message in [("wr0ng", "refused access"), ("s3/cret", "percent-encoded")]:
        with pytest.raises(FirstseenError, match=message) as refusal:
            keys(password)
        assert password not in str(refusal.value)


def test_a_missing_extra_is_named(registry, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka.schema_registry", None)
    with pytest.raises(SettingsError, match=r"firstseen\[protobuf\]"):
        reading(registry, "protobuf")


def test_json_imports_no_client_library():
    code = "import sys, firstseen.identity; print({'confluent_kafka', 'redis', 'jmespath'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def avro_body(schema, datum):
    fastavro.schemaless_writer(stream := io.BytesIO(), json.loads(schema), datum)
    return stream.getvalue()


def test_avro_union_of_references(registry):
    for name in ("Paid", "Sent"):
        registry.register(name, record(ID, name=name))
    references = [{"name": name, "subject": name, "version": 1} for name in ("Paid", "Sent")]
    union = registry.register("in-value", '["Paid", "Sent"]', references=references)
    found = reading(registry, "avro").identify(batch([framed(union, b) for b in (b"\x00\x02a", b"\x02\x02b") * 2]))
    assert found.keys == [b"a", b"b"] * 2


@pytest.mark.parametrize(
    ("field", "data"),
    [
        ({"type": {"type": "fixed", "name": "D", "size": 12, "logicalType": "duration"}}, b"\xff" * 12),
        ({"type": "string", "default": None}, b"\x02x"),
        ({"type": {"type": "long", "logicalType": "timestamp-millis"}}, b"\xfe" + b"\xff" * 8 + b"\x01"),
        ({"type": {"type": "int", "logicalType": "date"}}, b"\xfe\xff\xff\xff\x0f"),
        ({"type": {"type": "string", "logicalType": "uuid"}}, b"\x02x"),
    ],
)
@needs_stand_in
def test_avro_with_an_odd_field_beside_the_key(registry, field, data):
    schema = registry.register("in-value", record(ID, {"name": "odd", **field}))
    found = reading(registry, "avro").identify(batch([framed(schema, b"\x02a" + data)] * 2))
    assert (found.keys, found.oddities) == ([b"a", b"a"], {})


def test_avro_decimals_are_not_rounded_to_their_precision(registry):
    schema = registry.register(
        "s", record({"name": "id", "type": {"type": "bytes", "logicalType": "decimal", "precision": 4}})
    )
    records = batch([framed(schema, b"\x06" + number.to_bytes(3)) for number in (123451, 123452)])
    assert reading(registry, "avro").identify(records).keys == [b"\xfe123451", b"\xfe123452"]


def test_avro_gives_the_normal_form_of_what_fastavro_reads(registry):
    moment = datetime(2026, 3, 1, 9, 0, 0, 250_000, UTC)
    cases = [
        *(("double", number) for number in (2.0, 0.1, 1e300, float("nan"))),
        *((["null", "bytes"], data) for data in (None, b"text", b"\xff")),
        ({"type": "map", "values": {"type": "array", "items": "float"}}, {"a": [1.0, 0.5]}),
        ({"type": "fixed", "name": "F", "size": 2}, b"ab"),
        ("F", b"\xff\x00"),
        ({"type": "enum", "name": "E", "symbols": ["A"]}, "A"),
        ({"type": "record", "name": "R", "fields": [{"name": "x", "type": ["null", "double"]}]}, {"x": None}),
        ({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 20}, Decimal("-1.00000000000000000001")),
        ({"type": "string", "logicalType": "uuid"}, "ABCDEF00" * 4),
        ({"type": "int", "logicalType": "date"}, 20_000),
        ({"type": "int", "logicalType": "time-millis"}, 1234),
        ({"type": "long", "logicalType": "timestamp-millis"}, moment),
        *(
            ({"type": "long", "logicalType": name}, -7000)
            for name in ("timestamp-micros", "local-timestamp-millis", "other")
        ),
    ]
    schema = record(ID, *({"name": f"f{at}", "type": kind} for at, (kind, _) in enumerate(cases)))
    datum = {"id": "a"} | {f"f{at}": value for at, (_, value) in enumerate(cases)}
    records = batch([framed(registry.register("in-value", schema), avro_body(schema, datum))])
    plain = normalise(fastavro.schemaless_reader(io.BytesIO(records.values[0][5:]), json.loads(schema)))
    expected = {name: value for name, value in plain.items() if value is not None} | {"@type": "Event"}
    rule = reading(registry, "avro")
    assert rule.documents(records) == rule.documents(records) == [expected]


@needs_stand_in
def test_an_id_in_another_context_is_found_through_the_subject(registry):
    value = framed(registry.register(":.team:orders-value", record(ID)), b"\x02a")
    found = reading(registry, "avro").identify(batch([value] * 2, topics=["orders", "other"]))
    assert found.keys == [b"a", None]


@pytest.mark.parametrize(
    ("form", "value", "headers", "cause"),
    [
        ("protobuf", framed(1, b"\x00\x0a\x01a"), None, "Its schema, 1, cannot be read: firstseen-schema.proto:1"),
        ("avro", framed(1, b"\x02a"), None, "Give --format protobuf"),
        ("avro", framed(2, b"\x02a"), None, "Its schema, 2, cannot be read"),
        ("avro", framed(3, b"\x04a"), None, "does not fit its schema, 3"),
        ("avro", framed(9, b"\x02a"), None, "has no schema 9"),
        ("avro", b"\x03\x00" + b"u" * 16 + b"\x02a", None, "AWS Glue"),
        ("avro", b"\x00" + (7).to_bytes(8) + b"\x02a", None, "Apicurio"),
        ("avro", b"\x02a", [("apicurio.value.globalId", bytes(8))], "Apicurio"),
        ("protobuf", b"\x0a\x01a", None, "--proto"),
        ("json", framed(3, b"\x02a"), None, "Give --schema-registry"),
    ],
)
@needs_stand_in
def test_the_true_cause_is_named(registry, form, value, headers, cause):
    registry.register("text", 'syntax = "proto3"; message M { Nowhere id = 1; }', "PROTOBUF")
    registry.register("broken", record({"name": "id", "type": "Nowhere"}))
    registry.register("good", record(ID))
    rule, records = reading(registry, form), batch([value], headers=[headers])
    assert rule.identify(records).keys == [None]
    assert cause in rule.why_no_key(records, 0)
    assert "--key" not in rule.why_no_key(records, 0)


def test_an_unset_proto3_id_proves_nothing(registry, client, protos):
    write = ProtobufSerializer(protos[1], client, BY_TOPIC)
    records = batch([write(protos[1](tags=[tag]), context()) for tag in "aba"])
    assert kept(reading(registry, "protobuf", "order_id").identify(records)) == [1, 2]


NOTE = {"name": "note", "type": ["null", "string"], "default": None}


def account_events(registry, how):
    """Locked, Unlocked with the same fields, and Unlocked again under a new version of the schema."""

    def event(name, *more):
        return json.loads(record(ID, *more, name=f"bank.{name}"))

    if how == "messages":
        file = (
            'syntax: "proto3" package: "bank" message_type { name: "Locked" %s } message_type { name: "Unlocked" %s }'
        )
        field = 'field { name: "id" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }'
        old, new = (
            register_descriptor(registry, "in-value", file % (field, field) + more) for more in ("", 'name: "v2"')
        )
        return "protobuf", [framed(*each) for each in zip((old, old, new), (b"\0\n\1a", *[b"\2\2\n\1a"] * 2))]
    if how == "schemas":
        schemas, bodies = [event("Locked"), event("Unlocked"), event("Unlocked", NOTE)], [b"\2a", b"\2a", b"\2a\0"]
    else:
        union, bodies = [event("Locked"), event("Unlocked")], [b"\0\2a", b"\2\2a", b"\0\2a\0"]
        schemas = [union, union, [event("Unlocked", NOTE), event("Locked")]]
    if how == "nested":
        schemas = [json.loads(record(ID, {"name": "e", "type": union}, *more)) for more in ([], [], [NOTE])]
        bodies = [b"\2a\0\2a", b"\2a\2\2a", b"\2a\2\2a\0"]
    return "avro", [framed(registry.register("in-value", json.dumps(s)), body) for s, body in zip(schemas, bodies)]


def register_descriptor(registry, subject, text, references=()):
    file = text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    return registry.register(subject, base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF", references)


@pytest.mark.parametrize("how", ["branches", "nested", "schemas", "messages"])
def test_types_with_equal_fields_differ_and_versions_of_one_do_not(registry, how):
    form, values = account_events(registry, how)
    records = batch(values)
    assert kept(reading(registry, form, "record:value").identify(records)) == [1, 2]
    for options in ({}, {"compare": ["id"]})[: 1 if how == "nested" else 2]:
        rule = reading(registry, form, mode="changes", **options)
        assert changed(rule, rule.identify(records)) == [1, 2]
        found = reading(registry, form, **options).identify(records)
        assert found.keys == [b"a"] * 3
        assert found.fingerprints[0] != found.fingerprints[1] == found.fingerprints[2]
    name = "e.@type" if how == "nested" else "@type"
    assert reading(registry, form, name).identify(records).keys == [b"bank.Locked", *[b"bank.Unlocked"] * 2]
    assert kept(reading(registry, form, "record:value", ignore=[name]).identify(records)) == [1]


def test_a_malformed_record_that_seems_to_name_a_guid_holds_up_nothing(registry):
    registry.knows_guids = False
    good = framed(registry.register("in-value", record(ID)), b"\2a")
    rule, records = reading(registry, "avro"), batch([good, b"\1this is not avro at all", framed(2**32 - 5, b""), good])
    found = rule.identify(records)
    assert (found.keys, found.oddities["unparsable"]) == ([b"a", None, None, b"a"], 2)
    assert "has no schema 74686973-" in rule.why_no_key(records, 1)


def test_protobuf_that_the_registry_gives_as_text(registry):
    registry.register("part", 'syntax = "proto3"; package lib; message Part { string id = 1; }', "PROTOBUF")
    text = """syntax = "proto3";  // not "google/protobuf/nothing.proto"
        import "lib/part.proto"; import "google/protobuf/timestamp.proto"; import "confluent/type/decimal.proto";
        message Order { lib.Part part = 1; google.protobuf.Timestamp at = 2; confluent.type.Decimal price = 3; }"""
    root = registry.register(
        "in-value", text, "PROTOBUF", [{"name": "lib/part.proto", "subject": "part", "version": 1}]
    )
    rule = reading(registry, "protobuf", "part.id", time="at")
    found = rule.identify(batch([framed(root, b"\0\n\3\n\1a\x12\2\x08\7")]))
    assert (found.keys, found.times) == ([b"a"], [7000])


def test_a_copy_in_one_format_matches_its_original_in_another(registry):
    def field(name, kind, logical=None):
        return {"name": name, "type": {"type": kind, "logicalType": logical} if logical else kind}

    fields = [ID, field("at", "long", "timestamp-millis"), field("ratio", "float"), field("note", ["null", "string"])]
    order, refund = (record(*fields, name=name) for name in ("shop.Order", "shop.Refund"))
    datum = {"id": "a", "at": 1_770_000_000_250, "ratio": 0.1, "note": None}
    values = [framed(registry.register("in-value", each), avro_body(each, datum)) for each in (order, refund)]
    text = """syntax = "proto3"; import "google/protobuf/timestamp.proto";
        message Order { string id = 1; google.protobuf.Timestamp at = 2; float ratio = 3; optional string note = 4; }"""
    body = b"\0\n\1a\x12\x0b" + timestamp_pb2.Timestamp(seconds=1_770_000_000, nanos=250_000_000).SerializeToString()
    proto = framed(registry.register("other-value", text, "PROTOBUF"), body + b"\x1d" + struct.pack("<f", 0.1))
    in_text = {"ratio": 0.1, "at": "2026-02-02T03:40:00.25+01:00", "id": "a"}
    values += [proto, datum, in_text, msgpack.packb(datum), datum | {"note": ""}, None, b"neither"]
    records, formats = batch(values, topics=["in", "in", "other", *["in"] * 6]), ["json", "avro", "protobuf", "msgpack"]

    found = reading(registry, formats, "id", "at").identify(records)
    assert (kept(found), found.warnings, found.oddities) == ([1, 8, 9], {}, {"unparsable": 1})
    assert [each == found.fingerprints[0] for each in found.fingerprints[:7]] == [1, 0, 1, 1, 1, 1, 0]
    assert kept(reading(registry, formats, "record:value").identify(records)) == [1, 2, 7, 8, 9]

    records = batch([values[1], datum], topics=["mirror.in"] * 2)
    found = reading(registry, "avro,json", "record:value").identify(records)
    assert (kept(found), "--message" in found.warnings["--format"]) == ([1, 2], True)
    assert kept(reading(registry, "avro,json", "record:value", message="shop.Refund").identify(records)) == [1]


def test_a_busy_worker_finds_the_same_keys_and_the_same_damage(registry, client, protos):
    at = {"type": "long", "logicalType": "timestamp-millis"}
    schema = record({"name": "x", "type": ["null", "double"]}, {"name": "at", "type": at}, ID, ID | {"name": "text"})
    bodies = [
        avro_body(schema, {"x": x, "at": 7000, "id": key, "text": "é"})
        for x, key in ((1.0, "a"), (None, "b"), (0.5, "c"))
    ]
    # Together, the two damaged bodies would make two whole ones.
    damaged = [bodies[0] + bodies[1][:1], bodies[1][1:]]
    avro = [framed(registry.register("in-value", schema), body) for body in (*bodies, *damaged)]
    write = ProtobufSerializer(protos[1], client, BY_TOPIC)
    sent = SerializationContext("other", MessageField.VALUE)
    proto = [write(protos[1](order_id=n, at={"seconds": 7 * n} if n else None, tags=["t"]), sent) for n in range(3)]
    for form, key, values in (
        ("avro", "id", avro),
        ("protobuf", "order_id", [*proto, proto[1][:-1], proto[1] + b"\7"]),
    ):
        rule = reading(registry, form, key, time="at")
        for records in map(batch, (values[:3], [values[0], None], values)):
            whole, busy = rule.identify(records), rule.identify(records, by_bytes=True)
            assert (busy.keys, busy.times, busy.oddities) == (whole.keys, whole.times, whole.oddities)
        assert [key is None for key in busy.keys] == [False] * 3 + [True] * 2
    not_utf8 = batch([avro[0], avro[1][:-1] + b"x"])
    rule = reading(registry, "avro")
    assert rule.identify(not_utf8).keys == rule.identify(not_utf8, by_bytes=True).keys == [b"a", None]


def test_types_that_differ_only_in_an_id_in_a_header_are_a_conflict(registry):
    ids = [registry.register(name, record(ID, name=name)) for name in ("Locked", "Unlocked")]
    records = batch([b"\2a"] * 2, keys=[b"k"] * 2, headers=[[("__value_schema_id", framed(n, b""))] for n in ids])
    for found in (
        reading(registry, "avro", "record:key").identify(records),
        reading(registry, "avro").identify(records, by_bytes=True),
    ):
        assert (kept(found), len(set(found.fingerprints))) == ([1], 2)
