import uuid
from decimal import Decimal

import pytest

from firstseen.errors import FirstseenError
from tests.identity.helpers import batch, identity


def test_it_gives_the_keys_that_parts_would():
    records = batch([{"a": "X", "b": 1.0}, {"a": "x"}, "{", None])
    rule = identity(function=lambda record: (record.payload["a"], record.payload.get("b")), fold_case=True)
    found = rule.identify(records)
    assert found.keys == identity("a", "b", fold_case=True).identify(records).keys
    assert found.keys[0] in rule.keys_for(["X", "1"])


def test_it_sees_the_record_and_need_not_parse_it():
    seen = []
    records = batch([b"\xff"], keys=[b"k"], headers=[[("h", None)]])
    found = identity(function=lambda record: seen.append(record) or record.key).identify(records)
    assert (found.keys, found.oddities) == ([b"k"], {})
    [record] = seen
    assert (record.value, record.headers, record.timestamp) == (b"\xff", [("h", None)], 1000)
    assert (record.topic, record.partition, record.offset) == ("in", 0, 0)


@pytest.mark.parametrize(
    ("returned", "key"),
    [
        (Decimal("1.50"), b"\xfe1.5"),
        (uuid.UUID(int=1), str(uuid.UUID(int=1)).encode()),
        (0, b"\xfe0"),
        (None, None),
        ((), None),
        ("", None),
    ],
)
def test_what_it_may_return(returned, key):
    assert identity(function=lambda _: returned).identify(batch([{}])).keys == [key]


def test_changing_the_payload_changes_no_reading():
    rule = identity(function=lambda record: record.payload.pop("id"), mode="changes")
    records = batch([{"id": 1, "v": 2}, None])
    assert rule.identify(records) == identity("id", mode="changes").identify(records)


@pytest.mark.parametrize(
    ("function", "cause"), [(lambda record: record.payload["id"], "KeyError"), (lambda _: {1}, "a set is not")]
)
def test_a_fault_in_it_stops_with_the_place(function, cause):
    with pytest.raises(FirstseenError, match=f"in:0:0 with .*{cause}"):
        identity(function=function).identify(batch([{}]))


def test_it_sees_the_whole_payload_when_fingerprints_are_off():
    rule = identity(function=lambda record: record.payload["id"], fingerprints=False)
    assert rule.identify(batch([{"id": "a"}])).keys == [b"a"]
