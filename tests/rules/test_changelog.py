"""The rules for changelogs, on histories that a connector sends while it crashes, goes back and changes servers."""

import random
from dataclasses import replace
from itertools import repeat
from typing import NamedTuple

import msgspec
import pytest

from firstseen.model.claims import pack_claims, source_of
from firstseen.model.stored import encode
from firstseen.rules.changelog import Changelog, Claimed, Policy, key_tombstones
from firstseen.rules.lookback import Lookback, Run
from firstseen.rules.runs import CHANGES_REMEMBERED
from firstseen.stream.journal.formats import Mark
from firstseen.stream.journal.lookback import with_lookbacks
from tests.identity.helpers import batch, identity

PRESET = identity(preset="debezium")
SEEDS = range(300)


class Change(NamedTuple):
    transaction: int
    row: int | None
    """None is a truncate."""

    before: str | None
    after: str | None


def history(rng, *, returns=True):
    """Without `returns`, no transaction changes a row twice."""
    table, changes, transaction = {}, [], 1
    for _ in range(rng.randint(3, 14)):
        row = None if rng.random() < 0.08 else rng.choice([0, 0, 1, 2])
        touched = {each.row for each in changes if each.transaction == transaction}
        transaction += rng.random() < 0.3 or (not returns and bool({row, None} & touched or row is None))
        if row is None:
            table, before, after = {}, None, None
        else:
            before = table.get(row)
            after = table[row] = None if before and rng.random() < 0.3 else "B" if before == "A" else "A"
        changes.append(Change(transaction, row, before, after))
    return changes


def deliveries(rng, count):
    """Pairs of a server and a change's number. The connector may go on from any change that it has reached."""
    sent, start, server = [], 0, 0
    for _ in range(rng.randint(1, 4)):
        stop = rng.randint(start, count)
        sent += [(server, number) for number in range(start, stop)]
        start, server = rng.choice([stop, rng.randint(start, stop)]), rng.randrange(3)
    return sent + [(server, number) for number in range(start, count)]


def event(change, **source):
    operation = "t" if change.row is None else "c" if not change.before else "u" if change.after else "d"
    before, after = (state and {"id": change.row, "v": state} for state in change[2:])
    return {"op": operation, "before": before, "after": after, "source": {"table": "t", **source}}


SOURCES = {
    "mysql": lambda change, number, server: {"gtid": change.transaction, "file": server, "pos": server + number + 1},
    "compressed": lambda change, _, server: {"gtid": change.transaction, "file": server, "pos": change.transaction},
    "no gtid": lambda change, *_: {"file": "bin", "pos": change.transaction, "row": change.row},
    "ticdc": lambda change, *_: {"pos": 0, "commit_ts": change.transaction},
}


def records_of(changes, sent, kind):
    events = [event(changes[number], **SOURCES[kind](changes[number], number, server)) for server, number in sent]
    return batch(events, keys=[kafka_key(changes[number]) for _, number in sent])


def kafka_key(change):
    return None if change.row is None else b"%d" % change.row


def published(records, size=1000, remembered=CHANGES_REMEMBERED, window_ms=60_000, dead_letters=()):
    """The indexes that come out. Between batches, only what a worker stores is carried over."""
    policy, claims, out = Policy(window_ms, False, True, changes_remembered=remembered), {}, []
    stored, barriers = {}, {}
    for start in range(0, len(records), size):
        some = records.take(range(start, min(start + size, len(records))))
        source = source_of(1, some.partitions[0])
        lookback = msgspec.msgpack.decode(stored.get(source, b"\x80"), type=Lookback)
        found = key_tombstones(some, PRESET.identify(some), repeat(source), {source: lookback.delete})
        rows, originals = pack_claims(some, found, {"in": 1}), {}
        for index, (key, time) in enumerate(zip(found.keys, found.times)):
            if start + index in dead_letters:
                continue
            if key and key in claims and time - claims[key][0] < window_ms:
                originals[index] = claims[key][1]
            else:
                claims[key] = time, rows[index]
        withheld = {index - start for index in dead_letters}
        claimed = Claimed(some, found.keys, rows, found.changes, 2**50, originals, withheld)
        changelog = Changelog(policy, source, lookback, barriers.setdefault(source, {}))
        step = changelog.advance(claimed, range(len(some)))
        step.applied_to(originals)
        barriers[source].update(step.barriers)
        stored[source] = msgspec.msgpack.encode(changelog.lookback())
        out += [start + index for index in range(len(some)) if index not in {*originals, *withheld}]
    return out


def folded(changes):
    table = {}
    for change in changes:
        table = {} if change.row is None else table | {change.row: change.after}
    return {row: state for row, state in table.items() if state}


def wrong_seeds(kind):
    for seed in SEEDS:
        changes = history(rng := random.Random(seed))
        records = records_of(changes, sent := deliveries(rng, len(changes)), kind)
        indexes = published(records, rng.choice([1, 3, 1000]), rng.choice([1, 2, CHANGES_REMEMBERED]))
        output = [changes[sent[index][1]] for index in indexes]
        rest = iter(output)
        # Only a truncate right after the same truncate changes nothing.
        needed = [change for at, change in enumerate(changes) if not at or change != changes[at - 1]]
        if folded(output) != folded(changes) or not all(change in rest for change in needed):
            yield seed


@pytest.mark.parametrize("kind", SOURCES)
def test_every_change_comes_out_and_the_table_ends_right(kind):
    assert list(wrong_seeds(kind)) == []


def test_rule_same_run(monkeypatch):
    monkeypatch.setattr(Changelog, "_is_made_again", lambda *_: False)
    assert next(wrong_seeds("compressed"), None) is not None


@pytest.mark.parametrize("kind", SOURCES)
def test_plain_changes_come_out_once(kind):
    for seed in SEEDS[:100]:
        changes = history(rng := random.Random(seed), returns=False)
        records = records_of(changes, sent := deliveries(rng, len(changes)), kind)
        assert [sent[index][1] for index in published(records, rng.randint(1, 5))] == list(range(len(changes))), seed


def test_verdicts_do_not_depend_on_where_batches_end():
    for seed in SEEDS[:100]:
        changes = history(rng := random.Random(seed))
        records = records_of(changes, deliveries(rng, len(changes)), rng.choice(list(SOURCES)))
        assert published(records, 1, 3) == published(records, 4, 3) == published(records, 1000, 3), seed


A_TO_B, B_TO_A, INSERT = Change(1, 1, "A", "B"), Change(1, 1, "B", "A"), Change(1, 1, None, "A")
TRUNCATE = Change(2, None, None, None)


@pytest.mark.parametrize("kind", SOURCES)
def test_a_transaction_that_makes_one_change_twice_in_two_rows(kind):
    changes = [change._replace(row=row) for change in (A_TO_B, B_TO_A, A_TO_B) for row in (0, 1)]
    assert published(records_of(changes, [(0, number) for number in range(6)], kind), 1) == list(range(6))


def test_another_connector_in_the_partition_does_not_end_a_run():
    events = [event(change, name=name, pos=7) for change in (A_TO_B, B_TO_A, A_TO_B) for name in "xy"]
    assert published(batch(events, keys=[b"x", b"y"] * 3)) == list(range(6))


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("partitions", [[0, 0], [0, 1]])
def test_identical_inserts_with_no_primary_key_are_both_kept(kind, partitions):
    records = replace(records_of([INSERT] * 2, [(0, 0), (0, 1)], kind), keys=[None] * 2, partitions=partitions)
    assert published(records, 1) == [0, 1]


def test_rule_any_row(monkeypatch):
    """A truncate that has outlived its claim brings back the insert after it."""
    events = [event(TRUNCATE, lsn=1, ts_ms=1000), event(INSERT, lsn=2, ts_ms=51_000)] * 2
    records = batch(events, keys=[None, b"1"] * 2, timestamps=[1000, 51_000, 71_000, 71_000])
    assert published(records) == [0, 1, 2, 3]
    add = Changelog._add_barrier
    monkeypatch.setattr(Changelog, "_add_barrier", lambda machine, index, _: add(machine, index, None))
    assert published(records) == [0, 1, 2]


@pytest.mark.parametrize(("position", "expected"), [("lsn", [0, 1, 2, 3]), ("pos", [0, 1])])
def test_with_no_primary_key_a_replayed_insert_is_truncated_again(position, expected):
    events = [event(INSERT, **{position: 1}), event(TRUNCATE, **{position: 2})] * 2
    assert published(batch(events)) == expected


def test_a_dead_letter_that_comes_out_in_a_replay_does_not_undo_the_change_after_it():
    events = [event(change, pos=at, ts_ms=at) for at, change in enumerate([A_TO_B, B_TO_A], 1)]
    assert published(batch(events * 2, keys=[b"1"] * 4), 1, dead_letters=[0]) == [1, 2, 3]


def test_a_heartbeat_is_no_barrier():
    records = batch([event(INSERT, pos=1), {"ts_ms": 5}, event(INSERT, pos=1)], keys=[b"1", None, b"1"])
    assert published(records) == [0, 1]


def test_old_changes_that_come_for_the_first_time_are_no_barriers():
    events = [event(change, pos=at, ts_ms=at) for at, change in enumerate([INSERT, A_TO_B, B_TO_A], 1)]
    assert published(batch(events * 2, timestamps=[10**9] * 6)) == [0, 1, 2]


@pytest.mark.parametrize(("kind", "start"), [("mysql", 1), ("mysql", 0), ("compressed", 0)])
def test_the_replay_of_a_run_that_is_too_long_to_remember_is_dropped(kind, start):
    changes = [Change(1, 0, None, "A"), *(Change(2, row, None, "A") for row in range(1, 3 * CHANGES_REMEMBERED))]
    sent = [(0, number) for number in (*range(len(changes)), *range(start, len(changes)))]
    assert published(records_of(changes, sent, kind), 70) == list(range(len(changes)))


def test_the_long_runs_of_many_partitions_fit_in_one_epoch():
    run = Run(2**63, 2**63, ((2**63, 2**31),) * CHANGES_REMEMBERED, False, 7, 0, 0)
    marks = {at: Mark(topic="t", topic_id="", partition=at, offset=8, caught_up=0) for at in range(1000)}
    rebuilt = with_lookbacks(marks, dict.fromkeys(marks, Lookback(runs=(run,))))
    assert len(encode(rebuilt)) < 500_000
    assert rebuilt[0].lookback.runs[0].overflowed
