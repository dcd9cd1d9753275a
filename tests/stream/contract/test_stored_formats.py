"""What is stored in Kafka and Redis outlives a release. `stored_v1.json` holds version 1's bytes: never change it."""

import json
from contextlib import suppress
from pathlib import Path

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from firstseen.errors import FirstseenError
from firstseen.model.claims import Candidates, Claim
from firstseen.model.stored import Stored, encode
from firstseen.rules.changes import judge_changes
from firstseen.stream.entries import Claims, Entry, Forget, States, WarmUp
from firstseen.stream.journal import formats
from firstseen.stream.journal.formats import Creation, Epoch, Mark, Trim
from firstseen.stream.ports import topic_checksum
from firstseen.stream.redis import shards

AT = 1_800_000_000_000
ROW = bytes.fromhex("039c20482a0000000000030000505c18a301000007000000")
STATE = ROW + bytes.fromhex("0500000000000000") + b"x"
MARK = Mark(topic="in", topic_id="topic-id", partition=3, offset=43, caught_up=AT, void_epoch=2)
CREATION = Creation(starts=[MARK], horizon=AT, journal_id="j", marks_id="m", attempt="a1")
RECORDS = {
    "claims": Claims(epoch=2, at=AT, keys=[b"k"], values=[ROW], borrowed=True),
    "states": States(epoch=2, at=AT, keys=[b"k", b"gone"], values=[STATE, b""]),
    "forget": Forget(epoch=2, at=AT, keys=[b"k"]),
    "warm-up": WarmUp(epoch=0, at=AT, keys=[b"k"], values=[ROW], attempt="a1"),
    "mark": MARK,
    "trim": Trim(offset=9),
    "epoch": Epoch(
        reason="origin", at=AT, server="r:6379", evicted=4, key_settings={"key": ["id"]},
        shared_settings={"window": 60_000}, creation=CREATION,
    ),
}  # fmt: skip
DECODERS = dict.fromkeys((Claims, States, Forget, WarmUp), formats.ENTRIES) | {
    Mark: formats.MARKS,
    Trim: formats.MARKS,
    Epoch: formats.EPOCHS,
}
GOLDEN = {
    name: bytes.fromhex(text)
    for name, text in json.loads(Path(__file__).with_name("stored_v1.json").read_text()).items()
}


def decode(name, value):
    return formats.decode(DECODERS[type(RECORDS[name])], value, "internal", 17)


def as_known_to(old, new):
    """What a release that knows only the fields of `old` reads of `new`."""
    if isinstance(old, dict):
        return {field: as_known_to(old[field], new[field]) for field in old}
    return [as_known_to(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


@pytest.mark.parametrize("name", RECORDS)
def test_version_1_is_read_and_later_versions_keep_its_fields(name):
    old, record = msgpack.unpackb(GOLDEN[name]), RECORDS[name]
    assert decode(name, GOLDEN[name]) == decode(name, msgpack.packb(old | {"added later": [1]})) == in_version_1(record)
    assert as_known_to(old, msgpack.unpackb(encode(in_version_1(record)))) == old
    assert msgpack.unpackb(encode(record))["v"] == 3


def in_version_1(record):
    if isinstance(record, Epoch):
        record = replace(record, creation=replace(record.creation, starts=[in_version_1(MARK)]))
    return replace(record, v=1)


@pytest.mark.parametrize(
    ("decoder", "fields"),
    [
        (formats.MARKS, {"kind": "options", "attempt": "a1", "settings": {"dead_letters": "dlq"}}),
        (formats.MARKS, {"kind": "recovered", "topic": "in", "partition": 3, "offsets": [4], "timestamps": [AT]}),
        (
            formats.EPOCHS,
            {"reason": "rekey", "at": AT, "server": "r", "evicted": 0, "meaning": {}, "shape": {}, "origin": None}
            | {"rebuilt": {"attempt": "a2", "fence": 3, "journal_offset": 9, "since": AT, "adds": False}},
        ),
    ],
)
def test_what_version_2_added_is_read_and_written(decoder, fields):
    stored = {"v": 2, **fields}
    record = formats.decode(decoder, msgpack.packb(stored), "internal", 17)
    assert as_known_to(stored, msgpack.unpackb(encode(record))) == stored


def test_rows_states_and_key_names():
    assert Claim(topic_checksum("topic-id"), 3, 42, AT, 7).packed == ROW
    assert judge_changes(Candidates([b"k"], [ROW], [AT], [5], [b"x"]), {}, 1, None).states == {b"k": STATE}
    prefixes = shards.prefixes(shards.namespace("p", "topic-id"), clustered=True)
    assert (len(prefixes), prefixes[0], prefixes[-1]) == (48, b"p:29a1b7:{cr}", b"p:29a1b7:{kB}")
    assert shards.spread([b"a", b"b"], 48).index([1]) == 41


def test_a_large_entry_is_split_in_order():
    keys = [b"%0200d" % number for number in range(6000)]
    parts = list(Claims(epoch=1, at=AT, keys=keys, values=[ROW] * len(keys)).encode_split())
    assert max(map(len, parts)) < 1_000_000
    assert [key for part in parts for key in decode("claims", part).keys] == keys


@pytest.mark.parametrize("name", RECORDS)
def test_a_record_that_is_cut_short_or_newer_is_refused(name):
    for value in (None, GOLDEN[name] + b"\0", *(GOLDEN[name][:size] for size in range(len(GOLDEN[name])))):
        with pytest.raises(FirstseenError, match="internal:0:17 is damaged"):
            decode(name, value)
    with pytest.raises(FirstseenError, match=r"internal:0:17 has format version 4.*upgrade"):
        decode(name, msgpack.packb({"v": 4, "kind": "unheard of"}))


@pytest.mark.parametrize(
    "value",
    [
        pytest.param(b"\x81\xa1x" + b"\x91" * 100_000 + b"\0", id="deep"),
        pytest.param(b"\x81\xa4keys\xdd\xff\xff\xff\xff", id="an array's length lies"),
        pytest.param(b"\x81\xa4keys\x91\xc6\xff\xff\xff\xff", id="a key's length lies"),
        pytest.param(msgpack.packb(msgpack.unpackb(GOLDEN["claims"]) | {"rows": [ROW[1:]]}), id="a short row"),
        pytest.param(msgpack.packb(msgpack.unpackb(GOLDEN["claims"]) | {"rows": []}), id="no row"),
    ],
)
def test_an_impossible_entry_is_refused(value):
    with pytest.raises(FirstseenError, match="is damaged"):
        decode("claims", value)


def check_read_or_refused(name, value):
    """Any other exception would reach the user as a traceback."""
    with suppress(FirstseenError):
        record = decode(name, value)
        assert isinstance(record, Stored)
        if isinstance(record, Entry) and not isinstance(record, Forget):
            assert len([row and Claim.of(row) for row in record.values]) == len(record.keys)


@pytest.mark.parametrize("name", RECORDS)
def test_every_change_of_one_byte_is_read_or_refused(name):
    golden = GOLDEN[name]
    for at in range(len(golden)):
        for byte in range(256):
            check_read_or_refused(name, golden[:at] + bytes([byte]) + golden[at + 1 :])


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary()
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)


@settings(max_examples=200)
@given(st.sampled_from(list(RECORDS)), st.integers(0, 100), VALUES, st.binary())
def test_any_value_in_any_field_is_read_or_refused(name, number, value, noise):
    fields = msgpack.unpackb(GOLDEN[name])
    check_read_or_refused(name, msgpack.packb(fields | {list(fields)[number % len(fields)]: value}))
    check_read_or_refused(name, noise)
