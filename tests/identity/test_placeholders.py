import pytest

from firstseen.identity import Identity, describe_key, settings_of
from firstseen.settings import Settings
from tests.identity.helpers import batch, identity, kept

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
    old, new = identity("id", key_version=1), identity("id")
    assert old.identify(records).keys == [b"N/A", b"a", None]
    assert new.identify(records).keys[1:] == [b"a", b"b"]
    assert new.key_settings.keys() - old.key_settings.keys() == {"key_version", "placeholders", "time_format"}
    assert new.differs_from_version_1
    assert not identity(format="raw").differs_from_version_1
    assert not identity("id", format="csv", placeholder="").differs_from_version_1


@pytest.mark.parametrize(
    "options",
    [{}, {"placeholder": ""}, {"time": "t", "time_format": "days"}, {"mode": "changes", "tolerance": ["2", "a.b=1"]}],
)
def test_key_settings_can_be_turned_back_into_settings(options):
    stored = identity("id", **options).key_settings
    assert Identity(Settings(**settings_of(stored))).key_settings == stored
