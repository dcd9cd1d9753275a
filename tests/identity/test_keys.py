"""Which records have the same key."""

import msgpack
import pytest

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import describe_key
from firstseen.model.records import Records
from tests.identity.helpers import batch, identity, kept

UUID = "0b7e7f0e-6d0c-4c57-9f6e-3f1f0c9a1d42"


def ids(*literals):
    return batch([f'{{"id":{literal}}}' for literal in literals])


def test_missing_null_and_empty_are_no_key_but_zero_and_false_are():
    found = identity("id").identify(batch([{"x": 1}, {"x": 2}, {"id": None}, {"id": 0}, {"id": 0}]))
    assert kept(found) == [1, 2, 3, 4]
    assert found.keys.count(None) == 3
    assert [key is None for key in identity("id").identify(ids('""', "false", '" "')).keys] == [True, False, False]


@pytest.mark.parametrize("fingerprints", [True, False])
@pytest.mark.parametrize(
    ("literals", "right"),
    [
        (["9007199254740992", "9007199254740993", "9007199254740993.0"], [1, 2]),
        (["1", "1.0", "1e0", '"1"', "true"], [1, 4, 5]),
        (["0", "-0", "-0.0", "0e9", "false", "1e-400"], [1, 5, 6]),
        (["0.1", "0.10000000000000000001", "1e-1", "0.100"], [1, 2]),
        (["19000000000000000000", "553255926290448384", "1.9e19"], [1, 2]),
        (["1" + "0" * 70, "1e70", "1" + "0" * 69 + "1", "1e999999999", "10e999999998"], [1, 3, 4]),
        (["1" + "0" * 5000, "1e5000", "1e99999999999999999999", "2e99999999999999999999"], [1, 3, 4]),
        (['{"a":1,"b":[1,2]}', '{ "b": [1.0, 2], "a": 1 }', '{"a":1,"b":[2,1]}'], [1, 3]),
        (["[0.10000000000000000001]", '["0.10000000000000000001"]', "[0.1]"], [1, 2, 3]),
        (['"é"', '"\\u00e9"', '"É"'], [1, 3]),
    ],
)
def test_values_are_compared_exactly_and_by_type(literals, right, fingerprints):
    found = identity("id", fingerprints=fingerprints).identify(ids(*literals))
    assert None not in found.keys
    assert kept(found) == right


def test_parts_are_not_glued():
    pairs = [("x1", "23"), ("x12", "3"), ("p:q", "r"), ("p", "q:r"), ("p|q", "r"), ("p", "q|r"), ("x1", "23")]
    assert kept(identity("a", "b").identify(batch([{"a": a, "b": b} for a, b in pairs]))) == [1, 2, 3, 4, 5, 6]


def test_one_unusable_part_leaves_no_key():
    assert identity("a", "b").identify(batch([{"a": 1}, {"a": 1, "b": ""}])).keys == [None, None]


def test_text_is_one_key_wherever_it_comes_from():
    records = batch([{"id": "é1"}], keys=["é1".encode()], headers=[[("h", b"old"), ("n", None), ("h", "é1".encode())]])
    for part in ("id", "header:h", "record:key", "jmespath:id"):
        assert identity(part).identify(records).keys == ["é1".encode()]
    for part in ("header:n", "header:H"):
        assert identity(part).identify(records).keys == [None]


def test_the_payload_is_not_parsed_unless_needed():
    found = identity("record:key").identify(batch([b"\xff{", b"", None], keys=[b"k"] * 3))
    assert found.keys == [b"k", b"k", None]
    assert not found.oddities


def test_with_no_key_it_is_the_whole_payload():
    records = batch(['{"a":1,"at":1}', '{"at":1, "a":1.0}', '{"a":1,"at":2}', '{"a":2}', "", None])
    assert kept(identity().identify(records)) == [1, 3, 4, 5, 6]
    assert kept(identity("record:value", ignore=["at"]).identify(records)) == [1, 4, 5, 6]
    assert kept(identity(format="raw").identify(records)) == [1, 2, 3, 4, 5, 6]


def test_an_ignored_field_can_still_be_a_part_or_the_time():
    found = identity("record:value", "a", ignore=["a", "t"], time="t").identify(
        batch([{"a": 1, "t": 5}, {"a": 2, "t": 6}])
    )
    assert (kept(found), found.times) == ([1, 2], [5000, 6000])


def test_fold_case():
    records = batch([{"id": text} for text in (" Ann@Example.com", "ann@example.com\t", "Straße", "STRASSE", " ")])
    assert identity("id", fold_case=True).identify(records).keys == [b"ann@example.com"] * 2 + [b"strasse"] * 2 + [None]
    assert kept(identity(fold_case=True).identify(records)) == [1, 3, 5]
    assert kept(identity(fold_case=True, format="raw").identify(batch([b"A\xff ", b"a\xff", b"a\xfe"]))) == [1, 3]


@pytest.mark.parametrize("options", [{"input_regex": "o.*"}, {"output": "{topic}.clean"}])
def test_keys_count_per_topic(options):
    records = batch([{"id": "a"}] * 3, topics=["orders", "Orders", "orders"])
    assert kept(identity("id", fold_case=True, **options).identify(records)) == [1, 2]
    assert kept(identity("id").identify(records)) == [1]


def test_msgpack_has_the_keys_of_json():
    documents = [{"id": 1.0}, {"id": "a"}, {"id": 0.1}, {"id": {"b": [1], "a": None}}]
    packed = batch([msgpack.packb(document) for document in documents])
    assert identity("id", format="msgpack").identify(packed).keys == identity("id").identify(batch(documents)).keys


def test_msgpack_values_that_json_lacks():
    values = [
        {1: "a", "b": 2},
        {"b": 2.0, 1: "a"},
        {"1": "a", "b": 2},
        b"\xff",
        msgpack.ExtType(1, b"7"),
        msgpack.ExtType(2, b"7"),
        7,
    ]
    found = identity("id", format="msgpack").identify(batch([msgpack.packb({"id": value}) for value in values]))
    assert None not in found.keys
    assert kept(found) == [1, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("expression", "document", "usable"),
    [
        ("a || b", {"b": 0}, True),
        ("items[?price > `1.5`].id | [0]", {"items": [{"price": 2.5, "id": "x"}]}, True),
        ("a", {"a": {"b": None}}, True),
        ("[a, b]", {"a": 1}, False),
        ("{x: a}", {"b": 1}, False),
        ("items[*].id", {"items": [{}]}, False),
        ("length(a)", {"a": 1}, False),
        ("not_null(a, 'x')", b"{", False),
    ],
)
def test_jmespath(expression, document, usable):
    assert (identity(f"jmespath:{expression}").identify(batch([document])).keys != [None]) == usable


def test_table_rows_go_by_column_name_and_stay_unchanged():
    rows = [{"e.mail x": text, "at": "1700000000", "n": "1"} for text in ("A@b", "a@b ", "", "caf\udce9", "caf\udce8")]
    before = [dict(row) for row in rows]
    rule = identity("e.mail x", format="csv", fold_case=True, time="at", ignore=["n"])
    found = rule.identify_parsed([*rows, None], batch(["row"] * 6))
    assert kept(found) == [1, 3, 4, 5, 6]
    assert found.times == [1_700_000_000_000] * 5 + [1000]
    assert rows == before
    assert kept(identity(format="tsv").identify_parsed(rows * 2, batch(["row"] * 10))) == [1, 2, 3, 4, 5]


def test_an_empty_batch():
    assert identity("id").identify(Records()).keys == []


@pytest.mark.parametrize(
    ("key", "options", "message"),
    [
        ("a..b", {}, "not a path"),
        ("a,b", {}, "repeat --key"),
        ("record:offset", {}, "record:key"),
        ("Header:x", {}, "header:NAME"),
        ("header:", {}, "header:NAME"),
        ("jmespath:a[", {}, "not a JMESPath"),
        ("jmespath:lower(a)", {}, "no function lower"),
        ("jmespath:length(a, b)", {}, "takes 1"),
        ("id", {"format": "raw"}, "--key id looks inside"),
        ("record:key", {"format": "raw", "time": "t"}, "--time t looks inside"),
        ("record:value", {"format": "raw", "ignore": ["t"]}, "--ignore looks inside"),
        ("id", {"ignore": ["header:x"]}, "only payload paths"),
        ("id", {"format": "csv", "preset": "debezium"}, "Use --key"),
        ("id", {"format": "avro"}, "--schema-registry"),
    ],
)
def test_settings_that_cannot_work(key, options, message):
    with pytest.raises(SettingsError, match=message):
        identity(key, **options)


@pytest.mark.parametrize("options", [{}, {"hash_keys": True}, {"fold_case": True}])
@pytest.mark.parametrize(
    ("value", "typed"),
    [
        (123, "123"),
        ("123", "123"),
        (1.5, "1.50"),
        (True, "true"),
        ("Ann", "Ann"),
        ("x" * 99, "x" * 99),
        ([1, "a"], '[1,"a"]'),
    ],
)
def test_typed_and_shown_keys_find_the_stored_one(options, value, typed):
    records = batch([{"a": value, "b": "z"}])
    for parts, texts in [(["a"], [typed]), (["a", "b"], [typed, "z"])]:
        rule = identity(*parts, **options)
        [key] = rule.identify(records).keys
        assert key in rule.keys_for(texts)
        assert key in rule.keys_for([describe_key(key)])


def test_typed_keys_of_other_kinds():
    rule = identity("id", input=["in", "other"], output="{topic}.clean")
    assert rule.keys_for(["in", "a"]) == [b"in\xffa"]
    assert rule.keys_for(["a"]) == [b"in\xffa", b"other\xffa"]
    assert b"\xfd\x02\xff\x00" in identity("record:key").keys_for(["0xff00"])
    for rule in (identity(ignore=["t"]), identity(format="raw")):
        assert rule.identify(batch(['{"a":1,"t":2}'])).keys[0] in rule.keys_for(['{"a":1,"t":2}'])
    with pytest.raises(FirstseenError, match="made of: a, b"):
        identity("a", "b").keys_for(["1"])


def test_described_keys_are_safe_for_a_terminal():
    assert describe_key(f"order {UUID} é\\".encode()) == f"order {UUID} é\\"
    assert describe_key("\x1b[2J\n\u202e".encode()) == r"\x1b[2J\n\u202e"
    assert describe_key(b"a\xff\xfe12\xff\xfd\x02\xff\xff\xff\xfc" + b"\xff" * 16) == "a|12|0xffff|#" + "f" * 32


def test_key_settings_ignores_spelling_and_what_only_conflicts_use():
    key_settings = identity("a.b", mode="changes", ignore=["x", "y"], tolerance=0.5).key_settings
    assert identity('$.a["b"]', mode="changes", ignore=["y", ".x", "y"], tolerance=0.5).key_settings == key_settings
    assert msgpack.unpackb(msgpack.packb(key_settings)) == key_settings
    assert identity("id", ignore=["x"], fingerprints=False).key_settings == identity("id").key_settings


def test_key_settings_tell_every_other_setting_apart():
    others = [
        {},
        {"time": "t"},
        {"format": "msgpack"},
        {"fold_case": True},
        {"hash_keys": True},
        {"preset": "cloudevents"},
        {"output": "{topic}.x"},
        {"mode": "changes"},
        {"mode": "changes", "ignore": ["x"]},
        {"mode": "changes", "compare": ["x"]},
        {"mode": "changes", "tolerance": 1},
    ]
    rules = [identity("id", **options) for options in others]
    rules += [identity("a", "b"), identity("b", "a"), identity(), identity(ignore=["x"]), identity(function=id)]
    assert len({repr(rule.key_settings) for rule in rules}) == len(rules)


def test_each_partition_gets_its_watermark_once():
    records = batch([{"id": "watermark"}] * 4)
    records.partitions = [0, 1, 0, 1]
    rule = identity("id", "record:partition")
    assert kept(found := rule.identify(records)) == [1, 2]
    assert found.keys[1] in rule.keys_for(["watermark", "1"])


def test_one_part_names_either_of_two_headers_or_fields():
    headers = [[("a", b"1")], [("b", b"1")], [("a", b""), ("b", b"2")], [("b", b"3"), ("a", b"2")], None, None]
    records = batch([{}] * 4 + [{"x||y": 0}, {}], headers=headers)
    assert identity("header:a||header:b").identify(records).keys == [b"1", b"1", b"2", b"2", None, None]
    assert identity('header:b || "x||y" || jmespath:z || `7`').identify(records).keys[3:] == [b"3", b"\xfe0", b"\xfe7"]


def test_an_ignored_field_inside_a_key_part_is_left_out_of_it():
    samples = [{"labels": {"job": job, "replica": replica}, "timestamp": 5} for job, replica in ("a1", "a2", "b1")]
    rule = identity("labels", "timestamp", ignore=["labels.replica"])
    for found in (rule.identify(batch(samples)), rule.identify(batch(samples))):
        assert kept(found) == [1, 3]
        assert found.fingerprints[0] == found.fingerprints[1]
    assert found.keys[0] in rule.keys_for(['{"job": "a", "replica": "9"}', "5"])
    assert rule.key_settings["ignore"] == ["labels.replica"]
    assert kept(identity("labels.replica", ignore=["labels.replica"]).identify(batch(samples))) == [1, 2]


def test_the_letter_case_of_a_folded_key_is_no_conflict():
    rows = [{"email": email, "name": name} for email, name in (("a@x", "Ann"), (" A@x", "Ann"), ("a@x", "ANN"))]
    rule, table = identity("email", fold_case=True), identity("email", fold_case=True, format="csv")
    for found in (rule.identify(batch(rows)), rule.identify(batch(rows)), table.identify_parsed(rows, batch(rows))):
        assert found.fingerprints[0] == found.fingerprints[1] != found.fingerprints[2]


@pytest.mark.parametrize("mode", ["first", "changes"])
def test_only_picks_the_records_that_get_a_key(mode):
    def key(record):
        assert record.value is None or record.payload["type"] == "order"
        return record.key

    records = batch([{"type": "order"}, {"type": "ping"}, {}, "{", None, {"type": "order"}], keys=[b"k"] * 5 + [None])
    for rule in (
        identity("record:key", only="type == 'order'", mode=mode, time="at"),
        identity(function=key, only="type == 'order'", mode=mode),
    ):
        found = rule.identify(records)
        assert found.keys == [b"k", None, None, None, b"k" if mode == "changes" else None, None]
        assert (found.excluded, found.keyless(records), found.warnings) == ({1, 2}, [3, 5], {})
    assert (
        "single quotes"
        in identity("id", only='type == "order"').identify(batch([{"type": 1}] * 100)).warnings["--only"]
    )
    assert identity("id", only="n").identify(batch([{"id": 1, "n": n} for n in (0, False, "", [])])).excluded == {
        1,
        2,
        3,
    }
