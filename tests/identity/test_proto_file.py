import pytest
from google.protobuf import descriptor_pb2, text_format

from firstseen.errors import SettingsError
from tests.identity.helpers import batch, identity, kept

UPLINK = """
syntax = "proto3";
package net;
import "common/device.proto";
import "google/protobuf/timestamp.proto";
import "google/api/annotations.proto";
enum Kind { NONE = 0; DATA = 1; }
message Uplink {
  int64 id = 1; string text = 2; common.Device device = 3; optional int64 chosen = 4; Kind kind = 5;
  google.protobuf.Timestamp at = 6;
}
"""
A, B, DEVICE = b"\x12\x01a", b"\x12\x01b", b"\x1a\x03\x0a\x01d"


@pytest.fixture(scope="module")
def proto(tmp_path_factory):
    root = tmp_path_factory.mktemp("a=b:c d")
    for name, text in {
        "common/device.proto": 'syntax = "proto3"; package common; message Device { string eui = 1; }',
        "net/uplink.proto": UPLINK,
    }.items():
        (root / name).parent.mkdir()
        (root / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    return root / "net/uplink.proto"


def test_a_file_with_imports(proto):
    rule = identity("device.eui", "id", time="at", proto=proto, message="Uplink")
    records = batch(
        [DEVICE + b"\x32\x07\x08\x07\x10\x80\xe5\x9a\x77", DEVICE + B, b"\xff", b"\x00\x00\x00\x00\x01\x00"]
    )
    found = rule.identify(records)
    assert found.keys == [b"d\xff\xfe0"] * 2 + [None] * 2  # A zero that is one part of several is real.
    assert found.time_values[0] == "1970-01-01T00:00:07.250Z"
    assert "does not parse as net.Uplink" in rule.why_no_key(records, 2)
    assert "--schema-registry" in rule.why_no_key(records, 3)


@pytest.mark.parametrize(("key", "right"), [("id", [1, 2]), ("kind", [1, 2]), ("chosen", [1])])
def test_an_unset_key_proves_nothing_but_a_zero_that_was_set_does(proto, key, right):
    records = batch([text + b"\x20\x00" for text in (A, B, A)])
    assert kept(identity(key, proto=proto, message="net.Uplink").identify(records)) == right


def test_a_descriptor_set(tmp_path):
    text = """file { name: "m.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
    message_type { name: "Reading" field { name: "id" number: 2 type: TYPE_STRING label: LABEL_OPTIONAL } } }"""
    file = tmp_path / "all.pb"
    file.write_bytes(text_format.Parse(text, descriptor_pb2.FileDescriptorSet()).SerializeToString())
    assert identity("id", proto=file, message="Reading").identify(batch([A])).keys == [b"a"]
    with pytest.raises(SettingsError, match="Did you mean --message Reading"):
        identity("id", proto=file, message="Readings")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.proto", 'syntax = "proto3"; import "gone.proto";', "gone.proto: File not found"),
        ("-a.proto", "message {", "does not compile"),
        ("a.txt", "message M {}", "not a usable descriptor set"),
        ("absent.proto", None, "Cannot read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(SettingsError, match=message):
        identity("id", proto=tmp_path / name, message="M")
