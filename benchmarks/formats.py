"""What finding keys and fingerprints costs in each payload format, in one process and with no Kafka or Redis.

python -m benchmarks.formats [RECORDS]
"""

import io
import json
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import fastavro
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from firstseen.identity import Identity
from firstseen.model.records import Records
from firstseen.settings import Settings
from testbed.registry import MockRegistry

BATCH = 2000
FIELDS = {"id": "string", "at": "long", "customer": "string", "status": "string", "quantity": "long"}
FIELDS |= {"price": "double", "currency": "string", "note": "string"}
PROTOBUF_TYPES = {"string": "TYPE_STRING", "long": "TYPE_INT64", "double": "TYPE_DOUBLE"}


def events() -> list[dict[str, Any]]:
    rows = (
        (str(uuid.UUID(int=n + 1)), 1_770_000_000_000 + n, f"c{n}", "paid", n % 9, n / 4, "EUR", "x" * 60)
        for n in range(BATCH)
    )
    return [dict(zip(FIELDS, row)) for row in rows]


def avro_values(registry: MockRegistry) -> list[bytes]:
    schema = {"type": "record", "name": "Event", "fields": [{"name": n, "type": t} for n, t in FIELDS.items()]}
    prefix = b"\0" + registry.register("in-value", json.dumps(schema)).to_bytes(4)
    values = []
    for event in events():
        fastavro.schemaless_writer(body := io.BytesIO(), schema, event)
        values.append(prefix + body.getvalue())
    return values


def protobuf_values(descriptor_set: Path) -> list[bytes]:
    fields = [{"name": n, "number": at, "type": PROTOBUF_TYPES[t]} for at, (n, t) in enumerate(FIELDS.items(), 1)]
    files = descriptor_pb2.FileDescriptorSet(
        file=[{"name": "event.proto", "syntax": "proto3", "message_type": [{"name": "Event", "field": fields}]}]
    )
    descriptor_set.write_bytes(files.SerializeToString())
    (pool := descriptor_pool.DescriptorPool()).Add(files.file[0])
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Event"))
    return [message(**event).SerializeToString() for event in events()]


def microseconds_a_record(values: Sequence[bytes], count: int, by_bytes: bool, **settings: Any) -> float:
    identity = Identity(Settings(key="id", **settings))
    records = Records(list(values), *([each] * BATCH for each in (None, None, 1, "in", 0, 0)))  # type: ignore[arg-type, list-item]
    if len(set(identity.identify(records).keys)) != BATCH:
        raise SystemExit("Some records did not get their keys.")
    batches, start = max(1, count // BATCH), time.process_time()
    for _ in range(batches):
        identity.identify(records, by_bytes=by_bytes)
    return (time.process_time() - start) * 1e6 / (batches * BATCH)


def main(count: int) -> None:
    with MockRegistry() as registry, tempfile.TemporaryDirectory() as scratch:
        proto = Path(scratch, "event.pb")
        formats: dict[str, tuple[list[bytes], dict[str, Any]]] = {
            "json": ([json.dumps(event).encode() for event in events()], {}),
            "avro": (avro_values(registry), {"format": "avro", "schema_registry": registry.url}),
            "protobuf": (protobuf_values(proto), {"proto": proto, "message": "Event"}),
        }
        for name, (values, settings) in formats.items():
            whole, busy = (microseconds_a_record(values, count, each, **settings) for each in (False, True))
            print(f"{name:10}{whole:6.1f} µs of CPU a record, and {busy:.1f} in a busy worker")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500_000)
