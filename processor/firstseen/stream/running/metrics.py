"""Every metric, listed once. `python -m firstseen.stream.running.metrics` prints the reference in docs/metrics.md."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from prometheus_client import Metric as Family

from firstseen.identity.oddities import ODDITIES as PAYLOAD_ODDITIES
from firstseen.model.counts import LATENCY_BOUNDS_MS, ODDITIES, VERDICTS, State, Stats
from firstseen.settings import Settings
from firstseen.stream.ports import Partition
from firstseen.stream.running.health import silence_s
from firstseen.stream.running.supervisor import Slot
from firstseen.stream.worker.epochs import REASONS

_ODDITIES = ODDITIES | PAYLOAD_ODDITIES
_STATES: dict[State, str] = {
    "starting": "Its pipeline is being prepared or warmed up, or its process is starting.",
    "standing_by": "It has other settings than the running workers, and takes over once they have stopped.",
    "running": "It is working, or has nothing to read.",
    "restoring": "It is rebuilding Redis or the window, or waiting for the worker that does, or for `recover`.",
    "waiting": "Redis, Kafka or the Schema Registry gives no answer, or refuses work. The log says which.",
    "caught_up": "It has reached the goal of `--until-caught-up`.",
    "stopped": "It has ended, and will not be replaced.",
}


@dataclass
class View:
    """One pipeline of this instance, at one scrape. It has no slots until every pipeline is prepared."""

    settings: Settings
    slots: Sequence[Slot]
    lag: Mapping[Partition, int]

    def __post_init__(self) -> None:
        self.total = Stats.sum(slot.total() for slot in self.slots)
        all_stats = [slot.stats for slot in self.slots]
        self.states = Counter[str]([stats.state for stats in all_stats] or ["starting"] * self.settings.workers)
        # A worker that is not running has an older reading than one that is.
        all_stats.sort(key=lambda stats: (stats.redis_used_bytes is not None, stats.state == "running"))
        self.freshest = all_stats[-1] if all_stats else Stats()


Samples = Mapping[tuple[object, ...], float]
"""A metric's values, by the values of its labels other than `pipeline`."""


class Metric(NamedTuple):
    name: str
    labels: tuple[str, ...]
    description: str
    read: Callable[[View], Samples | float | None]
    """Returns None if the value is unknown, and the metric is then left out."""

    @property
    def kind(self) -> Literal["counter", "histogram", "gauge"]:
        return "counter" if self.name.endswith("_total") else "histogram" if self.labels == ("le",) else "gauge"


def _each(known: Sequence[str] | Mapping[str, str], counts: Counter[str]) -> Samples:
    """Include the counts that are zero, since Prometheus sees no increase in a series that begins at 1."""
    return {(name,): counts[name] for name in (*known, *counts)}


def _by_topic(view: View, total: str) -> Samples:
    known = {(topic,): 0 for topic in (*view.settings.input, *(topic for topic, _ in view.lag))}
    return known | {(topic,): totals[total] for topic, totals in view.total.by_topic().items()}


def _buckets(view: View) -> Samples:
    bounds = [*(str(bound / 1000) for bound in LATENCY_BOUNDS_MS), "+Inf"]
    return {(bound,): count for bound, count in zip(bounds, view.total.latency_counts)}


METRICS = (
    Metric(
        "firstseen_records_total",
        ("verdict",),
        "Input records whose transaction has committed. Each counts under one verdict.",
        lambda view: _each(VERDICTS, view.total.verdicts),
    ),
    Metric(
        "firstseen_topic_records_total",
        ("topic",),
        "The same records, by input topic.",
        lambda view: _by_topic(view, "read"),
    ),
    Metric(
        "firstseen_topic_duplicates_total",
        ("topic",),
        "The duplicates among them.",
        lambda view: _by_topic(view, "duplicate"),
    ),
    Metric(
        "firstseen_topic_conflicts_total",
        ("topic",),
        "The conflicts among those duplicates.",
        lambda view: _by_topic(view, "conflict"),
    ),
    Metric(
        "firstseen_oddities_total",
        ("kind",),
        "Conflicts and other odd records. A record may count under several kinds, and has a verdict too.",
        lambda view: _each(_ODDITIES, view.total.oddities),
    ),
    Metric(
        "firstseen_latency_seconds",
        ("le",),
        "The time from a record's Kafka timestamp to its commit. Records with none, or a future one, are left out.",
        _buckets,
    ),
    Metric(
        "firstseen_lag_offsets",
        ("topic", "partition"),
        "The offsets of an input partition that the pipeline has yet to commit. Absent while Kafka gives no answer.",
        lambda view: dict(view.lag.items()),
    ),
    Metric(
        "firstseen_topic_held",
        ("topic",),
        "1 for each topic of an event bus that waits for a person, while the others flow. The log has the reason.",
        lambda view: {(topic,): 1 for slot in view.slots for topic in slot.stats.held_topics},
    ),
    Metric(
        "firstseen_horizon_age_seconds",
        (),
        "How long ago the whole pipeline was last known to be caught up. It keeps growing while workers wait.",
        lambda view: None if view.total.horizon_at is None else max(time.monotonic() - view.total.horizon_at, 0),
    ),
    Metric(
        "firstseen_grace_seconds",
        (),
        "The setting --grace. A horizon that gets older than this can cost a restore.",
        lambda view: view.settings.grace / 1000,
    ),
    Metric("firstseen_commits_total", (), "Committed transactions, idle ones too.", lambda view: view.total.commits),
    Metric(
        "firstseen_aborts_total",
        (),
        "Transactions that were given up, as in a rebalance or an outage. Their records are read again.",
        lambda view: view.total.aborts,
    ),
    Metric(
        "firstseen_restores_total",
        ("reason",),
        "Finished rebuilds of Redis from the journal.",
        lambda view: _each(REASONS, view.total.restores),
    ),
    Metric(
        "firstseen_restored_claims_total", (), "Claims loaded by restores.", lambda view: view.total.restored_claims
    ),
    Metric("firstseen_restore_seconds_total", (), "Time that restores took.", lambda view: view.total.restore_seconds),
    Metric(
        "firstseen_skipped_offsets_total",
        (),
        "Input offsets that were never read, because Kafka deleted them or someone moved the group forward.",
        lambda view: view.total.skipped_offsets,
    ),
    Metric(
        "firstseen_workers",
        ("state",),
        "This instance's workers in each state.",
        lambda view: _each(get_args(State), view.states),
    ),
    Metric(
        "firstseen_worker_restarts_total",
        (),
        "Worker processes that died and were replaced.",
        lambda view: sum(slot.restarts for slot in view.slots),
    ),
    Metric(
        "firstseen_worker_silence_seconds",
        (),
        "The longest time since one of the workers gave a sign of life.",
        lambda view: max(map(silence_s, view.slots), default=0),
    ),
    Metric(
        "firstseen_redis_used_bytes",
        (),
        "The used_memory of all Redis primaries, when a worker last ran. Absent where INFO is denied.",
        lambda view: view.freshest.redis_used_bytes,
    ),
    Metric(
        "firstseen_redis_max_bytes",
        (),
        "The maxmemory of all Redis primaries, or 0 for no limit.",
        lambda view: view.freshest.redis_max_bytes,
    ),
)


def families(views: Sequence[View]) -> Iterator[Family]:
    """Yield every metric, for a scrape by Prometheus."""
    for metric in METRICS:
        family = Family(metric.name.removesuffix("_total"), metric.description, metric.kind)
        name = f"{metric.name}_bucket" if metric.kind == "histogram" else metric.name
        for view in views:
            pipeline, read = {"pipeline": view.settings.pipeline}, metric.read(view)
            samples = read if isinstance(read, Mapping) else {} if read is None else {(): read}
            for labels, value in samples.items():
                family.add_sample(name, pipeline | dict(zip(metric.labels, map(str, labels))), value)
            if metric.kind == "histogram":
                family.add_sample(f"{metric.name}_count", pipeline, view.total.latency_counts[-1])
                family.add_sample(f"{metric.name}_sum", pipeline, view.total.latency_sum_ms / 1000)
        yield family


def markdown() -> str:
    lines = ["| Metric | Type | Other labels | Meaning |", "|---|---|---|---|"]
    for metric in METRICS:
        labels = ", ".join(f"`{label}`" for label in metric.labels)
        lines.append(f"| `{metric.name}` | {metric.kind} | {labels} | {metric.description} |")
    tables: list[tuple[str, str, Mapping[str, str]]] = [
        ("Verdicts", "verdict", {name: f"The record was {text}." for name, text in VERDICTS.items()}),
        ("Oddities", "kind", _ODDITIES),
        ("Reasons to restore Redis", "reason", {name: f"Because {text}." for name, text in REASONS.items()}),
        ("States of a worker", "state", {state: _STATES[state] for state in get_args(State)}),
    ]
    for heading, label, descriptions in tables:
        lines += ["", f"### {heading}", "", f"| `{label}` | Meaning |", "|---|---|"]
        lines += [f"| `{name}` | {description} |" for name, description in descriptions.items()]
    return "\n".join(lines)


if __name__ == "__main__":
    print(markdown())
