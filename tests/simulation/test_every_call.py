"""Each call to Redis and Kafka fails once in each way, under each rule with each store, and with every feature."""

import pytest

from tests.simulation.every_call import fail_every_call
from tests.simulation.features import ASPECT_OF, ASPECTS, FEATURES, may_combine

USUAL = {aspect: next(iter(names)) for aspect, names in ASPECTS.items()} | {
    ASPECT_OF[name]: name for name in ("3s", "partitioned-keys", "tombstones", "2-partitions")
}


def choices():
    """The usual surroundings for each rule and store. Then as few more runs as hold the other features."""
    pairs = [(rule, store) for rule in ASPECTS["rule"] for store in ASPECTS["store"] if may_combine(rule, store)]
    found = [USUAL | {"rule": rule, "store": store} for rule, store in pairs]
    while left := [name for name in FEATURES if not any(name in chosen.values() for chosen in found)]:
        chosen = {}
        for name in (*left, *USUAL.values(), *FEATURES):
            if all(may_combine(name, other) for other in chosen.values()):
                chosen[ASPECT_OF[name]] = name
        found.append(chosen)
    return [list(chosen.values()) for chosen in found]


@pytest.mark.parametrize(
    "names", choices(), ids=lambda names: " ".join(sorted({*names} - {*USUAL.values()})) or "usual"
)
def test_one_failed_call_breaks_nothing(names):
    ways = set()
    for flag, outcome in fail_every_call(0, names):
        assert not outcome.breaches, outcome.report(f"{' '.join(names)} --replay 0{flag}")
        ways |= outcome.counts.keys() & {"refused", "full", "unanswered"}
    assert len(ways) == 3
