"""The settings and surroundings that a seed chooses from. A run has one feature of each aspect.

To add a setting of `run`, add a feature here: a name, and the fields of `Shape` that it sets. Whether two features
may be combined is asked of the product's own validation.
"""

from functools import cache
from itertools import combinations

from firstseen.errors import SettingsError
from firstseen.settings.conflicts import missing_for_kafka
from tests.simulation.traffic import FIVE_WINDOWS_BYTES
from tests.simulation.world import Shape, settings_of

_PRESET = {"key": (), "preset": "debezium"}
_EMPTY_REDIS = 2000
_SMALL_REDIS, _LARGE_REDIS = _EMPTY_REDIS + FIVE_WINDOWS_BYTES, 2**26

ASPECTS = {
    "store": {"exact": {}, "compact": {"store": "compact"}, "bloom": {"store": "bloom"}},
    "rule": {
        "first": {},
        "changes": {"mode": "changes"},
        "tolerance": {"mode": "changes", "settings": {"tolerance": ("volts=0.01", "temp=0.5")}},
        "sliding": {"settings": {"sliding": True}},
        "best": {"settings": {"keep": "max:header:rank", "hold": 200}},
    },
    "source": {
        "events": {},
        "postgres": {"connector": "postgres", "settings": _PRESET},
        "mysql": {"connector": "mysql", "settings": _PRESET},
    },
    "selection": {"all-records": {}, "only": {"settings": {"only": "kind != 'other'"}}},
    "duplicates": {
        "dropped": {},
        "tagged": {"settings": {"on_duplicate": "tag"}},
        "tokens": {"settings": {"on_duplicate": "token"}},
    },
    "window": {
        "1s": {"window_ms": 1000},
        "3s": {"window_ms": 3000},
        "6s": {"window_ms": 6000},
        "forever": {"window_ms": None},
    },
    "Kafka keys": {
        "roaming-keys": {},
        "partitioned-keys": {"kafka_keys": "partitioned"},
        "null-keys": {"kafka_keys": "null"},
    },
    "tombstones": {"no-tombstones": {}, "tombstones": {"tombstones": True}},
    "compaction": {"uncompacted": {}, "compacted": {"compacted": True}},
    "timestamps": {"in-order": {}, "scattered": {"scattered": True}},
    "backlog": {
        "live": {},
        "backlog-at-start": {"backlog": "at the start"},
        "backlog-after-stop": {"backlog": "after a stop"},
    },
    "partitions": {
        "1-partition": {"inputs": (1,)},
        "2-partitions": {"inputs": (2,)},
        "3-partitions": {"inputs": (3,)},
        "2-topics": {"inputs": (2, 1)},
    },
    "workers": {"1-worker": {"workers": 1}, "2-workers": {"workers": 2}, "3-workers": {"workers": 3}},
    "Redis": {"one-server": {}, "cluster": {"clustered": True}, "sharding-proxy": {"hides_shards": True}},
    "connections": {"direct": {}, "proxied": {"proxied": True}},
    "INFO": {
        "run-id": {},
        "run-id-zero": {"identity": "zero"},
        "info-denied": {"identity": "denied", "settings": {"redis_never_evicts": True}},
    },
    "eviction": {"noeviction": {}, "evicting": {"evicts": True}},
    "memory": {
        "roomy": {},
        "five-windows": {"memory": (_SMALL_REDIS, _EMPTY_REDIS)},
        "redis-memory": {"memory": (0, _EMPTY_REDIS), "settings": {"redis_memory": _SMALL_REDIS}},
        "shared-redis": {"memory": (_LARGE_REDIS, int(0.916 * _LARGE_REDIS))},
    },
    "clocks": {"same-clocks": {}, "skewed-clocks": {"most_skew_ms": 300}},
    "transaction timeout": {
        "short-timeout": {"transaction_timeout_s": 1.5},
        "long-timeout": {"transaction_timeout_s": 5},
    },
}
FEATURES = {name: fields for features in ASPECTS.values() for name, fields in features.items()}
ASPECT_OF = {name: aspect for aspect, features in ASPECTS.items() for name in features}

PLAIN = (
    "exact", "first", "events", "roaming-keys", "uncompacted", "live", "one-server", "direct", "run-id", "noeviction",
    "roomy", "all-records", "dropped",
)  # fmt: skip
"""Surroundings with nothing special, for a test that is about one rule."""

_WEIGHTS = {
    "exact": 2,
    "first": 2,
    "events": 4,
    "all-records": 3,
    "dropped": 4,
    "uncompacted": 3,
    "live": 2,
    "one-server": 2,
    "run-id": 3,
    "noeviction": 2,
}
"""The usual choices are drawn more often. Any other has the weight 1."""

_RULED_OUT = {
    frozenset(pair): reason
    for *pair, reason in (
        ("compacted", "null-keys", "Kafka refuses a record with no key on a compacted topic."),
        ("info-denied", "evicting", "The promise assumes that evictions can be seen."),
        ("info-denied", "redis-memory", "Workers refuse a limit that they cannot measure."),
    )
}


def shape_of(names):
    fields, settings = {}, {}
    for name in names:
        fields |= FEATURES[name]
        settings |= FEATURES[name].get("settings", {})
    return Shape(**fields | {"settings": tuple(sorted(settings.items()))})


@cache
def may_combine(one, other):
    if ASPECT_OF[one] == ASPECT_OF[other] or frozenset((one, other)) in _RULED_OUT:
        return False
    try:
        return not any(missing_for_kafka(settings_of(shape_of((one, other))), needs_key=True))
    except SettingsError:
        return False


def pairs_in(names):
    return {frozenset(pair) for pair in combinations(names, 2) if may_combine(*pair)}


def draw(rng, pinned=()):
    """The pinned features, and one of each other aspect that goes with them. Of one aspect, the last pinned counts."""
    chosen = {ASPECT_OF[name]: name for name in pinned}
    for aspect in rng.sample(list(ASPECTS), len(ASPECTS)):
        if aspect not in chosen:
            fitting = [name for name in ASPECTS[aspect] if all(may_combine(name, other) for other in chosen.values())]
            [chosen[aspect]] = rng.choices(fitting, [_WEIGHTS.get(name, 1) for name in fitting])
    return [chosen[aspect] for aspect in ASPECTS]
