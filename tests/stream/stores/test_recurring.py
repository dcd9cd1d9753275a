"""Keys that are kept again in every window, which `exact` judges by their heads' flags and in one call."""

import random

import pytest

from firstseen.rules.window import within_window
from tests.stream.stores.driver import W, candidates, claims, many, record

KEYS = range(20)


def commands(store, *batch):
    """How many scripts, reads and writes Redis ran to judge these."""
    client = store.server.client()
    client.config_resetstat()
    store.judge(*batch)
    stats = client.info("commandstats")
    return [stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("eval", "mget", "set")]


def test_records_in_order_take_one_call_and_read_no_bucket(drive):
    store = drive("exact", grace="1h")
    store.expire_from_now_on()
    assert commands(store, *many(KEYS))[0] == 1
    assert commands(store, *many(KEYS, W))[0] == 2
    assert commands(store, *many(KEYS, 2 * W)) == [1, 1, 2 * len(KEYS)]
    assert commands(store, *many(KEYS, 2 * W + 1)) == [1, 1, 0]
    store.judge(*many(range(100, 120)))
    assert commands(store, *many(range(200, 220))) == [1, 0, 20]


def test_a_copy_renews_its_original_once_the_flag_no_longer_vouches_for_it(drive):
    store = drive("exact")
    kept = record("a", W)
    store.commit(record("a"), kept)
    client = store.server.client()
    client.hset(store.namespace + b"e", "until", until := store.now() + 10**7)
    assert store.judge(record("a", W + 1)) == {0: kept.row}
    assert [client.pexpiretime(name) for name in store.names()] == [until] * 2


@pytest.mark.parametrize("seed", range(3))
def test_batches_sent_ahead_get_the_plain_rules_verdicts_as_the_way_of_judging_changes(drive, server, seed):
    store, chance, journal, kept, now = drive("exact", server), random.Random(seed), [], {}, 0
    for turn in range(25):
        batches = []
        for _ in range(3):
            now += chance.choice([0, W // 2, W])
            keys = chance.choice([KEYS, range(10**9)])
            lateness = (chance.choice([0, 0, 0, 1, W, chance.randrange(4 * W)]) for _ in range(30))
            batches.append([record(chance.choice(keys), now - late) for late in lateness])
        for _ in range(chance.choice([1, 2])):  # the second time as after an abort
            answers = [store.store.judge(store.epoch, candidates(batch), ()) for batch in batches]
            verdicts = [answer().originals for answer in answers]
        for batch, originals in zip(batches, verdicts):
            for index, each in enumerate(batch):
                rivals = kept.setdefault(each.key, [])
                assert (index in originals) == any(within_window(each.time, other.time, W) for other in rivals)
                rivals += [each] * (index not in originals)
            journal.append(claims([each for index, each in enumerate(batch) if index not in originals]))
        if turn % 8 == 7:
            store.restore(*journal)


def test_a_restore_knows_a_claim_under_either_kind_of_fingerprint(drive):
    store = drive("exact")
    twins = [record("a", time, offset=time, fingerprint=kind) for time in (0, W) for kind in (2, 3)]
    store.restore(claims(twins[::2], borrowed=True), claims(twins[1::2]))
    assert store.kept(*twins, record("a", 1), record("a", W + 1)) == twins
