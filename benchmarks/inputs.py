"""The benchmarks' inputs: records, each paired with whether it must be kept."""

import base64
import io
import json
import random
import time
from collections import deque
from itertools import islice

import fastavro
import msgspec
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from testbed.topics import Record
from testbed.workload import events


def orders(count, duplicates=0.1, with_header=False):
    for event in islice(events(duplicates=duplicates), count):
        yield Record(event.value, event.id, [("event-id", event.id)] if with_header else None), not event.retry


def large_orders(count, size=20_000):
    """Each has an attachment of its own, which compresses to about three quarters."""
    for event in islice(events(reach=1000), count):
        attachment = base64.b64encode(random.Random(event.id).randbytes((size - len(event.value)) * 3 // 4))
        yield Record(b'%b,"attachment":"%b"}' % (event.value[:-1], attachment), event.id), not event.retry


def with_tombstones(count, every=20, behind=20_000):
    """Orders, and a tombstone in every twenty records. Each deletes an order that is too old to be copied again."""
    stream, ids = events(), deque()
    for number in range(count):
        if number % every == 0 and len(ids) > behind:
            yield Record(None, ids.popleft()), True
            continue
        event = next(stream)
        if not event.retry:
            ids.append(event.id)
        yield Record(event.value, event.id), not event.retry


def _order_fields():
    return {name: type(value) for name, value in json.loads(next(events()).value).items()}


def _encoded_orders(count, prefix, encode):
    for event in islice(events(), count):
        yield Record(prefix + encode(msgspec.json.decode(event.value)), event.id), not event.retry


def avro_orders(count, registry):
    """The same orders, in Confluent's wire format."""
    types = {str: "string", int: "long", float: "double"}
    fields = [{"name": name, "type": types[kind]} for name, kind in _order_fields().items()]
    schema = {"type": "record", "name": "Order", "fields": fields}
    parsed = fastavro.parse_schema(schema)

    def encode(order):
        fastavro.schemaless_writer(body := io.BytesIO(), parsed, order)
        return body.getvalue()

    return _encoded_orders(count, b"\0" + registry.register("avro", json.dumps(schema)).to_bytes(4), encode)


def protobuf_orders(count, registry):
    types = {str: "TYPE_STRING", int: "TYPE_INT64", float: "TYPE_DOUBLE"}
    fields = [{"name": n, "number": at, "type": types[kind]} for at, (n, kind) in enumerate(_order_fields().items(), 1)]
    file = descriptor_pb2.FileDescriptorProto(
        name="order.proto", syntax="proto3", message_type=[{"name": "Order", "field": fields}]
    )
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))
    number = registry.register("protobuf", base64.b64encode(file.SerializeToString()).decode(), "PROTOBUF")
    return _encoded_orders(count, b"\0%b\0" % number.to_bytes(4), lambda order: message(**order).SerializeToString())


def hot_keys(count, keys=10, windows=20):
    """A few keys all the time. Each is kept once in a window, so nearly all copies meet a bucket and not a head."""
    few, turns = list(islice(events(duplicates=0), keys)), count // keys // windows
    start = int(time.time() * 1000) - windows * 3_600_000
    for number in range(count):
        event, turn = few[number % keys], number // keys
        yield Record(event.value, event.id, timestamp=start + turn * 3_600_000 // turns), turn % turns == 0


def recurring(count, keys=10_000):
    """Keys that come back in each new window, with one copy. All but their first keepers go to buckets."""
    few, start = list(islice(events(duplicates=0), keys)), int(time.time() * 1000) - count // keys * 3_600_000
    for number in range(count):
        event, turn = few[number % keys], number // keys
        yield Record(event.value, event.id, timestamp=start + turn * 1_800_000), turn % 2 == 0


def readings(count, devices=100_000):
    """Each device reports in turn, and one reading in three is a change."""
    fleet = [event.value[:-1] for event in islice(events(duplicates=0), devices)]
    for number in range(count):
        turn, device = divmod(number, devices)
        value = b'%b,"level":%d}' % (fleet[device], (turn + device) // 3)
        yield Record(value, b"%d" % device), turn == 0 or (turn + device) % 3 == 0


def uplinks(count, gateways=3, in_the_air=50):
    """Each message is heard by a few gateways within a moment, and the strongest copy is to be kept."""
    stream, start = events(duplicates=0), int(time.time() * 1000) - count // 100
    for first in range(0, count, gateways * in_the_air):
        sent = list(islice(stream, in_the_air))
        for gateway in range(gateways):
            for number, event in enumerate(sent):
                weakness = (gateway + number) % gateways
                value = b'%b,"rssi":%d}' % (event.value[:-1], -70 - weakness)
                yield Record(value, event.id, timestamp=start + first // 100 + gateway), weakness == 0


def alerts(count, keys=10_000, firings=10):
    """Each key fires ten times, ten minutes apart, and is then silent for the window of an hour."""
    few, period = list(islice(events(duplicates=0), keys)), (firings + 5) * 600_000
    start = int(time.time() * 1000) - (count // keys // firings + 1) * period
    for number in range(count):
        event, (spell, firing) = few[number % keys], divmod(number // keys, firings)
        yield Record(event.value, event.id, timestamp=start + spell * period + firing * 600_000), firing == 0


def backlog(count, span_ms):
    """Orders whose timestamps are spread evenly over a span that ends now."""
    start = int(time.time() * 1000) - span_ms
    for number, event in enumerate(islice(events(reach=1000), count)):
        yield Record(event.value, event.id, timestamp=start + number * span_ms // count), not event.retry
