"""The short cuts against the plain path, and the plain path against the standard library."""

import json
from collections import Counter
from fractions import Fraction

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstseen.identity import describe_key, parse_time
from firstseen.identity.keys import encode_part, encode_parts, join_parts
from firstseen.identity.structs import Structs
from firstseen.identity.times import payload_times
from firstseen.identity.values import canonical, read_number, read_number_slowly
from tests.identity.helpers import batch, identity, seeded

NUMBERS = st.one_of(
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.builds("{}.{}e{}".format, st.integers(-(10**9), 10**9), st.integers(0, 10**9), st.integers(-340, 340)),
    st.builds("{}.{}".format, st.integers(-(10**17), 10**17), st.integers(0, 10**17)),
    st.integers(-(2**70), 2**70).map(str),
)
SCALARS = st.sampled_from(
    [
        "0",
        "-0.0",
        "1",
        "1.0",
        "10e-1",
        "0.5",
        "5e-1",
        "true",
        "null",
        '""',
        '"1"',
        '"é"',
        '"\\u00e9"',
        '"A "',
        "1e20",
        "1" + "0" * 20,
    ]
)
NAMES = st.sampled_from(['"id"', '"\\u0069d"', '"t"', '"x"'])


def objects(values):
    return st.lists(st.builds("{}:{}".format, NAMES, values), max_size=3).map(lambda pairs: "{" + ",".join(pairs) + "}")


TEXTS = st.recursive(
    SCALARS,
    lambda inner: objects(inner) | st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]"),
    max_leaves=3,
)
DAMAGE = st.sampled_from(
    [
        b"",
        b"\xff",
        b"\x00",
        b"\\",
        b'"',
        b"\\ud800",
        b"\\udc00",
        b"\xed\xa0\x80",
        b"e999",
        b"0",
        b",",
        b"-",
        b".",
        b"\t",
    ]
)
DOCUMENTS = objects(TEXTS).map(str.encode)
DAMAGED = st.builds(lambda value, at, damage: value[:at] + damage + value[at:], DOCUMENTS, st.integers(0, 30), DAMAGE)
RULES = [
    identity("id"),
    identity("id", fingerprints=False, time="t"),
    identity("id", "x.id", fingerprints=False, fold_case=True),
    identity("x[0]", compare=["t"], hash_keys=True),
    identity(ignore=["t"]),
    identity("record:topic", mode="changes", ignore=["x.t"]),
    identity("id", mode="changes", compare=["t", "x"], tolerance=1),
]


def value_of(text):
    """A reference that shares nothing with the product."""

    def number(literal):
        return ("number", Fraction(literal))

    return json.loads(text, parse_int=number, parse_float=number)


@seeded
@given(st.lists(NUMBERS, min_size=5, max_size=5))
def test_numbers_are_read_exactly(texts):
    for text in [*texts, "4.9e-324", "1.2345e-320", "9007199254740993.0", "1e22", "1e23"]:
        number = read_number(text)
        assert canonical(number) == canonical(read_number_slowly(text))
        assert Fraction(str(number)) == Fraction(text)


@seeded
@given(st.lists(TEXTS, min_size=2, max_size=8))
def test_keys_fingerprints_and_readings_are_equal_exactly_when_values_are(texts):
    records = batch([f'{{"id":[{text}]}}' for text in texts])
    found = identity("id").identify(records)
    readings = identity("record:topic", mode="changes").identify(records).readings
    values = list(map(value_of, texts))
    for column in (found.keys, found.fingerprints, readings):
        assert list(map(column.index, column)) == list(map(values.index, values))


@seeded
@given(st.lists(DOCUMENTS | DAMAGED, min_size=1, max_size=3))
def test_a_record_is_judged_alike_alone_and_on_the_plain_path(values):
    for rule in RULES:
        plain = rule.identify(batch([*values, b"{"]))  # A bad payload turns every short cut off.
        plain.oddities -= rule.identify(batch([b"{"])).oddities
        beside_a_tombstone = rule.identify(batch([*values, None]))
        assert beside_a_tombstone.oddities == plain.oddities
        alone = [rule.identify(batch([value])) for value in values]
        for column in ("keys", "times", "fingerprints", "readings"):
            assert [item for found in alone for item in getattr(found, column)] == getattr(plain, column)[:-1]
            assert getattr(beside_a_tombstone, column)[:-1] == getattr(plain, column)[:-1]
        assert sum((found.oddities for found in alone), Counter()) == plain.oddities


ODD = st.sampled_from(
    [
        None,
        b"",
        b'{"id":"N/A","x":1.0}',
        b'{"id":1,"x":NaN}',
        b'\xef\xbb\xbf{"id":1}',
        b'{"id":1,"x":%b}' % (b"9" * 5000),
    ]
    + [b'{"id":1,"x":%b%b}' % (b"[" * depth, b"]" * depth) for depth in (255, 256)]
)


@seeded
@given(st.lists(DOCUMENTS | DAMAGED | ODD, min_size=1, max_size=3))
def test_going_by_bytes_changes_nothing_but_fingerprints_and_calls_no_two_values_the_same(values):
    for rule in (identity("id"), identity("id", "x.id", time="t", fold_case=True), identity("record:topic", time="t")):
        quick, plain = rule.identify(batch(values), by_bytes=True), rule.identify(batch([*values, b"{"]))
        assert (quick.keys, quick.times) == (plain.keys[:-1], plain.times[:-1])
        assert quick.oddities == plain.oddities - rule.identify(batch([b"{"])).oddities
        assert len(set(quick.fingerprints)) == len(set(zip(quick.fingerprints, plain.fingerprints))) == len(set(values))


@pytest.mark.parametrize("options", [{"ignore": ["x"]}, {"compare": ["x"]}, {"mode": "changes"}, {"format": "msgpack"}])
def test_settings_that_compare_values_never_go_by_bytes(options):
    assert identity("id").can_go_by_bytes
    assert not identity("id", **options).can_go_by_bytes


@seeded
@given(st.lists(objects(TEXTS | NUMBERS).map(str.encode), min_size=1, max_size=4))
def test_learned_names_change_nothing(values):
    for options in (
        {"time": "t"},
        {"ignore": ["t", "x.id"]},
        {"mode": "changes"},
        {"mode": "changes", "ignore": ["x"]},
    ):
        rule = identity("id", "x.t", **options)
        first = rule.identify(batch(values))
        assert isinstance(rule._parse(batch(values), Counter()), Structs)
        assert rule.identify(batch(values)) == first


@pytest.mark.parametrize("names", [13, 14, 15, 16, 99])
@pytest.mark.parametrize("options", [{}, {"ignore": ["name0"]}, {"mode": "changes"}])
def test_learned_names_change_nothing_for_payloads_with_only_some_of_many_names(names, options):
    records = batch([{"id": 1} | {f"name{n}": n for n in range(count)} for count in range(names + 1)])
    rule = identity("id", **options)
    first = rule.identify(records)
    assert isinstance(rule._parse(records, Counter()), Structs) == (names < 15)
    assert rule.identify(records) == first


def test_the_struct_decoder_takes_new_names_and_gives_up_on_endless_ones():
    rule = identity("id")
    for number in range(200):
        records = batch([{"id": number, f"name{number}": 1.5}, {"id": "a", 'quo"te' * (number > 150): 1}])
        assert rule.identify(records) == identity("id").identify(records)
        assert isinstance(rule._parse(records, Counter()), Structs) == (number < 13)


def columns(*kinds):
    return st.one_of(st.lists(kind, min_size=1, max_size=4) for kind in kinds)


@seeded
@given(
    columns(st.text(max_size=3), st.binary(max_size=3), st.integers(-(10**70), 10**70), st.booleans() | st.integers()),
    st.booleans(),
)
def test_a_column_of_parts_is_encoded_as_each_part(values, fold_case):
    assert encode_parts(values, fold_case, Counter()) == [encode_part(value, fold_case) for value in values]


@seeded
@given(
    st.lists(
        st.lists(
            st.sampled_from([b"\xff", b"\xfd\x01\xff", b"\xff\xff", b"\xfe1", "1", 1, True, "true", "a" * 40, [1]]),
            min_size=1,
            max_size=3,
        ),
        min_size=2,
        max_size=20,
    )
)
def test_the_encoding_is_one_to_one_and_short(rows):
    keys = [join_parts([[encode_part(part)] for part in row], False, Counter())[0] for row in rows]
    assert len(set(keys)) == len(set(map(repr, rows)))
    assert all(0 < len(key) <= 64 and describe_key(key).isprintable() for key in keys)


MOMENTS = st.builds(
    "{}{}".format, st.datetimes().map(lambda moment: moment.isoformat()), st.sampled_from(["Z", "+05:30", "-23:59", ""])
)


@seeded
@given(columns(MOMENTS, *(st.integers(edge - 2, edge + 2) for edge in (0, 10**11, 10**14)), st.integers()))
def test_a_column_of_times_is_read_as_each_time(values):
    expected = [7 if time is None else time for time in map(parse_time, values)]
    assert payload_times(values, [7] * len(values), [b""] * len(values), Counter()) == expected


@seeded
@given(
    st.lists(
        st.binary(max_size=12) | st.binary(max_size=8).map(msgpack.packb({"id": 0})[:-1].__add__),
        min_size=10,
        max_size=10,
    )
)
def test_any_bytes_get_a_verdict(values):
    for form in ("json", "msgpack", "json-schema"):
        found = identity("record:topic", format=form, time="id", mode="changes", tolerance=1).identify(batch(values))
        assert len(found.readings) == 10
        assert all(found.readings)
