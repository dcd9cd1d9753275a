"""The short version of `make chaos`, and its oracle."""

import pytest

from chaos.__main__ import VARIANTS, choose, play_all, render
from chaos.fault import FAULTS
from chaos.load import Sent
from chaos.oracle import Counts, Oracle, Waivers
from chaos.scenario import Scenario
from testbed.topics import Record


def test_some_faults_on_real_servers(kafka):
    pairs = [
        ("kill-worker", "default"),
        ("recreate-input", "compact"),
        ("lost-replies", "changes"),
        ("flush", "sliding"),
        ("kill-worker", "best"),
        ("flush", "textbook"),
    ]
    rows = play_all([Scenario(name, VARIANTS[variant], 3000) for name, variant in pairs], kafka.brokers, jobs=2)
    assert [row.failure for row in rows] == [""] * len(pairs)
    assert all(row.records >= 3000 and row.seconds and row.evidence for row in rows)
    *ours, textbook = rows
    assert [row.counts for row in ours] == [Counts()] * len(ours)
    assert textbook.counts.repeated > 0
    assert f"| FLUSHALL | textbook | {textbook.records:,} | 0 | {textbook.counts.repeated:,} |" in render(
        rows, "markdown"
    )


def test_the_choice_of_rows():
    everything = choose((), ())
    usual = [name for name, variant in everything if variant == "default"]
    on_kvrocks = {name for name, _ in choose((), ("kvrocks",))}
    assert on_kvrocks - set(usual) == set(FAULTS) - set(usual) == {"kill-kvrocks", "power-loss"}
    assert "flush" in on_kvrocks
    assert on_kvrocks.isdisjoint({"eviction", "sentinel-failover"})
    assert {variant for name, variant in everything if name == "flush"} == set(VARIANTS) - {"kvrocks"}
    assert choose((), ("bloom",)) == [(name, "bloom") for name in usual]
    assert ("skip", "textbook") not in choose(("skip",), ())


def counted(story, published, mode="first", **waivers):
    """`story` is each sent record's id, value and time. The window is 10."""
    sent = [Sent(name.encode(), b"", value.encode(), time, 0, 0) for name, value, time in story]
    output = [Record(sent[n].value, b"", [("n", b"%d" % n)], 0, sent[n].timestamp) for n in published]
    return Oracle(sent, 10, 10, Waivers(**waivers)).count(output, mode)


@pytest.mark.parametrize(
    ("published", "counts"),
    [
        ([0, 2, 3], Counts()),
        ([0, 2], Counts(lost=1)),
        ([0, 3], Counts(lost=1)),
        ([0, 0, 2, 3], Counts(repeated=1)),
        ([0, 1, 2, 3], Counts(repeated=2)),
        ([0, 3, 2], Counts(altered=1)),
    ],
)
def test_the_oracle_in_mode_first(published, counts):
    assert counted([("a", "", 0), ("a", "", 9), ("a", "", 10), ("b", "", 10)], published) == counts


def test_only_copies_decided_before_a_skip_go_with_a_skipped_record():
    story = [("a", "", 0), ("a", "", 1), ("a", "", 2)]
    assert counted(story, [], removed={1}, decided_before={0}) == Counts(lost=1)


@pytest.mark.parametrize(
    ("published", "counts"),
    [([0, 2, 3, 4], Counts()), ([0, 2, 3], Counts(lost=1)), ([0, 1, 2, 3, 4], Counts(repeated=1))],
)
def test_the_oracle_in_mode_changes(published, counts):
    story = [("a", "on", 0), ("a", "on", 1), ("a", "off", 2), ("a", "on", 3), ("a", "on", 13)]
    assert counted(story, published, "changes") == counts
