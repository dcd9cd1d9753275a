"""Fingerprints for conflicts, and readings for mode `changes`."""

import pytest

from firstseen.errors import SettingsError
from firstseen.identity import Identity
from firstseen.settings import Settings
from tests.identity.helpers import batch, changed, identity


def changes(values, *key, keys=None, **options):
    rule = identity(*key or ["record:topic"], mode="changes", **options)
    return changed(rule, rule.identify(batch(values, keys=keys)))


def test_fingerprints_go_by_value():
    same = [
        '{"id":"a","n":1,"x":{"p":0.5,"q":1e20}}',
        '{ "x": {"q": 100000000000000000000, "p": 5e-1}, "n": 1.0, "id": "\\u0061" }',
    ]
    first, second, third = identity("id").identify(batch([*same, {"id": "a", "n": 2}])).fingerprints
    assert 0 != first == second != third


@pytest.mark.parametrize("options", [{"ignore": ["meta.try", "list[0]"]}, {"compare": ["v"]}])
@pytest.mark.parametrize("key", ["id", "record:topic"])
def test_fingerprints_follow_ignore_and_compare(options, key):
    documents = [{"id": 1, "v": v, "meta": {"try": n}, "list": [n, 0]} for v, n in [(1, 1), (1, 2), (2, 2)]]
    first, second, third = identity(key, **options).identify(batch(documents)).fingerprints
    assert first == second != third


def test_fingerprints_can_be_skipped():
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


@pytest.mark.parametrize(
    "options", [{"compare": ["name", "Price"]}, {"tolerance": ["100", "Price=1"]}], ids=["compare", "tolerance"]
)
def test_one_mistyped_field_among_several_drops_no_change_and_is_named(options):
    rule = identity("name", mode="changes", **options)
    found = rule.identify(batch([{"name": "a", "price": price} for price in (10, 99, 99)]))
    assert changed(rule, found) == [1, 2]
    [warning] = found.warnings.values()
    assert "No record so far has the field Price" in warning
    assert "Did you mean price?" in warning


def test_a_rare_field_costs_no_repeat_across_a_restart():
    def reading(*documents):
        return identity("id", mode="changes", compare=["v", "alarm"]).identify(batch(documents)).readings[0]

    rule = identity("id", mode="changes", compare=["v", "alarm"])
    before = reading({"id": 1, "v": 1, "at": 1}, {"id": 2, "alarm": True})
    assert rule.unchanged(before, reading({"id": 1, "v": 1, "at": 2}))
    assert not rule.unchanged(before, reading({"id": 1, "v": 2, "at": 2}))


@pytest.mark.parametrize("compare", [[], ["volts", "air", "rest"], ["volts", "air.temp", "air.wet", "rest"]])
@pytest.mark.parametrize(("general", "right"), [([], [1, 3, 4, 5, 6, 7]), (["5"], [1, 3, 4, 5, 7])])
def test_a_tolerance_for_each_field(compare, general, right):
    rows = [(3.3, 20, 50, 0), (3.31, 20.5, 52, 0), (3.32, 20, 50, 0), (3.32, 20.6, 50, 0), (3.32, 20.6, 53, 0)]
    rows += [(3.32, 20.6, 53, 1), (3.32, 20.6, 53, 9)]
    documents = [{"volts": volts, "air": {"temp": temp, "wet": wet}, "rest": rest} for volts, temp, wet, rest in rows]
    assert changes(documents, compare=compare, tolerance=["air.temp=0.5", "volts=0.01", "air=2", *general]) == right


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compare": ["a"]}, "give them with --key"),
        ({"placeholder": "x"}, "Add --key"),
        ({"key": "id", "compare": ["a.b"], "ignore": ["a"]}, "--ignore a leaves out"),
        ({"mode": "changes", "compare": ["a"], "tolerance": "b=1"}, "not compared"),
        ({"mode": "changes", "tolerance": ["a=1", "$.a=2"]}, "two values"),
    ],
)
def test_a_setting_with_no_effect_is_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        Identity(Settings(**options))
