import shlex

import pytest

from firstseen.errors import SettingsError
from firstseen.identity.differences import Differing, differing_fields, ways_on
from firstseen.settings import Settings


def test_fields_are_named_as_the_flags_take_them_and_the_commonest_first():
    one = {"id": 1, "meta": {"relay": "a", "sent at": 1}, "tags": [1], "flag": True}
    other = {"id": 1, "meta": {"relay": "a", "sent at": 2}, "tags": [2], "flag": 1, "new": None}
    pairs = [(one, other), (one, one | {"tags": []})]
    assert differing_fields(Settings(), pairs).names == ["tags", 'meta."sent at"', "flag", "new"]
    assert differing_fields(Settings(ignore=["meta", "new"]), pairs).names == ["tags", "flag"]
    assert differing_fields(Settings(compare=["meta", "id"]), pairs).names == ['meta."sent at"']
    assert differing_fields(Settings(format="csv"), [({"a.b": "1"}, {"a.b": "2"})]).names == ["a.b"]


def test_the_advice_can_be_pasted_and_keeps_what_is_set():
    advice = ways_on(Settings(key="id", ignore="sent"), Differing(["type", '"$(it\'s)"'], ['"$(it\'s)"']))
    ignore, key = advice.split("use ")[1].split(". A record")[0], advice.split("to the key: ")[1]
    assert shlex.split(ignore) == ["--ignore", "sent", "--ignore", "type", "--ignore", '"$(it\'s)"']
    assert shlex.split(key) == ["--key", "id", "--key", '"$(it\'s)"']
    assert "--ignore" not in ways_on(Settings(key="id"), Differing())


def test_conflicts_of_two_kinds_are_not_given_one_flag_that_drops_both():
    kept, settings = {"id": 1, "attempt": 1, "door": "shut"}, Settings(key="id")
    pairs = [(kept, kept | {"attempt": 2})] * 3 + [(kept, kept | {"door": "open"})] * 2
    advice = ways_on(settings, differing_fields(settings, pairs))
    assert "3 of 5 differ in just attempt: if those are copies, drop them with --ignore attempt." in advice
    assert "2 of 5 differ in just door: if those are copies, drop them with --ignore door." in advice
    assert "dropped for good, even if it is another event. A field in the key lets through every record" in advice


@pytest.mark.parametrize("sent", ["2026-03-01T10:00:0{}Z", "177000000{}", "177000000000{}", "01/03/2026 10:0{}"])
@pytest.mark.parametrize(
    ("others", "added"),
    [([], "FIELD"), (["type"], "type"), (["type", "relay"], "FIELD"), (["type", "[unknown]"], "type")],
)
def test_the_advised_key_takes_no_field_that_may_change_in_a_resend(sent, others, added):
    one, other = ({"id": 1, "sent": sent.format(n)} | dict.fromkeys(others, f"x{n}") for n in (1, 2))
    settings = Settings(key="id")
    assert ways_on(settings, differing_fields(settings, [(one, other)])).endswith(f": --key id --key {added}")


@pytest.mark.parametrize(
    ("given", "topic"),
    [
        ({}, "firstseen.p.conflicts"),
        ({"on_duplicate": "token"}, "firstseen.p.conflicts"),
        ({"duplicates": "d"}, "d"),
        ({"duplicates": "d", "conflicts": "c"}, "c"),
        ({"on_duplicate": "tag"}, None),
        ({"on_conflict": "drop"}, None),
        ({"mode": "changes"}, None),
    ],
)
def test_where_conflicts_go(given, topic):
    assert Settings(name="p", key="id", **given).conflicts_topic == topic


def test_conflicts_cannot_be_both_dropped_and_kept():
    with pytest.raises(SettingsError, match="Leave one of the two out"):
        Settings(on_conflict="drop", conflicts="c")
