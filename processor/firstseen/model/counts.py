"""What a worker has done, for the summary and the metrics."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

VERDICTS = {
    "kept": "published as the first of its key",
    "duplicate": "a copy of a kept record",
    "keyless": "published because it has no usable key",
    "excluded": "published because --only leaves it out",
    "tombstone": "published because it is a tombstone",
    "dead_letter": "sent to the dead-letter topic",
}

ODDITIES = {
    "conflict": "A duplicate whose content differs from the kept record's. By default it is set aside.",
    "too_late": "A kept record that reached Kafka over a window and the grace after its timestamp, as through a "
    "lagging mirror. It may be a copy of a record whose key has expired.",
    "moved_entity": "In mode `changes`, an entity that came through another partition than its last record.",
    "no_timestamp": "A record with the Kafka timestamp -1. It is judged at that time, and published with it.",
    "timestamp_zero": "A record with the Kafka timestamp 0, which the client cannot send. It is published with 1.",
    "unreadable_headers": "A record with a header name that is not UTF-8. A pointer to it replaces its headers.",
}

TOTALS = ("read", "duplicate", "conflict")
"""What is counted for each input partition. Each is a part of the one before."""

UNJUDGED = ("keyless", "excluded", "too_late")
"""The published records that may be copies. These are counted for each input partition too, for `status`."""

LATENCY_BOUNDS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000, 600_000, 3_600_000)

State = Literal["starting", "standing_by", "running", "restoring", "waiting", "caught_up", "stopped"]


@dataclass
class Counts:
    """Counts of records. They are added to a worker's only when their transaction has committed."""

    verdicts: Counter[str] = field(default_factory=Counter)
    """Every input record counts under exactly one of `VERDICTS`."""

    oddities: Counter[str] = field(default_factory=Counter)

    by_partition: Counter[tuple[str, int, str]] = field(default_factory=Counter)
    """By input topic, partition and one of `TOTALS` or `UNJUDGED`."""

    last_keyless: dict[tuple[str, int], int] = field(default_factory=dict)
    """By input topic and partition, the offset of the last record that passed with no key."""

    def totals_of(self, topic: str, partition: int) -> Counter[str]:
        return Counter({total: self.by_partition[topic, partition, total] for total in (*TOTALS, *UNJUDGED)})

    def by_topic(self) -> dict[str, dict[str, int]]:
        topics: dict[str, dict[str, int]] = {}
        for (topic, _, total), count in sorted(self.by_partition.items()):
            if total in TOTALS:
                topics.setdefault(topic, dict.fromkeys(TOTALS, 0))[total] += count
        return topics

    def add(self, other: "Counts") -> None:
        self.last_keyless |= other.last_keyless
        for name in ("by_partition", "verdicts", "oddities"):  # Counter.update is slow for a consumer's tiny batches.
            own = getattr(self, name)
            for key, count in getattr(other, name).items():
                own[key] += count


@dataclass
class Stats(Counts):
    """What a worker reports. It is only written to: nothing that a worker does depends on it."""

    state: State = "starting"
    commits: int = 0
    aborts: int = 0
    restores: Counter[str] = field(default_factory=Counter)  # by reason
    restored_claims: int = 0
    restore_seconds: float = 0
    skipped_offsets: int = 0

    latency_counts: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS_MS) + 1))
    """Cumulative counts of records by the time from their Kafka timestamp to their commit. The last has no bound."""

    latency_sum_ms: int = 0
    horizon_at: float | None = None
    """The horizon by the machine's monotonic clock, so that its age grows while the worker learns nothing."""

    held_topics: dict[str, str] = field(default_factory=dict)
    """On an event bus: the topics that wait for a person, each with the reason."""

    redis_used_bytes: int | None = None
    redis_max_bytes: int | None = None

    @classmethod
    def sum(cls, all_stats: Iterable["Stats"]) -> "Stats":
        """Add up what is counted, and take the latest horizon. The state and the other readings stay unset."""
        total = cls()
        for stats in all_stats:
            total.add(stats)
            total.restores.update(stats.restores)
            if stats.horizon_at is not None:
                total.horizon_at = max(stats.horizon_at, total.horizon_at or stats.horizon_at)
            total.latency_counts = [a + b for a, b in zip(total.latency_counts, stats.latency_counts)]
            for name in (
                "commits",
                "aborts",
                "restored_claims",
                "restore_seconds",
                "skipped_offsets",
                "latency_sum_ms",
            ):
                setattr(total, name, getattr(total, name) + getattr(stats, name))
        return total

    def enter(self, state: State) -> None:
        self.state = state

    def note_abort(self) -> None:
        self.aborts += 1

    def note_skipped(self, offsets: int) -> None:
        self.skipped_offsets += offsets

    def note_horizon(self, at: float) -> None:
        self.horizon_at = at

    def note_memory(self, used_bytes: int, max_bytes: int) -> None:
        self.redis_used_bytes, self.redis_max_bytes = used_bytes, max_bytes

    def note_restore(self, reason: str, claims: int, seconds: float) -> None:
        self.restores[reason] += 1
        self.restored_claims += claims
        self.restore_seconds += seconds

    def note_commit(self, counts: Counts, timestamps: Sequence[int], now_ms: int) -> None:
        self.add(counts)
        self.commits += 1
        times = np.asarray(timestamps, np.int64)
        ages = now_ms - times[(times > 0) & (times <= now_ms)]
        for bucket, bound in enumerate(LATENCY_BOUNDS_MS):
            self.latency_counts[bucket] += int(np.count_nonzero(ages <= bound))
        self.latency_counts[-1] += len(ages)
        self.latency_sum_ms += int(ages.sum())
