"""Each kind of bad payload has one outcome, whichever path reads it."""

import re
from pathlib import Path

import msgpack
import pytest

from firstseen.identity import ODDITIES
from tests.identity.helpers import batch, identity

WAYS = [{"fingerprints": False}, {}, {"mode": "changes"}, {"mode": "changes", "tolerance": 1}, {"fold_case": True}]


def beside_the_key(member):
    return b'{"id":"a","x":' + member + b"}"


def nested(levels):
    return b"[" * levels + b"]" * levels


JSON = {
    "byte-order mark": (b'\xef\xbb\xbf{"id":"a"}', b"a", {"byte_order_mark"}),
    "invalid UTF-8": (beside_the_key(b'"\xff"'), None, {"unparsable", "invalid_utf8"}),
    "UTF-16": ('{"id":"a"}'.encode("utf-16"), None, {"unparsable", "invalid_utf8"}),
    "NaN": (beside_the_key(b"[NaN,Infinity,-Infinity]"), b"a", set()),
    "NaN and a lone surrogate": (beside_the_key(b'[NaN,"\\ud800"]'), None, {"unparsable"}),
    "NaN after a long number": (beside_the_key(b"[" + b"1" * 5000 + b",NaN]"), None, {"unparsable"}),
    "lone surrogate": (beside_the_key(b'"\\ud800"'), None, {"unparsable"}),
    "cut short": (b'{"id":"a",', None, {"unparsable"}),
    "two documents": (b'{"id":"a"}{"id":"b"}', None, {"unparsable"}),
    "empty": (b"", None, {"unparsable"}),
    "not an object": (b"[1]", None, set()),
    "repeated member": (b'{"id":"b","id":"a"}', b"a", set()),
    "256 levels": (beside_the_key(nested(255)), b"a", set()),
    "257 levels": (beside_the_key(nested(256)), None, {"unparsable", "too_deep"}),
    "10,000 levels": (beside_the_key(nested(10_000)), None, {"unparsable", "too_deep"}),
    "brackets in text": (beside_the_key(b'["\\\\","\\"' + b"[" * 999 + b'"]'), b"a", set()),
    "100,000 digits": (beside_the_key(b"7" * 100_000), b"a", {"huge_number"}),
    "digits in text": (beside_the_key(b'"' + b"7" * 100_000 + b'"'), b"a", set()),
    "huge exponent": (beside_the_key(b"[1e999999999,1e99999999999999999999]"), b"a", set()),
    "huge exponent in the key": (b'{"id":1e999999999}', b"\xfe1e+999999999", {"huge_number"}),
    "10 MB": (beside_the_key(b'"' + b"x" * 10**7 + b'"'), b"a", {"huge_value"}),
}
MSGPACK = {
    "lying array": (b"\xdd\xff\xff\xff\xff", None, {"unparsable"}),
    "lying text": (b"\x81\xa2id\xdb\x7f\xff\xff\xffa", None, {"unparsable"}),
    "nested lies": (b"\xdd\x00\x01\x00\x00" * 200 + b"\x00" * 70_000, None, {"unparsable"}),
    "bytes left over": (msgpack.packb({"id": "a"}) + b"\x00", None, {"unparsable"}),
    "invalid UTF-8": (b"\x82\xa2id\xa1a\xa1x\xa1\xff", None, {"unparsable", "invalid_utf8"}),
    "a map as a name": (b"\x81\x80\x00", None, {"unparsable"}),
    "256 levels": (b"\x82\xa2id\xa1a\xa1x" + b"\x91" * 255 + b"\x00", b"a", set()),
    "257 levels": (b"\x91" * 257 + b"\x00", None, {"unparsable", "too_deep"}),
    "100,000 levels": (b"\x91" * 100_000 + b"\x00", None, {"unparsable", "too_deep"}),
    "NaN as the key": (msgpack.packb({"id": float("nan")}), None, set()),
    "NaN beside the key": (msgpack.packb({"id": "a", "x": float("nan")}), b"a", set()),
}
CASES = {"json": JSON, "msgpack": MSGPACK}
GOOD = {"json": b'{"id":"good"}', "msgpack": msgpack.packb({"id": "good"})}


@pytest.mark.parametrize(("form", "name"), [(form, name) for form, cases in CASES.items() for name in cases])
def test_outcome(form, name):
    value, key, oddities = CASES[form][name]
    for way in WAYS:
        found = identity("id", format=form, **way).identify(batch([GOOD[form], value]))
        assert found.keys == [b"good", key]
        assert found.oddities == dict.fromkeys(oddities, 1)
    assert oddities <= ODDITIES.keys()


@pytest.mark.parametrize("parts", [[], ["jmespath:@"], ["x"]])
def test_the_deepest_payload_can_be_a_key(parts):
    value = b'{"x":' * 256 + b"1" * 30 + b"}" * 256
    assert identity(*parts, fold_case=True, mode="changes", tolerance=1).identify(batch([value])).keys != [None]


def test_huge_keys_are_short_and_exact():
    found = identity("id").identify(
        batch([f'{{"id":{"7" * 100_000}{last}}}' for last in "121"] + [{"id": "x" * 10**6}])
    )
    assert found.keys[0] == found.keys[2] != found.keys[1]
    assert {len(key) for key in found.keys} == {17}
    assert found.oddities == {"huge_key": 4, "huge_number": 3}


def test_a_payload_past_the_size_limit():
    found = identity("id").identify(batch([GOOD["json"].ljust(64 * 2**20 + 1)]))
    assert (found.keys, found.oddities) == ([None], {"unparsable": 1, "too_large": 1, "huge_value": 1})


def test_the_manual_names_every_oddity():
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    assert ODDITIES.keys() <= set(re.findall(r"`(\w+)`", manual))
