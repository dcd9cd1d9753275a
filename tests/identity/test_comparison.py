"""Prints for conflicts, and readings for mode `changes`."""

import pytest

from tests.identity.helpers import batch, changed, identity


def changes(values, *key, keys=None, **options):
    rule = identity(*key or ["record:topic"], mode="changes", **options)
    return changed(rule, rule.identify(batch(values, keys=keys)))


def test_prints_go_by_value():
    same = [
        '{"id":"a","n":1,"x":{"p":0.5,"q":1e20}}',
        '{ "x": {"q": 100000000000000000000, "p": 5e-1}, "n": 1.0, "id": "\\u0061" }',
    ]
    first, second, third = identity("id").identify(batch([*same, {"id": "a", "n": 2}])).fingerprints
    assert 0 != first == second != third


@pytest.mark.parametrize("options", [{"ignore": ["meta.try", "list[0]"]}, {"compare": ["v"]}])
@pytest.mark.parametrize("key", ["id", "record:topic"])
def test_prints_follow_ignore_and_compare(options, key):
    documents = [{"id": 1, "v": v, "meta": {"try": n}, "list": [n, 0]} for v, n in [(1, 1), (1, 2), (2, 2)]]
    first, second, third = identity(key, **options).identify(batch(documents)).fingerprints
    assert first == second != third


def test_prints_can_be_skipped():
    assert identity("id", fingerprints=False).identify(batch([{"id": 1}])).fingerprints == [0]


def test_on_off_on():
    rows = [(1, "on", 9), (2, "on", 4), (1, "on", 7), (1, "off", 9), (1, "on", 8)]
    documents = [dict(zip(("dev", "v", "snr"), row)) for row in rows]
    assert changes(documents, "dev", ignore=["snr"]) == [1, 2, 4, 5]
    assert changes(documents, "dev", compare=["v"]) == [1, 2, 4, 5]


@pytest.mark.parametrize("form", ["json", "raw", "msgpack"])
def test_deletes(form):
    values = [b"V", None, b"V", b"", b"", b"W"]
    assert changes(values, "record:key", keys=[b"k"] * 6, format=form) == [1, 2, 3, 4, 6]
    found = identity("record:key", mode="changes", format=form).identify(batch(values, keys=[b"k"] * 6))
    assert (found.keys[1], found.readings[1]) == (b"k", None)


def test_no_key_means_no_reading():
    found = identity("id", mode="changes").identify(batch([None, {"v": 1}]))
    assert found.keys == found.readings == [None, None]


def test_a_mistyped_compare_path_drops_no_change():
    documents = [{"v": 1}, {"v": 2}, {"v": 2}, [5], {"w": 5}]
    assert changes(documents, compare=["w"]) == [1, 2, 4, 5]
    assert identity("record:topic", mode="changes", compare=["w"]).identify(batch(documents)).oddities == {
        "nothing_to_compare": 4
    }


def test_missing_null_and_tiny_differences_are_changes():
    assert changes([{"a": 1}, {"a": 1, "b": None}, {"b": 1}], compare=["a", "b"]) == [1, 2, 3]
    assert changes(["0.1", "0.10000000000000000001", "1", "1.0", "true"]) == [1, 2, 3, 5]


@pytest.mark.parametrize(
    ("tolerance", "values", "right"),
    [
        (0.1, ["1.0", "1.1", "0.9", "1.10000000000000000001"], [1, 4]),  # As doubles, 1.1 - 1.0 is over 0.1.
        (0.5, ["0", "0.4", "0.8", "1.2"], [1, 3]),
        (1, [str(10**40), str(10**40 + 1), str(10**40 + 2)], [1, 3]),
        (1, ['{"a":1,"b":9}', '{"b":9.5,"a":2}', '{"b":1,"a":9}', '{"b":1,"c":9}'], [1, 3, 4]),
        (5, ["1", '"1"', '"2"', "true", "false", "[1]", "[1,1]", "{", "{{"], [1, 2, 3, 4, 5, 6, 7, 8, 9]),
        (5, ["1e999999999", "1e-999999999", "1", "1e999999999"], [1, 2, 3, 4]),
        (5, [[0] * 1001, [1] * 1000 + [0], [0] * 1000 + [1]], [1, 3]),
    ],
)
def test_tolerance(tolerance, values, right):
    assert changes(values, tolerance=tolerance) == right


def test_tolerance_reads_numbers_in_a_table():
    rows = [{"dev": "a", "temp °C": text} for text in ("20.0", " 20.5", "+20.51", "n/a", "nan", "")]
    rule = identity("dev", format="csv", mode="changes", compare=["temp °C"], tolerance=0.5)
    assert changed(rule, rule.identify_parsed(rows, batch(["row"] * 6))) == [1, 3, 4, 5, 6]
