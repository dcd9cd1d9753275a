"""How a pipeline is doing, as Kafka and Redis tell it. No worker is asked."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.model.counts import TOTALS, UNJUDGED
from firstseen.settings import format_duration
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.journal.shedding import present_shortage
from firstseen.stream.kafka.obstacles import describe_stalls, obstacles
from firstseen.stream.ports import Partition, Status, now_ms
from firstseen.stream.worker.epochs import REASONS

_STALLED_MS = 15_000


@dataclass(frozen=True)
class Worker:
    id: str
    host: str
    partitions: list[str]


@dataclass(frozen=True)
class Standby:
    """A worker that will take over with other settings once the running ones have stopped."""

    id: str
    host: str
    changes: list[str]


@dataclass(frozen=True)
class PartitionLag:
    topic: str
    partition: int
    decided: int
    end: int | None
    """None while the partition has no leader."""

    lag: int | None


@dataclass(frozen=True)
class Rates:
    """Offsets a second. Each transaction uses up an offset in every partition that it writes to."""

    arriving: float
    decided: float
    published: float


@dataclass(frozen=True)
class TopicReport:
    """One input topic. The counts are of all that the pipeline has committed."""

    topic: str
    lag: int
    arriving: float
    decided: float
    read: int
    duplicate: int
    conflict: int
    keyless: int
    excluded: int
    too_late: int


@dataclass(frozen=True)
class RedisState:
    state: str
    """One of `ready`, `restoring`, `untrusted`, `unidentified` and `unreachable`."""

    detail: str = ""
    server: str | None = None
    used_bytes: int | None = None
    max_bytes: int | None = None
    policy: str | None = None
    evicted: int | None = None
    restored_percent: int | None = None


@dataclass
class Report:
    pipeline: str
    time: int
    epoch: int
    workers: list[Worker]
    partitions: list[PartitionLag]
    lag: int
    horizon_age_ms: int
    rates: Rates
    redis: RedisState
    topics: list[TopicReport]
    conflicts: int
    standbys: list[Standby]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Why some of the published records could not be checked for copies."""


class _Sample(NamedTuple):
    at: float
    decided: dict[Partition, int]
    ends: dict[Partition, int]
    output_ends: dict[Partition, int]
    obstacles: dict[Partition, str]


def watch(pipelines: Sequence[StoredPipeline], interval_s: float) -> Iterator[list[Report] | Unavailable]:
    """Yield each pipeline's report after each interval, for ever, or else what kept Kafka from giving them."""
    _ = [each.store for each in pipelines]  # a missing --redis is the user's mistake, and not an outage to report
    before: list[_Sample] = []
    while True:
        try:
            before = before or list(map(_sample, pipelines))
            time.sleep(max(before[0].at + interval_s - time.monotonic(), 0))
            now = list(map(_sample, pipelines))
            reports, before = list(map(_report, pipelines, before, now)), now
            yield reports
        except Unavailable as outage:
            yield outage
            time.sleep(interval_s)


def _sample(pipeline: StoredPipeline) -> _Sample:
    cluster, settings = pipeline.cluster, pipeline.settings
    catalog = Catalog.fetch(settings, cluster)
    if catalog.internal != pipeline.catalog.internal:
        raise FirstseenError(f"Pipeline {settings.pipeline} was reset.")
    pipeline.catalog = catalog
    marks = pipeline.ledger.read_marks()
    online = catalog.sources.keys() - cluster.offline(catalog.sources)
    decided = cluster.starts([partition for partition in online if catalog.sources[partition] not in marks])
    decided |= {partition: marks[source].offset for partition, source in catalog.sources.items() if source in marks}
    outputs = catalog.outputs.keys() & map(settings.output_for, catalog.inputs)
    written = {(name, number) for name in outputs for number in range(catalog.outputs[name].partitions)}
    output_ends, stalls = cluster.ends(written - cluster.offline(written)), obstacles(cluster, catalog.sources)
    return _Sample(time.monotonic(), decided, cluster.ends(online), output_ends, stalls)


def _report(pipeline: StoredPipeline, before: _Sample, now: _Sample) -> Report:
    def rate(old: dict[Partition, int], new: dict[Partition, int], only: Iterable[Partition] = ()) -> float:
        known = [at for at in only or old if at in old and at in new]
        moved = sum(max(new[at] - old[at], 0) for at in known)
        return round(moved / (now.at - before.at), 1)

    lags = {partition: max(end - now.decided[partition], 0) for partition, end in now.ends.items()}
    partitions = [
        PartitionLag(*at, offset, now.ends.get(at), lags.get(at)) for at, offset in sorted(now.decided.items())
    ]
    topics = []
    for name, topic in pipeline.catalog.inputs.items():
        own, totals = [(name, number) for number in range(topic.partitions)], Counter[str]()
        for mark in filter(None, (pipeline.ledger.marks.get(pipeline.catalog.sources[at]) for at in own)):
            totals.update(mark.totals)
        rates = rate(before.ends, now.ends, own), rate(before.decided, now.decided, own)
        lag = sum(lags[at] for at in own if at in lags)
        topics.append(TopicReport(name, lag, *rates, *(totals[each] for each in (*TOTALS, *UNJUDGED))))
    try:
        status = pipeline.store.status()
        clock, epoch = status.now, pipeline.ledger.newest_epoch()
        redis = _redis_state(status, epoch)
    except SettingsError:
        raise
    except FirstseenError as error:
        clock, epoch = int(time.time() * 1000), pipeline.ledger.newest_epoch()
        redis = RedisState("unreachable", str(error))
    report = Report(
        pipeline.settings.pipeline,
        clock,
        epoch,
        _workers(pipeline),
        partitions,
        lag=sum(lags.values()),
        horizon_age_ms=max(clock - pipeline.horizon(), 0),
        rates=Rates(*(rate(getattr(before, of), getattr(now, of)) for of in ("ends", "decided", "output_ends"))),
        redis=redis,
        topics=topics,
        conflicts=sum(topic.conflict for topic in topics),
        standbys=[
            Standby(each.worker, each.host, each.changes)
            for each in pipeline.ledger.standbys.values()
            if each.is_current(now_ms(time))
        ],
    )
    # A healthy producer's transaction is no problem, so a partition must also be holding the pipeline back.
    lasting = {
        at: cause
        for at, cause in now.obstacles.items()
        if at not in now.ends or (before.obstacles.get(at) == cause and _behind_ms(pipeline, at, clock) > _STALLED_MS)
    }
    report.problems = [*describe_stalls(lasting), *_problems(pipeline, report)]
    report.notes = list(_notes(pipeline, topics))
    return report


def _notes(pipeline: StoredPipeline, topics: list[TopicReport]) -> Iterator[str]:
    if keyless := sum(topic.keyless for topic in topics):
        key = pipeline.identity.key_names
        yield f"{keyless:,} record(s) had no usable key at {key}, and passed unchecked.{_why_keyless(pipeline)}"
    if excluded := sum(topic.excluded for topic in topics):
        yield f"{excluded:,} record(s) passed unchecked, left out by --only."
    if late := sum(topic.too_late for topic in topics):
        yield (
            f"{late:,} record(s) reached Kafka over a window and the grace after their timestamps, which is too late "
            "to be checked. If a mirror lags that much, add its lag to --window."
        )


def _why_keyless(pipeline: StoredPipeline) -> str:
    """Read the last such record of the partition that has the most, if it is still there."""
    marks = [mark for source, mark in pipeline.ledger.marks.items() if source in pipeline.catalog.partitions]
    mark = max(marks, key=lambda mark: mark.totals.get("keyless", 0))
    example = f" One is {mark.topic}:{mark.partition}:{mark.last_keyless}."
    if not (pipeline.cannot_identify or pipeline.cluster.offline([partition := (mark.topic, mark.partition)])):
        with suppress(Unavailable):
            for records in read_remaining(pipeline.cluster, partition, mark.last_keyless, mark.last_keyless + 1):
                return f"{example} {pipeline.identity.why_no_key(records, 0)}."
    return example


def _behind_ms(pipeline: StoredPipeline, partition: Partition, now_ms: int) -> int:
    mark = pipeline.ledger.marks.get(pipeline.catalog.sources[partition])
    return now_ms - mark.caught_up if mark else 0


def _workers(pipeline: StoredPipeline) -> list[Worker]:
    workers = [
        Worker(member.id, member.host, [f"{topic}:{number}" for topic, number in member.partitions])
        for member in pipeline.cluster.coordinator.members(pipeline.settings.pipeline)
    ]
    return sorted(workers, key=lambda worker: (worker.host, worker.id))


def _redis_state(status: Status, newest: int) -> RedisState:
    if status.epoch != newest:
        state, detail = "untrusted", REASONS[status.loss or "superseded"]
    elif status.ready and not status.identified:
        state, detail = "unidentified", "it hides its run id, so only the workers can tell whether it has lost writes"
    elif status.ready:
        state, detail = "ready", ""
    else:
        state, detail = ("restoring", "") if status.restorer_alive else ("untrusted", REASONS["abandoned"])
    percent = status.restored_percent if state == "restoring" else None
    if not status.used_bytes:  # INFO is refused, or this is Kvrocks
        return RedisState(state, detail, status.server, restored_percent=percent)
    return RedisState(
        state,
        detail,
        status.server,
        status.used_bytes,
        status.max_bytes or None,
        status.policy,
        status.evicted,
        percent,
    )


def _problems(pipeline: StoredPipeline, report: Report) -> Iterator[str]:
    redis, grace = report.redis, pipeline.settings.grace
    if pipeline.ledger.paused and pipeline.ledger.paused.is_current(report.epoch, now_ms(time)):
        yield "The pipeline is paused for a takeover, `rekey` or `recover`. It goes on by itself, and nothing is lost."
        return
    if not report.workers:
        yield "No worker is running. Start one with `firstseen run`."
    elif report.horizon_age_ms > grace:
        yield f"The workers are behind by more than --grace, which is {format_duration(grace)}. See their logs."
    for topic, note in sorted(pipeline.ledger.blocked.items()):
        if report.workers and note.is_current(now_ms(time)):
            what = f"The topic {topic} is held, while the others flow" if topic else "A worker is waiting"
            yield f"{what}. {note.cause}"
    for topic in sorted(set(pipeline.settings.input) - pipeline.catalog.inputs.keys()):
        yield f"The input topic {topic} is gone."
    if redis.state == "unreachable":
        yield redis.detail
    elif redis.state == "restoring":
        yield f"Redis is being restored: {redis.restored_percent}% is done. The workers wait, and nothing is lost."
    elif redis.state == "untrusted" and report.workers:
        yield "Redis is yet to be restored. If that lasts, see the workers' logs, and check --redis."
    memory = [] if redis.state == "unreachable" else pipeline.store.memory()
    if shortage := present_shortage(pipeline.settings, pipeline.ledger, memory, report.time):
        yield shortage
    elif redis.used_bytes and redis.max_bytes and redis.used_bytes >= 0.9 * redis.max_bytes:
        yield "Redis has used over 90% of its maxmemory. Raise that, or at 95% the workers may have to wait."
