"""Streams that users have, end to end. One command runs several pipelines, since starting it is what takes time."""

import json

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.source_context_pb2 import SourceContext

from testbed.command import Command
from testbed.registry import MockRegistry
from testbed.topics import Record


@pytest.fixture
def run(pipeline, tmp_path):
    """Sends each stream's records, and gives the command that runs a pipeline for each."""

    def command(streams, **shared):
        listed = []
        for label, (records, settings) in streams.items():
            name = f"{pipeline.name}-{label}"
            pipeline.create(2, topic=f"{name}.raw")
            placed = [each if isinstance(each, Record) else Record(each, partition=0) for each in records]
            pipeline.send(*placed, topic=f"{name}.raw")
            listed.append({"name": name, "input": f"{name}.raw", "output": name, **settings})
        servers = {"brokers": pipeline.brokers, "redis": pipeline.redis_url}
        (tmp_path / "streams.yaml").write_text(json.dumps(servers | shared | {"pipelines": listed}))
        return Command("run", "--config", tmp_path / "streams.yaml", "--until-caught-up", "--json")

    return command


def assert_kept(pipeline, label, *numbers):
    """The output is these records of the input, counted from 1, with every byte as it was."""
    name = f"{pipeline.name}-{label}"
    sent, published = (
        [(record.key, record.value, record.headers, record.timestamp) for record in pipeline.read(topic)]
        for topic in (f"{name}.raw", name)
    )
    assert published == [sent[number - 1] for number in numbers], label


def insert(row, lsn, ts_ms):
    source = {"connector": "postgresql", "db": "shop", "table": "orders", "lsn": lsn, "ts_ms": ts_ms}
    change = {"before": None, "after": {"id": row}, "op": "c", "source": source, "ts_ms": ts_ms}
    return Record(change, key={"id": row}, partition=0)


def test_changes_deletes_change_events_and_personal_data(pipeline, run, redis, topics):
    switches = [(1, "on", 9), (2, "on", 4), (1, "on", 7), (1, "off", 9), (1, "on", 8)]
    people = [{"email": email, "city": "Tromso"} for email in ("ann@example.com", " Ann@Example.com", "bo@example.com")]
    changes, private = {"mode": "changes"}, {"key": "email", "fold_case": True, "hash_keys": True}
    streams = {
        "switches": (
            [dict(zip(("dev", "v", "snr"), row)) for row in switches],
            changes | {"key": "dev", "ignore": "snr"},
        ),
        "deletes": (
            [Record(value, key="k", partition=0) for value in (b'"V"', None, b'"V"', b"")],
            changes | {"key": "record:key"},
        ),
        "debezium": (
            [insert(1, 70, 1), insert(2, 70, 1), insert(3, 40, 1), insert(1, 70, 9)],
            {"preset": "debezium"},
        ),
        "people": (people, private),
        "moving": (
            [Record(person, partition=partition) for partition in (0, 1) for person in people[::2]],
            changes | private,
        ),
    }
    with run(streams) as command:
        result = command.wait()
    assert result.returncode == 0, result.output
    assert_kept(pipeline, "switches", 1, 2, 4, 5)
    assert_kept(pipeline, "deletes", 1, 2, 3, 4)
    assert_kept(pipeline, "debezium", 1, 2, 3)
    assert_kept(pipeline, "people", 1, 3)

    assert_kept(pipeline, "moving", 1, 2, 3, 4)
    oddities = {each["pipeline"]: each["oddities"] for each in map(json.loads, result.stdout.splitlines())}
    assert oddities[f"{pipeline.name}-moving"] == {"moved_entity": 2}
    assert result.stderr.count("last came through another partition") == 1

    redis.call("CONFIG", "SET", "rdbcompression", "no")  # so that DUMP shows text as it is
    client = redis.client()
    stored = [name + client.dump(name) for name in client.scan_iter()]
    journals = [topic for topic in topics.names() if topic.startswith(f"firstseen.{pipeline.name}")]
    journals = [topic for topic in journals if not topic.endswith(".conflicts")]  # that one holds whole records
    assert len(journals) == 3 * len(streams)
    stored += [(record.key or b"") + (record.value or b"") for topic in journals for record in topics.read(topic)]
    everything = b"".join(stored).lower() + result.output.lower().encode()
    assert sum(f"{pipeline.name}-people".encode() in name for name in client.scan_iter()) > 2
    assert b"example.com" not in everything
    assert b"tromso" not in everything


def test_schema_formats_with_the_registry_down(pipeline, run):
    def write(serializer, label, *documents):
        return [serializer(each, SerializationContext(label, MessageField.VALUE)) for each in documents]

    def avro(*more):
        fields = [{"name": "id", "type": "string"}, *more]
        return AvroSerializer(client, json.dumps({"type": "record", "name": "Event", "fields": fields}), conf=conf)

    with MockRegistry() as registry:
        client = SchemaRegistryClient({"url": registry.url})
        conf = {"subject.name.strategy": topic_subject_name_strategy}
        old, new = avro(), avro({"name": "note", "type": ["null", "string"], "default": None})
        versions = [write(serializer, "avro", {"id": id_})[0] for serializer, id_ in zip((old, new, old), "aab")]
        assert versions[0][:5] != versions[1][:5]
        protobuf = ProtobufSerializer(SourceContext, client, conf)
        json_schema = JSONSerializer('{"type": "object", "title": "Event"}', client, conf=conf)
        streams = {
            "avro": (versions, {"format": "avro", "key": "id"}),
            "protobuf": (
                write(protobuf, "protobuf", *(SourceContext(file_name=name) for name in "aab")),
                {"format": "protobuf", "key": "file_name"},
            ),
            "json-schema": (
                write(json_schema, "json", *({"id": id_} for id_ in "aab")),
                {"format": "json-schema", "key": "id"},
            ),
        }
        registry.stop()
        with run(streams, schema_registry=registry.url) as command:
            for label in streams:
                command.wait_for(rf"{label}\] .*Schema Registry.*Waiting; nothing is lost")
                assert_kept(pipeline, label)
            registry.start()
            result = command.wait()
    assert result.returncode == 0, result.output
    for label in streams:
        assert_kept(pipeline, label, 1, 3)
