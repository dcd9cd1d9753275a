"""When things happen: probes of the input's ends, trims of the journal, and the end of --until-caught-up."""

from collections.abc import Collection, Mapping
from functools import partial

from firstseen.model.counts import Stats
from firstseen.settings import FOREVER, Settings, format_duration
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Trim
from firstseen.stream.journal.horizon import Horizon, believed
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.ports import Clock, Fetched, Judging, Status, now_ms
from firstseen.stream.signals import Redo
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.notices import Warnings
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.snapshots import Snapshots

_LONGEST_PROBE_INTERVAL_S = 5
_LONGEST_TRIM_INTERVAL_S = 60
_CHECKPOINT_INTERVAL_S = 0.5


def probe_interval_s(settings: Settings) -> float:
    return min(settings.grace / 8000, _LONGEST_PROBE_INTERVAL_S)


class Probes:
    """Moves the horizon: read Redis's clock, then the partitions' ends. A mark that gets there is caught up."""

    def __init__(self, pipeline: Pipeline, store: Judging, clock: Clock, stats: Stats, warnings: Warnings) -> None:
        self._warnings = warnings
        self._pipeline, self._store, self._clock, self._stats = pipeline, store, clock, stats
        self.interval_s = probe_interval_s(pipeline.settings)

    def probe(self, assignment: Assignment) -> None:
        catalog, horizon = assignment.catalog, self._pipeline.horizon
        status, own_ms = self.read_progress(assignment), now_ms(self._clock)
        cluster, online = self._pipeline.cluster, [catalog.partitions[source] for source in assignment.marks]
        offline = cluster.in_background(partial(cluster.offline, [*online, *assignment.offline]))
        self._pipeline.require_unchanged(catalog)
        if offline() != assignment.offline:
            raise Redo("a partition has lost or regained its leader")
        if assignment.held_topics and cluster.limits(assignment.outputs.limits) != assignment.outputs.limits:
            raise Redo("a topic has other limits, which may free a held one")
        ends = cluster.ends(online)
        if (now := believed(self._pipeline.settings, status.now, own_ms)) != status.now:
            self._warnings.once(
                "clock",
                f"Redis's clock is {format_duration(status.now - own_ms)} ahead of this machine's. Nothing is lost, "
                "but until they agree Redis may be restored once a window. Set both clocks right.",
            )
        horizon.probe(now, {catalog.sources[at]: end for at, end in ends.items()}, catalog.partitions)
        self.report_horizon(now, catalog.partitions)
        if status.used_bytes:
            self._stats.note_memory(status.used_bytes, status.max_bytes)

    def read_progress(self, assignment: Assignment) -> Status:
        """Learn from Redis how far the other workers have come. No batch may be waiting for its verdicts."""
        status = self._store.status()
        if status.epoch != assignment.epoch:
            raise Redo("Redis has lost the epoch")
        self._pipeline.horizon.learn(status.progress)
        return status

    def report_horizon(self, now_ms: int, sources: Collection[int]) -> None:
        self._stats.note_horizon(self._clock.monotonic() - (now_ms - self._pipeline.horizon.time(sources)) / 1000)


class Trims:
    """One worker trims the journal: the owner of the first source, whose transaction is fenced like any other."""

    def __init__(self, pipeline: Pipeline, clock: Clock, *, snapshots: bool) -> None:
        self._pipeline, self._clock = pipeline, clock
        settings = pipeline.settings
        self._interval_s = min(max(settings.window / 10_000, probe_interval_s(settings)), _LONGEST_TRIM_INTERVAL_S)
        self._next = float("inf" if settings.window == FOREVER else "-inf")
        self._snapshots = Snapshots(pipeline, clock) if snapshots else None

    def take(self, assignment: Assignment) -> Trim | None:
        """Where to trim the journal once the open transaction commits, if a trim is due."""
        ledger, sources = self._pipeline.ledger, assignment.catalog.partitions
        if self._snapshots and min(sources) in assignment.marks:
            return self._snapshots.step(assignment, probe_interval_s(self._pipeline.settings))
        if self._clock.monotonic() < self._next:
            return None
        self._next = self._clock.monotonic() + self._interval_s
        since, last = self._pipeline.needed_since(sources), ledger.last_trim
        # A snapshot from when the window was `forever` counts only until the next cut.
        if min(sources) not in assignment.marks or (last.snapshot and since <= last.snapshot_at):
            return None
        offset = ledger.journal_offset(since)
        return Trim(offset=offset) if offset > ledger.trimmed else None


class JournalEnd:
    """A recent end offset of the journal, which Redis stores to say how much of the journal it holds.

    An old one is safe. It only makes a restore after a failover read more.
    """

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self._offset, self._next = 0, float("-inf")

    def recent(self) -> int:
        if self._clock.monotonic() >= self._next:
            self._offset, self._next = self._ledger.journal_end(), self._clock.monotonic() + _CHECKPOINT_INTERVAL_S
        return self._offset


class Goal:
    """Where a worker stops. With this base class it never does; `EndOffsets` is for --until-caught-up."""

    def within(self, catalog: Catalog, fetched: Fetched) -> Fetched:
        """Leave out what arrived after the goal was set."""
        return fetched

    def is_reached_at(self, positions: Mapping[int, int]) -> bool:
        """Whether each of these sources has reached its goal at this offset."""
        return False

    def is_reached_by_all(self, catalog: Catalog, horizon: Horizon) -> bool:
        return False


class EndOffsets(Goal):
    def __init__(self, ends: Mapping[int, int]) -> None:
        self._ends = ends

    def within(self, catalog: Catalog, fetched: Fetched) -> Fetched:
        ends = {partition: self._ends.get(catalog.sources[partition], 0) for partition in fetched.positions}
        if all(offset <= ends[partition] for partition, offset in fetched.positions.items()):
            return fetched
        records = fetched.records
        places = zip(records.topics, records.partitions, records.offsets)
        records = records.take([index for index, (topic, number, at) in enumerate(places) if at < ends[topic, number]])
        positions = {partition: min(at, ends[partition]) for partition, at in fetched.positions.items()}
        return Fetched(records, positions, fetched.more, fetched.oddities)

    def is_reached_at(self, positions: Mapping[int, int]) -> bool:
        return all(position >= self._ends.get(source, 0) for source, position in positions.items())

    def is_reached_by_all(self, catalog: Catalog, horizon: Horizon) -> bool:
        known = horizon.progress
        return all(
            source in known and known[source].offset >= end
            for source, end in self._ends.items()
            if source in catalog.partitions
        )
