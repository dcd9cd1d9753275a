"""The promise, under faults drawn from seeds. `python -m tests.simulation --seeds N` runs more of them."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation import faults
from tests.simulation.races import RACES, stage
from tests.simulation.run import VARIANTS, report, simulate

SEEDS = {
    "exact": 120,
    "changes": 70,
    "compact": 55,
    "bloom": 55,
    "tolerance": 20,
    "sliding": 55,
    "best": 45,
    "best-compact": 15,
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_promise_holds_and_the_pipeline_catches_up(variant):
    totals = Counter()
    for seed in range(SEEDS[variant]):
        outcome = simulate(seed, variant)
        assert not outcome.breaches, report(seed, variant, outcome)
        totals += outcome.counts
    exercised = (
        "restores",
        "adoptions",
        "trims",
        *((*faults.ALL, "dead_letters", "forgets") if variant == "exact" else ()),
    )  # fewer seeds may miss a fault
    assert [kind for kind in exercised if not totals[kind]] == []
    assert 0.1 < totals["published"] / totals["sent"] < 0.9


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
