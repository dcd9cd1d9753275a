"""Each script against `firstseen.rules.window`, through aborts, restores and forgetting."""

import random

import pytest

from firstseen.identity.times import TIME_MAX_MS
from firstseen.model.claims import time_of
from firstseen.rules.window import original_among, within_window
from firstseen.stream.stores import exact
from tests.stream.stores.driver import PRECISE, W, claims, forgetting, record


def within_a_window(time, other):
    return within_window(time, other, W)


def in_neighbouring_generations(time, other):
    return abs(time // W - other // W) <= 1


RULES = {"exact": within_a_window, "compact": within_a_window, "bloom": in_neighbouring_generations}


def random_batch(chance):
    keys = chance.choice([2, 20, 400])
    times = (W * chance.randint(-4, 4) + chance.choice([-1, 0, 1, chance.randrange(W)]) for _ in range(150))
    batch = [
        record(chance.randrange(keys), time, chance.randrange(3), None, 7, chance.getrandbits(32)) for time in times
    ]
    return batch[: chance.randint(1, 150)]


def play(store, near, seed):
    chance, journal, published = random.Random(seed), [], {}
    for _ in range(25):
        batch, fault = random_batch(chance), chance.choice(["abort", "loss", "forget", "no settle", None, None])
        if fault == "abort":
            store.judge(*batch[: chance.randint(1, len(batch))])
        elif fault == "loss":
            store.judge(*random_batch(chance))
            store.restore(*journal)
        elif fault == "forget":
            key = chance.randrange(3)
            journal.append(forgetting(key))
            if near is within_a_window:
                store.delete(key)
            else:  # `bloom` forgets only by a restore
                store.restore(*journal)
            published.pop(b"%d" % key, None)

        originals, kept = store.judge(*batch), []
        for index, each in enumerate(batch):
            rivals = published.setdefault(each.key, [])
            assert (index in originals) == any(near(each.time, other.time) for other in rivals), f"seed {seed}: {each}"
            if index not in originals:
                rivals.append(each)
                kept.append(each)
        for index, row in originals.items():  # after an abort, an original may come later in the batch
            rows = [other.row for other in published[batch[index].key] if near(batch[index].time, other.time)]
            assert row in rows or (near is in_neighbouring_generations and not row), f"seed {seed}: {batch[index]}"
        journal.append(claims(kept))
        if fault != "no settle":
            store.settle()


@pytest.mark.parametrize("kind", RULES)
def test_verdicts_are_those_of_the_plain_rule(drive, kind):
    for seed in range(12):
        play(drive(kind, **({"expected_keys": 1} if kind == "bloom" else {})), RULES[kind], seed)


@pytest.mark.parametrize("route", ["heads first", "one call", "compact"])
def test_loaded_claims_and_redelivered_records_are_judged_as_the_function_does(drive, route, monkeypatch):
    """A restore may load a key's claims less than a window apart, and a record's own claim must win over those."""
    monkeypatch.setattr(exact, "_MANY", -1 if route == "one call" else 2)
    for seed in range(10):
        chance, store = random.Random(seed), drive("compact" if route == "compact" else "exact")
        undecided, held = random_batch(chance), {}
        store.restore(claims(undecided, borrowed=True))
        for each in undecided:
            held.setdefault(each.key, []).append(each.row)
        for _ in range(4):
            batch = random_batch(chance) + chance.sample(undecided, len(undecided) // 2)
            chance.shuffle(batch)
            originals = store.judge(*batch)
            for index, each in enumerate(batch):
                rows = held.setdefault(each.key, [])
                if original_among(rows, each.row, each.time, W):
                    assert originals[index] in rows
                    assert within_a_window(time_of(originals[index]), each.time)
                else:
                    assert index not in originals, f"seed {seed}: {each}"
                    rows.append(each.row)


def test_a_sliding_claim_is_the_same_rule_with_each_copy_as_a_claim(drive):
    for seed in range(10):
        chance, store = random.Random(seed), drive("exact", sliding=True)
        loaded = list({each.key: each for each in random_batch(chance)}.values())
        store.restore(claims(loaded))
        seen = {each.key: [each.row] for each in loaded}
        for _ in range(4):
            batch = random_batch(chance) + chance.sample(loaded, len(loaded) // 2)
            originals = store.judge(*batch)
            for index, each in enumerate(batch):
                rows = seen.setdefault(each.key, [])
                assert (index in originals) == bool(original_among(rows, each.row, each.time, W)), f"seed {seed}"
                rows.append(each.row)


@pytest.mark.parametrize("kind", RULES)
def test_verdicts_are_the_same_on_a_cluster(drive, kind, cluster):
    play(drive(kind, cluster), RULES[kind], seed=100)


@pytest.mark.parametrize("kind", PRECISE)
def test_the_window_runs_from_the_kept_record_and_its_end_is_open(drive, kind):
    kept = drive(kind).commit(*(record("a", time) for time in (59_000, 61_000, 118_999, 119_000, -999, -1000)))
    assert [each.time for each in kept] == [59_000, 119_000, -1000]


@pytest.mark.parametrize("kind", PRECISE)
def test_an_original_comes_back_whole(drive, kind):
    store = drive(kind)
    firsts = [
        record(f"{time} {offset} {partition}", time, partition, offset, tag, fingerprint=2**32 - 1 - partition)
        for time in (-TIME_MAX_MS, -1, 0, 2**48 - 1, 2**48, TIME_MAX_MS)
        for offset in (0, 2**32 - 1, 2**32, 2**48 - 1)
        for partition, tag in ((0, 0), (2**16 - 1, 2**32 - 1))
    ]
    assert store.commit(*firsts) == firsts
    copies = [record(each.key.decode(), each.time) for each in firsts]
    assert store.judge(*copies) == dict(enumerate(each.row for each in firsts))
