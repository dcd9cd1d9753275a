"""`pipe --proto`, on files of length-delimited messages."""

import gzip
from pathlib import Path

import pytest

from firstseen.errors import FirstseenError
from firstseen.identity.proto_file import _descriptor_set


def framed(*messages):
    lengths = (bytes([size]) if size < 128 else bytes([size & 0x7F | 0x80, size >> 7]) for size in map(len, messages))
    return b"".join(map(bytes.__add__, lengths, messages))


def uplink(frame, rssi):
    return b"\x0a" + framed(frame) + b"\x2a\x02\x30%c" % rssi


# They hold and end in line endings, and one has a length of two bytes.
WEAK, STRONG, LONG = uplink(b"\r\n\xff", 10), uplink(b"\r\n\xff", 13), uplink(b"x" * 300, 1)


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    file = tmp_path_factory.mktemp("proto") / "lorawan.desc"
    file.write_bytes(_descriptor_set(Path(__file__).parents[3] / "config" / "lorawan.proto"))
    return {"proto": str(file), "message": "UplinkFrame"}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [WEAK, LONG, b"", STRONG]),
        ({"key": "phy_payload"}, [WEAK, LONG, b""]),
        ({"key": "phy_payload", "keep": "max:rx_info.rssi"}, [LONG, b"", STRONG]),
        ({"key": "phy_payload", "mode": "changes", "tolerance": "rx_info.rssi=3"}, [WEAK, LONG, b""]),
    ],
)
def test_kept_messages_come_out_as_they_went_in(pipe, schema, any_blocks, options, kept):
    assert pipe(
        framed(WEAK, LONG, b""), gzip.compress(framed(STRONG, LONG, WEAK)), **schema, **options
    ).output == framed(*kept)


def test_duplicates_are_set_aside_as_messages(pipe, schema, tmp_path):
    pipe(framed(WEAK, STRONG, WEAK), key="phy_payload", side_files={"duplicates": str(tmp_path / "d")}, **schema)
    assert (tmp_path / "d").read_bytes() == framed(STRONG, WEAK)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (framed(WEAK, LONG)[:-1], {}, "middle of message 2"),
        (b"\xff" * 9, {}, "message 1 would have over 64 MiB"),
        (framed(b"\xff"), {"key": "phy_payload"}, "Check --message"),
        (framed(WEAK), {"on_duplicate": "tag"}, "no room for a tag"),
        (framed(WEAK), {"encoding": "latin-1"}, "--encoding is for text"),
    ],
)
def test_what_cannot_be_read_or_written_is_refused(pipe, schema, content, options, message):
    with pytest.raises(FirstseenError, match=message):
        pipe(content, **schema, **options)
