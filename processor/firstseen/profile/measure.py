"""The figures for one key."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firstseen.errors import FirstseenError
from firstseen.identity import describe_key
from firstseen.identity.differences import Differing, differing_fields
from firstseen.identity.times import TIME_MAX_MS
from firstseen.profile.copies import Repeats
from firstseen.profile.fields import BYTES_MAX, RECORDS_MAX, Example, Fields
from firstseen.profile.history import Column, History, first_of
from firstseen.profile.inputs import Advance, Chunk, Input, Scope
from firstseen.profile.sample import ROWS_MAX, Sample
from firstseen.profile.sizing import Sizing, size
from firstseen.settings import FOREVER, parse_duration
from firstseen.settings.modes import Mode
from firstseen.stream.setup.clocks import Clocks

_BOUNDS = ("100ms", "1s", "10s", "1m", "10m", "1h", "6h", "1d", "7d", "30d", "forever")
_WINDOWS = "10s 30s 1m 2m 5m 10m 30m 1h 2h 6h 12h 1d 2d 7d 14d 30d 90d"
_MARGIN = 1.5
_COVERED, _STRAY = 0.999, 10  # The window need not cover a copy that is this many times later than this share of them.
_TOP_KEYS = 10
_PERIODS = 48
_PAIRS_COMPARED = 1000


@dataclass(slots=True)
class Bin:
    """The copies whose delay is less than this, and no less than the bin before."""

    below_ms: int
    same: int
    different: int


@dataclass(slots=True)
class Delays:
    """How long after its key's first record each copy came, whatever the window.

    A copy is timed from the first record with its payload, where there is one. In mode `changes` a copy is an
    unchanged reading, timed from the last change.
    """

    bins: list[Bin]
    median_ms: int
    p99_ms: int
    longest_ms: int
    replayed: int
    """Copies that lie much later in the log than their timestamps say."""


@dataclass(slots=True)
class Repeated:
    key: str
    records: int
    duplicates: int


@dataclass(slots=True)
class Period:
    start: int
    kept: int
    duplicates: int


@dataclass(slots=True)
class Profile:
    """`scope.records` is `kept` + `duplicates`. With `sampled`, counts of duplicates and of keys are estimates."""

    scope: Scope
    key: str
    mode: Mode
    window_ms: int
    grace_ms: int
    sampled: bool
    one_key_in: int
    hot_keys: int
    """Very frequent keys, which are counted apart from the sample."""
    start: int | None
    end: int | None
    keys: int
    kept: int
    duplicates: int
    duplicate_rate: float
    cross_partition: int
    """Duplicates whose original is in another partition. In mode `changes`, records whose entity moved."""
    conflicts: int
    differing: list[str]
    """The fields in which conflicts among the first records differ, the most frequent first."""
    possible_key_parts: list[str]
    """Those of them that could join the key."""
    kinds_of_conflict: list[tuple[Sequence[str], int]]
    """Each set of fields in which some of those conflicts differ, and how many do."""
    case_twins: int
    """How many keys among the first records differ from another only in letter case."""
    clock_warnings: list[str]
    example: Example | None
    bytes_saved: int
    keyless: int
    tombstones: int
    untimed: int
    oddities: dict[str, int]
    delays: Delays | None
    top_keys: list[Repeated]
    timeline: list[Period]
    sizing: Sizing
    recommended: Sizing | None
    """The same for the recommended window. None with no copies, with no times, and in mode `changes`."""


def measure(source: Input, advance: Advance = lambda count: None, rows_max: int = ROWS_MAX) -> Profile:
    settings, scope, changes = source.settings, source.scope, source.settings.mode.compares_readings
    sample, clocks = Sample(rows_max), Clocks(settings)
    passed, oddities, first_chunks = _gather(source, sample, clocks, advance)
    history = History(sample, settings, source.identity.unchanged, files=scope.kind == "files")
    rows, originals = history.rows, history.originals(settings.window)
    dropped = originals != history.indexes
    duplicates = history.count(dropped)
    delays, window_ms = _delays(history, changes) if scope.timed else (None, None)
    sizing = size(history, originals, settings.window, source)
    recommended = sizing if window_ms else None
    if window_ms and window_ms != settings.window:
        recommended = size(history, history.originals(window_ms), window_ms, source)
    conflicts = history.count(rows["fingerprint"] != rows["fingerprint"][originals])
    differing, example = _differences(source, first_chunks) if conflicts else (Differing(), None)
    return Profile(
        scope,
        key=source.identity.key_names,
        mode=settings.mode,
        window_ms=settings.window,
        grace_ms=settings.grace,
        sampled=len(rows) < sample.keyed,
        one_key_in=sample.one_in,
        hot_keys=len(sample.hot),
        start=history.start if scope.timed else None,
        end=history.end if scope.timed else None,
        keys=history.count_keys(history.firsts == history.indexes),
        kept=scope.records - duplicates,
        duplicates=duplicates,
        duplicate_rate=duplicates / scope.records,
        cross_partition=history.count(rows["source"] != rows["source"][_previous(history) if changes else originals]),
        conflicts=conflicts,
        differing=[*differing.names],
        possible_key_parts=[*differing.key_parts],
        kinds_of_conflict=[*differing.kinds],
        case_twins=_case_twins(first_chunks),
        clock_warnings=[*clocks.warnings()],
        example=example,
        bytes_saved=round(float(np.dot(rows["size"][dropped], history.weights[dropped]))),
        keyless=passed["keyless"],
        tombstones=passed["tombstones"],
        untimed=passed["untimed"],
        oddities=dict(+oddities),
        delays=delays,
        top_keys=_top_keys(history, dropped),
        timeline=_timeline(history, dropped),
        sizing=sizing,
        recommended=recommended,
    )


def _gather(
    source: Input, sample: Sample, clocks: Clocks, advance: Advance
) -> tuple[Counter[str], Counter[str], list[Chunk]]:
    first_chunks: list[Chunk] = []
    passed: Counter[str] = Counter()
    oddities: Counter[str] = Counter()
    time_matters = source.settings.window != FOREVER or source.settings.mode.compares_readings
    for chunk in source.chunks(advance):
        keys, values = chunk.identities.keys, chunk.records.values
        passed["keyless"] += len(chunk.identities.keyless(chunk.records))
        passed["tombstones"] += values.count(None)
        for index in chunk.untimed:
            if time_matters and keys[index]:
                keys[index] = None
                passed["untimed"] += 1
        oddities += chunk.identities.oddities
        sample.add(chunk)
        if source.scope.kind == "topics":
            clocks.add_timestamps(chunk.records)
        if not first_chunks or (source.scope.records <= RECORDS_MAX and source.scope.bytes <= BYTES_MAX):
            first_chunks.append(chunk)
            clocks.add_keys(chunk.records, source.documents(chunk), chunk.identities.fingerprints)
    if not sample.keyed:
        raise FirstseenError(_why_nothing(source, passed, oddities))
    return passed, oddities, first_chunks


def _case_twins(chunks: list[Chunk]) -> int:
    keys = {key.decode(errors="surrogateescape") for chunk in chunks for key in chunk.identities.keys if key}
    return len(keys) - len(set(map(str.casefold, keys)))


def _differences(source: Input, chunks: list[Chunk]) -> tuple[Differing, Example | None]:
    fields = Fields(source, chunks)
    repeats = Repeats(fields, fields.numbered(key for it in chunks for key in it.identities.keys))
    conflicting = repeats.differ(fields.numbered(number for it in chunks for number in it.identities.fingerprints))
    earlier, later = repeats.earlier[conflicting], repeats.later[conflicting]
    pairs = [(fields.documents[one], fields.documents[other]) for one, other in zip(earlier, later[:_PAIRS_COMPARED])]
    return differing_fields(source.settings, pairs), fields.example(earlier, later)


def refuse_empty(scope: Scope) -> None:
    if not scope.records:
        raise FirstseenError(f"There are no records to profile in {', '.join(scope.names[:5])}.")


def _why_nothing(source: Input, passed: Counter[str], oddities: Counter[str]) -> str:
    refuse_empty(source.scope)
    none = f"None of the {source.scope.records:,} records has"
    if passed["untimed"]:
        return f"{none} a readable time at {source.settings.time}. Check --time and --time-format."
    if oddities["unparsable"] > source.scope.records / 2:
        return f"{none} a usable key: they do not parse as {source.settings.format}. Check --format."
    return f"{none} a usable key at {source.identity.key_names}. Leave the key out to get suggestions."


def _previous(history: History) -> Column:
    """The key's row before each row, or the row itself."""
    order = np.argsort(history.firsts, kind="stable")
    previous = np.empty_like(order)
    previous[order] = np.roll(order, 1)
    return np.where(history.firsts == history.indexes, history.indexes, previous)


def _delays(history: History, changes: bool) -> tuple[Delays | None, int | None]:
    """Return the delays, and the window that they call for."""
    rows, weights = history.rows, history.weights
    twins = history.originals(FOREVER) if changes else first_of(rows["hash"], rows["fingerprint"])
    same = twins != history.indexes
    copies = same if changes else history.firsts != history.indexes
    if not copies.any():
        return None, None
    earlier = np.where(same, twins, history.firsts)
    # A retry keeps its payload's time, yet is caught only if it also reaches Kafka within a window.
    timestamps = np.clip(rows["timestamp"], -TIME_MAX_MS, TIME_MAX_MS)
    delays = np.maximum(np.abs(rows["time"] - rows["time"][earlier]), np.abs(timestamps - timestamps[earlier]))
    reached = history.log_times()
    in_log = reached - np.maximum(reached, timestamps)[earlier]
    replayed = history.count(copies & (in_log > 2 * delays + 1000))
    delays = np.maximum(delays, in_log)

    def quantile(chosen: Column, share: float) -> int:
        order = np.flatnonzero(chosen)[np.argsort(delays[chosen])]
        totals = np.cumsum(weights[order])
        return int(delays[order[np.searchsorted(totals, share * totals[-1])]])

    bounds = list(map(parse_duration, _BOUNDS))
    places = np.searchsorted(bounds, delays, side="right")
    bins = [
        Bin(bounds[at], history.count(same & (places == at)), history.count(copies & ~same & (places == at)))
        for at in range(places[copies].max() + 1)
    ]
    found = Delays(bins, quantile(copies, 0.5), quantile(copies, 0.99), int(delays[copies].max()), replayed)
    if changes:
        return found, None
    # A key that comes back with another payload may be in use again, and must not stretch the window over itself.
    basis = same if same.any() else copies
    usual = quantile(basis, _COVERED)
    needed = _MARGIN * delays[basis & (delays <= _STRAY * usual)].max()
    return found, next((window for window in map(parse_duration, _WINDOWS.split()) if window > needed), FOREVER)


def _top_keys(history: History, dropped: Column) -> list[Repeated]:
    own = np.where(history.hot, history.weights, 1)  # Any other key is held whole.
    records, duplicates = np.bincount(history.firsts, own), np.bincount(history.firsts, own * dropped)
    top = [at for at in np.argsort(-records, kind="stable")[:_TOP_KEYS] if records[at] > 1]
    return [Repeated(describe_key(history.rows["key"][at]), round(records[at]), round(duplicates[at])) for at in top]


def _timeline(history: History, dropped: Column) -> list[Period]:
    if history.end - history.start < _PERIODS or history.hot.any():  # A hot key's run covers too little of the span.
        return []
    edges = np.linspace(history.start, history.end, _PERIODS + 1)
    kept, duplicates = (
        np.histogram(history.arrivals[chosen], edges, weights=history.weights[chosen])[0]
        for chosen in (~dropped, dropped)
    )
    return [Period(*map(round, period)) for period in zip(edges.tolist(), kept.tolist(), duplicates.tolist())]
