"""Seeded MySQL histories, sent by a connector that crashes, goes back and changes servers."""

import random

import pytest

from firstseen.identity import Identity
from firstseen.settings import Settings
from tests.identity.helpers import batch, identity, kept

SEEDS = range(400)


def history(rng, *, returns=True):
    """Changes as (transaction, row, before, after). Without `returns`, no row is ever in one state twice."""
    table, changes = {1: "A", 2: rng.choice(["A", None])}, []
    for transaction in range(rng.randint(1, 3)):
        for _ in range(rng.randint(1, 7)):
            row = rng.choice([1, 1, 2])
            states = [each for each in ("A", "B", "A", "B", "C", None) if each != table[row]]
            after = rng.choice(states) if returns else f"state {len(changes)}"
            changes.append((transaction, row, table[row], after))
            table[row] = after
    return changes


def deliveries(rng, count, *, anywhere):
    """Pairs of a server and a change's number. Only with `anywhere` does a saved position or a server come back."""
    sent, start, server = [], 0, 0
    for _ in range(rng.randint(1, 4)):
        stop = rng.randint(start, count)
        sent += [(server, number) for number in range(start, stop)]
        start = rng.choice([stop, rng.randint(0 if anywhere else start, stop)])
        server = rng.randrange(3) if anywhere else server + rng.randrange(2)
    return sent + [(server, number) for number in range(start, count)]


def records_of(changes, sent):
    events = []
    for server, number in sent:
        transaction, row, before, after = changes[number]
        source = {"table": "t", "gtid": f"u:{transaction}", "file": f"bin.{server}", "pos": 7 * server + number + 1}
        images = {"before": before and {"id": row, "v": before}, "after": after and {"id": row, "v": after}}
        events.append({"op": "c" if not before else "u" if after else "d", "source": source, **images})
    return batch(events, keys=[b"%d" % changes[number][1] for _, number in sent])


def published(keys, rows):
    """The indexes that a pipeline publishes, by the rule for barriers."""
    originals, barriers = {}, {}
    for index, (key, row) in enumerate(zip(keys, rows)):
        if key is None or originals.setdefault(key, index) < barriers.get(row, -1):
            barriers[row] = index
        if index in (barriers.get(row), originals.get(key)):
            yield index


def assert_nothing_lost(changes, numbers, seed):
    for row in (1, 2):
        made = [change for change in changes if change[1] == row]
        output = [changes[number] for number in numbers if changes[number][1] == row]
        rest = iter(output)
        assert all(change in rest for change in made), seed
        assert output[-1:] == made[-1:], seed


def test_the_table_ends_right_wherever_the_connector_goes_on():
    for seed in SEEDS:
        changes = history(rng := random.Random(seed))
        records = records_of(changes, sent := deliveries(rng, len(changes), anywhere=True))
        keys = identity(preset="debezium").identify(records).keys
        assert_nothing_lost(changes, [sent[index][1] for index in published(keys, records.keys)], seed)


def test_a_transaction_in_a_file_loses_no_change():
    for seed in range(2000):
        rng = random.Random(seed)
        changes = [(0, *change[1:]) for change in history(rng)]
        records = records_of(changes, sent := deliveries(rng, len(changes), anywhere=False))
        records.keys = [None] * len(sent)
        found = Identity(Settings(preset="debezium"), kafka_keys=False).identify(records)
        assert_nothing_lost(changes, [sent[number - 1][1] for number in kept(found)], seed)


@pytest.mark.parametrize("kafka_keys", [True, False])
def test_plain_changes_come_out_once(kafka_keys):
    for seed in SEEDS:
        changes = history(rng := random.Random(seed), returns=False)
        records = records_of(changes, sent := deliveries(rng, len(changes), anywhere=False))
        records.keys = records.keys if kafka_keys else [None] * len(sent)
        found = Identity(Settings(preset="debezium"), kafka_keys=kafka_keys).identify(records)
        assert [sent[number - 1][1] for number in kept(found)] == list(range(len(changes))), seed


def test_keys_do_not_depend_on_batches_second_looks_or_restarts():
    for seed in SEEDS:
        changes = history(rng := random.Random(seed))
        records = records_of(changes, sent := deliveries(rng, len(changes), anywhere=True))
        rule, start = identity(preset="debezium"), 0
        keys = identity(preset="debezium").identify(records).keys
        while start < len(sent):
            if rng.random() < 0.3:  # A restart or an abort, after which the transaction is read from its beginning.
                rule, start = rng.choice([rule, identity(preset="debezium")]), rng.randint(max(start - 4, 0), start)
                others = [at for at in range(start) if changes[sent[at][1]][0] != changes[sent[start][1]][0]]
                rule.identify(records.take(range(rng.randint(0, max(others, default=0)), start)))
            stop = min(start + rng.randint(1, 6), len(sent))
            for _ in range(2):
                assert rule.identify(records.take(range(start, stop))).keys == keys[start:stop], seed
            rule.identify(records.take([rng.randrange(stop)]))
            start = stop


@pytest.mark.parametrize("size", [1, 2, 8])
def test_messages_with_no_offsets(size):
    changes = [(0, 1, "A", "B"), (0, 1, "B", "A"), (0, 1, "A", "B"), (1, 1, "B", "C")]
    records = records_of(changes, [(server, number) for server in (0, 1) for number in range(4)])
    records.offsets, rule = [-1] * 8, identity(preset="debezium")
    keys = [key for start in range(0, 8, size) for key in rule.identify(records.take(range(start, start + size))).keys]
    assert len(set(keys)) == 4
    assert keys[:4] == keys[4:]
