"""The promise, under faults drawn from seeds. `python -m tests.simulation --seeds N` runs more of them."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation import faults, features
from tests.simulation.races import RACES, stage
from tests.simulation.run import simulate
from tests.simulation.scheduler import Scheduler

SEEDS = range(420)
PARTS = 6


@pytest.mark.parametrize("part", range(PARTS))
def test_the_promise_holds_and_the_pipeline_catches_up(part):
    totals = Counter()
    for seed in SEEDS[part::PARTS]:
        outcome = simulate(seed)
        assert not outcome.breaches, outcome.report(f"--replay {seed}")
        totals += outcome.counts
    assert sum(totals[kind] > 0 for kind in faults.ALL) > 0.8 * len(faults.ALL)
    exercised = ("restores", "adoptions", "sheds", "trims")
    assert [kind for kind in exercised if not totals[kind]] == []
    assert 0.1 < totals["published"] / totals["sent"] < 0.9


FOUND_BY_LONG_RUNS = {
    732: "verify knows that a copy may have met a claim from another partition",
    1313: "a worker goes on in an evicting Redis that has room for only one batch",
    2521: "failovers back and forth are not workers with different servers",
    5281: "verify knows that bloom has no originals",
    6988: "verify knows of records that a rebuild found only in the output",
    7308: "a barrier that was compacted away before its commit does not count",
    20773: "verify knows that a tombstone may have lost its delete to retention",
    20955: "verify knows that a deleted topic was read after it was last caught up",
    30312: "verify knows that compaction may have removed a dead letter from the input",
    50419: "a rebuild makes no barrier of a key that came out again in another window",
    50668: "after a takeover, a deposed leader cannot send a worker back to the epoch before",
    60160: "an epoch from the future does not prolong the wait after evictions",
    66146: "verify knows that a claim of bloom may reach back to an earlier record",
    67291: "a barrier outlives a filter that other keys keep alive",
    67903: "verify knows that a skipped change makes a barrier",
    82036: "verify knows that a row leaves its barriers behind when its topic grows",
}


@pytest.mark.parametrize("seed", FOUND_BY_LONG_RUNS, ids=FOUND_BY_LONG_RUNS.get)
def test_what_a_long_run_once_found(seed):
    assert simulate(seed).breaches == []


def test_those_seeds_run_every_pair_of_features_that_may_be_combined():
    drawn = [features.draw(Scheduler(seed).rng) for seed in SEEDS]
    assert simulate(0).trace[0].split()[1:] == drawn[0]
    assert features.pairs_in(features.FEATURES).difference(*map(features.pairs_in, drawn)) == set()


def test_the_product_says_which_features_may_be_combined():
    assert features.may_combine("sliding", "cluster")
    assert not features.may_combine("sliding", "bloom")


@pytest.mark.parametrize("store", ["exact", "compact", "bloom"])
@pytest.mark.parametrize("race", RACES)
def test_a_rare_race_breaks_nothing(race, store):
    for seed in range(2):
        assert stage(race, store, seed).breaches == []


def test_a_seed_replays_in_another_process():
    seeds = range(4)
    program = f"from tests.simulation.run import simulate\nfor seed in {seeds}: print(*simulate(seed).trace, sep='\\n')"
    replayed = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replayed.stdout.splitlines() == [line for seed in seeds for line in simulate(seed).trace]
