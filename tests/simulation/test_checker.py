"""The checker, on outputs that are wrong on purpose."""

import re
from pathlib import Path

import pytest

from tests.simulation import excuses
from tests.simulation.broker import Message
from tests.simulation.checker import violations
from tests.simulation.sent import Change, Promise, Sent

WINDOW = [(0, 60)]


def records(*rows):
    """Each row is a key, a time and a value. They arrive a millisecond apart, through one partition."""
    return [
        Sent(n, key, Message(value, None, [("serial", b"%d" % n)], time), "in:0", n, arrived=n)
        for n, (key, time, value) in enumerate(rows)
    ]


def breaches(sent, serials, mode="first"):
    return [kind for kind, _ in violations(sent, [[sent[n].message for n in serials]], Promise(mode, WINDOW))]


@pytest.mark.parametrize(
    ("serials", "expected"),
    [
        ([0, 2, 3, 4], []),
        ([1, 3, 4], []),
        ([0, 3, 4], ["lost"]),
        ([0, 2, 4], ["lost"]),
        ([0, 2, 3], ["lost"]),
        ([0, 1, 3, 4], ["repeated"]),
        ([0, 2, 3, 4, 4], ["repeated"]),
        ([2, 0, 3, 4], ["reordered"]),
    ],
)
def test_mode_first(serials, expected):
    sent = records(("a", 0, b"1"), ("a", 59, b"1"), ("a", 60, b"1"), (None, 0, b"1"), ("a", 0, None))
    assert breaches(sent, serials) == expected


@pytest.mark.parametrize(
    ("serials", "expected"),
    [
        ([0, 2, 3, 4, 5], []),
        ([0, 1, 2, 3, 4, 5], ["repeated"]),
        ([0, 3, 4, 5], ["lost"]),
        ([0, 2, 4, 5], ["lost"]),
        ([0, 2, 3, 4], ["lost"]),
    ],
)
def test_mode_changes(serials, expected):
    sent = records(("a", 0, b"1"), ("a", 1, b"1"), ("a", 2, b"2"), ("a", 62, b"2"), ("a", 63, None), ("a", 64, b"2"))
    assert breaches(sent, serials, "changes") == expected


@pytest.mark.parametrize("change", [{"value": b"2"}, {"key": b""}, {"timestamp": 1}, {"headers": None}])
def test_an_altered_record(change):
    sent = records(("a", 0, b"1"))
    found = violations(sent, [[sent[0].message._replace(**change)]], Promise("first", WINDOW))
    assert [kind for kind, _ in found] == ["altered", "lost"]


def test_a_withdrawn_record_excuses_only_the_copies_that_came_before_the_calm():
    sent = records(("a", 0, b"1"), ("a", 0, b"1"))
    sent[0].withdrawn = True
    assert breaches(sent, []) == []
    sent[1].in_calm = True
    assert breaches(sent, []) == ["lost"]


@pytest.mark.parametrize(("set_aside", "expected"), [({1}, []), (set(), ["lost"])])
def test_other_content_under_a_kept_key_must_be_set_aside(set_aside, expected):
    sent = records(("a", 0, b"1"), ("a", 0, b"2"), ("a", 0, b"1"))
    found = violations(sent, [[sent[0].message]], Promise("first", WINDOW, set_aside=set_aside))
    assert [kind for kind, _ in found] == expected


def spread(sent, logs):
    for record, log in zip(sent, logs, strict=True):
        record.log = log
    return sent


@pytest.mark.parametrize(("serials", "expected"), [([0, 1, 2], []), ([0, 1], ["lost"])])
def test_a_change_through_another_partition_counts(serials, expected):
    sent = spread(records(("a", 0, b"10"), ("a", 5, b"11"), ("a", 10, b"10")), "ABA")
    assert breaches(sent, serials, "changes") == expected


@pytest.mark.parametrize(("serials", "expected"), [([0], []), ([1], []), ([0, 2], ["repeated"]), ([], ["lost"] * 3)])
def test_a_chain_through_two_partitions_gives_one_record(serials, expected):
    sent = spread(records(("a", 0, b"1"), ("a", 50, b"1"), ("a", 100, b"1")), "ABA")
    found = violations(sent, [[sent[n].message for n in serials]], Promise("first", WINDOW, sliding=True))
    assert [kind for kind, _ in found] == expected


@pytest.mark.parametrize(("serials", "expected"), [([0, 1], []), ([0, 1, 2, 3], []), ([0, 1, 2], ["lost"])])
def test_a_changelog_must_fold_to_its_table(serials, expected):
    """A truncate and an insert, and both again a window after the truncate."""
    sent = records(("t", 0, b"t"), ("i", 50, b"i"), ("t", 70, b"t"), ("i", 70, b"i"))
    for record in sent:
        record.change = Change("t", None, None, 0) if record.key == "t" else Change("i", "row", "A", 50)
        record.arrived = record.time
    assert breaches(sent, serials) == expected


def test_the_manual_lists_the_exceptions_that_the_checker_allows():
    manual = (Path(__file__).parents[2] / "docs/guarantees.md").read_text()
    section = manual.partition("## All the exceptions")[2].partition("\n## ")[0]
    listed = {name.lower().replace(" ", "_") for name in re.findall(r"^\| \*\*(.+?)\*\*", section, re.M)}
    assert listed == set(re.findall(r"^def ([a-z]\w+)", Path(excuses.__file__).read_text(), re.M))
