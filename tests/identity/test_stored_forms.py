"""Keys, fingerprints and readings outlive a release. The expected values are built from keys.py's docstring."""

from hashlib import blake2b

import msgpack
import pytest
from xxhash import xxh32_intdigest

from tests.identity.helpers import batch, identity

UUID = "0b7e7f0e-6d0c-4c57-9f6e-3f1f0c9a1d42"
PAYLOAD = '{"v": [2.50, null, true, 1e30, 0.10000000000000000001], "id": 1.0}'
CANONICAL = (
    b"\x82\xa2id\x01\xa1v\x95\xcb\x40\x04\x00\x00\x00\x00\x00\x00\xc0\xc3"
    b"\xc7\x1f\x011000000000000000000000000000000\xc7\x16\x010.10000000000000000001"
)


def digest(data):
    return blake2b(data, digest_size=16).digest()


@pytest.mark.parametrize(
    ("literal", "key"),
    [
        (f'"{UUID}"', UUID.encode()),
        ('"é"', b"\xc3\xa9"),
        ("-12", b"\xfe-12"),
        ("1.20e3", b"\xfe1200"),
        ("0.250", b"\xfe0.25"),
        ("0.0000001", b"\xfe1e-07"),
        ("15e99", b"\xfe1.5e+100"),
        ("false", b"\xfefalse"),
        ('"' + "x" * 64 + '"', b"x" * 64),
        ('"' + "x" * 65 + '"', b"\xfc" + digest(b"k" + b"x" * 65)),
        (PAYLOAD, b"\xfc" + digest(b"v" + CANONICAL)),
    ],
)
def test_one_part(literal, key):
    assert identity("id").identify(batch([f'{{"id":{literal}}}'])).keys == [key]


def test_several_parts():
    records = batch([PAYLOAD], keys=[b"\xff\x00"])
    key = b"in\xff\xfe1\xff\xfd\x02\xff\x00"
    assert identity("id", "record:key", output="{topic}.x").identify(records).keys == [key]
    assert identity("record:topic", "id", "record:key", hash_keys=True).identify(records).keys == [
        b"\xfc" + digest(b"k" + key)
    ]


def test_whole_payloads():
    assert identity().identify(batch([PAYLOAD])).keys == [b"\xfc" + digest(b"v" + CANONICAL)]
    assert identity(format="raw").identify(batch(["a"])).keys == [b"\xfc" + digest(b"ra")]


def test_fingerprints():
    assert identity("id").identify(batch([PAYLOAD])).fingerprints == [xxh32_intdigest(CANONICAL)]
    assert identity("record:topic").identify(batch([PAYLOAD, None])).fingerprints == [
        xxh32_intdigest(PAYLOAD.encode()),
        0,
    ]


def test_readings():
    found = identity("record:topic", mode="changes").identify(batch([PAYLOAD, "{"]))
    assert found.readings == [digest(CANONICAL), digest(b"\xc1{")]
    found = identity("id", mode="changes", compare=["v", "s"], tolerance=1).identify(
        batch([{"id": 1, "s": "on", "v": 2.5}])
    )
    assert found.readings == [digest(msgpack.packb(["on", msgpack.ExtType(6, b"number")])) + msgpack.packb([2.5])]
