import pytest

from firstseen.identity import Identity, describe_key, settings_of
from firstseen.settings import Settings
from tests.identity.helpers import batch, earlier, identity, kept

NIL = "00000000-0000-0000-0000-000000000000"


def customers(email):
    return [{"email": email, "name": name} for name in ("Ann", "Bo", "Cy")] + [{"name": "Ann", "email": email}]


@pytest.mark.parametrize(
    "email", ["N/A", "n/a", "#N/A", "\\N", "NULL", "nuLL", "None", "undefined", "Unknown", "-", NIL]
)
def test_three_customers_with_no_email_are_kept_and_a_copy_is_not(email):
    found = identity("email").identify(batch(customers(email)))
    assert (kept(found), found.oddities) == ([1, 2, 3], {"placeholder_key": 4})


@pytest.mark.parametrize(
    "options",
    [
        {"fingerprints": False},
        {"mode": "changes", "tolerance": 1},
        {"compare": ["email"]},
        {"function": lambda record: record.payload["email"]},
    ],
)
def test_the_key_is_the_same_however_the_payload_is_parsed(options):
    records = batch(customers("N/A"))
    rule = identity(*() if "function" in options else ["email"], **options)
    assert rule.identify(records).keys == rule.identify(records).keys == identity("email").identify(records).keys


@pytest.mark.parametrize("key", [["email", "record:topic"], ["jmespath:[email, 'x']"], ["header:h"], ["record:key"]])
@pytest.mark.parametrize("options", [{}, {"hash_keys": True, "fold_case": True}])
def test_any_part_may_be_one(key, options):
    records = batch(customers("N/A"), keys=[bytes(16)] * 4, headers=[[("h", b"null")]] * 4)
    assert kept(identity(*key, **options).identify(records)) == [1, 2, 3]


def test_a_payload_that_is_not_parsed_goes_by_its_bytes():
    records = batch([b"a", b"b", b"a", b"", b"", None], keys=[b"-"] * 6)
    for form in ("raw", "json", "avro"):
        found = identity("record:key", format=form).identify(records)
        assert (kept(found), found.oddities) == ([1, 2, 4, 6], {"placeholder_key": 5})


def test_ignored_fields_are_no_part_of_the_content():
    records = batch([{"id": "-", "v": v, "sent": sent} for v, sent in ((1, 1), (1, 2), (2, 3))])
    assert kept(identity("id", ignore=["sent"]).identify(records)) == [1, 3]


@pytest.mark.parametrize(
    ("placeholder", "email", "right"),
    [
        ("", "N/A", [1]),
        ([], "N/A", [1]),
        ("TBD", "N/A", [1]),
        ("TBD", "tbd", [1, 2, 3]),
        ("-1", -1, [1, 2, 3]),
        (["nobody@example.com", "неизвестно"], "НЕИЗВЕСТНО", [1, 2, 3]),
    ],
)
def test_the_list_can_be_replaced(placeholder, email, right):
    assert kept(identity("email", placeholder=placeholder).identify(batch(customers(email)))) == right


def test_an_empty_cell_beside_filled_ones():
    rows = [
        ("Ann", "", "Lee", "1"),
        ("Ann", "", "Lee", "1"),
        ("Ann", "", "Lee", "2"),
        ("", "Ann", "Lee", "1"),
        ("", "", "", "1"),
    ]
    documents = [dict(zip(("first", "middle", "last", "other"), row)) for row in rows]
    rule = identity("first", "middle", "last", format="csv")
    found = rule.identify_parsed(documents, batch(["row"] * 5))
    assert (kept(found), found.keys[4]) == ([1, 3, 4, 5], None)
    assert found.keys[0] in rule.keys_for([describe_key(found.keys[0])])


def test_version_1_has_none_and_ordinary_keys_keep_their_bytes():
    records = batch([{"id": "N/A"}, {"id": "a"}, '{"id":"b","x":NaN}'])
    old, new = earlier(1, "id"), identity("id")
    assert old.identify(records).keys == [b"N/A", b"a", None]
    assert new.identify(records).keys[1:] == [b"a", b"b"]
    assert new.key_settings.keys() - old.key_settings.keys() == {"key_version", "placeholders", "time_format"}


@pytest.mark.parametrize(
    "options",
    [{}, {"placeholder": ""}, {"time": "t", "time_format": "days"}, {"mode": "changes", "tolerance": ["2", "a.b=1"]}],
)
def test_key_settings_can_be_turned_back_into_settings(options):
    stored = identity("id", **options).key_settings
    assert Identity(Settings(**settings_of(stored))).key_settings == stored


@pytest.mark.parametrize(
    ("field", "stuck", "ordinary"),
    [
        ("measured", "1970-01-01T00:00:00Z", "2026-01-01T00:00:00Z"),
        ("measured", "1969-12-31 19:00:07-05:00", "1970-01-01"),
        ("sentAt", 0, 1_800_000_000),
        ("event_ts", "0", 1),
    ],
)
def test_a_clock_that_is_stuck_at_1970(field, stuck, ordinary):
    records = batch([{"device": "a", field: at, "v": v} for at in (stuck, ordinary) for v in (1, 2, 1)])
    assert kept(identity("device", field).identify(records)) == [1, 2, 4]
    assert kept(identity("device", field, placeholder="").identify(records)) == [1, 4]
    assert kept(earlier(2, "device", field).identify(records)) == [1, 4]


def test_zero_is_an_ordinary_part_unless_it_is_a_time():
    records = batch([{"device": "a", "n": 0, "v": v} for v in (1, 2)])
    assert kept(identity("device", "n").identify(records)) == [1]
    assert kept(identity("device", "n", time="n").identify(records)) == [1, 2]
