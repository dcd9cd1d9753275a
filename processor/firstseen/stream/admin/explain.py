"""What became of a key. The journal answers as far as it reaches, and then the topics do. Redis is not needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from firstseen.identity import describe_key
from firstseen.model.claims import Claim
from firstseen.rules.barriers import has_key
from firstseen.rules.changes import is_overtaken
from firstseen.stream.admin.barriers import LATE_READING, Barriers, undoing_barriers
from firstseen.stream.admin.pipeline import Kept, StoredPipeline
from firstseen.stream.admin.search import Search, Sighting
from firstseen.stream.journal.histories import Event, latest_time, standing
from firstseen.stream.journal.horizon import needed_since

State = Literal["live", "expired", "forgotten", "replaced", "republished"]
Outcome = Literal["kept", "forgotten", "cleared", "expired", "never_kept", "not_published", "too_old"]


@dataclass(frozen=True)
class Keeping:
    """One time that a key was kept."""

    key: str
    record: Kept
    state: State
    """`replaced` is for mode `changes`: by a later state, or by a tombstone. A `republished` copy has no claim."""

    forgotten_at: int | None
    warm_up: bool
    """The record was claimed before the pipeline's start, and not published by it."""

    undone_by: str | None = None
    """The place of a barrier, or a late reading, after which the next copy is published."""


@dataclass(frozen=True)
class KeyStory:
    outcome: Outcome
    """`too_old` is for a key that is in neither the journal, which has been trimmed, nor the topics."""

    known_since: int | None
    """The journal holds every record that was kept since then. None if it holds all since the start."""

    unprocessed: int
    """The input offsets that are yet to be decided."""

    kept: list[Keeping] = field(default_factory=list)
    key_parts: str = ""
    """What the pipeline's key is made of."""

    records: list[Sighting] | None = None
    """The key's records in the input and the output. None if those were not read."""


def explain_key(
    pipeline: StoredPipeline,
    parts: Sequence[str],
    since_ms: int | None = None,
    advance: Callable[[int], None] = lambda records: None,
) -> KeyStory:
    """The topics are read if the journal may have lost the key, or from `since_ms` if that is given."""
    keys = set(pipeline.keys_for(parts))
    marks, sources = dict(pipeline.ledger.read_marks()), pipeline.catalog.sources
    since = needed_since(pipeline.settings, pipeline.horizon())
    barriers = Barriers(pipeline.settings, lambda _, barrier: any(has_key(barrier, key) for key in keys))
    history = pipeline.histories(lambda entry: list(keys.intersection(entry.keys)), 0, barriers.add)
    kept: list[Keeping] = []
    alive: dict[int, tuple[bytes, Claim]] = {}
    for key, events in history.items():
        live = set(map(id, standing(events)))
        for event, copies in _keepings(events):
            last = (event, *copies)[-1]
            state: State = "live" if last.made[1] >= since else "expired"
            if id(last) not in live:
                state = "replaced" if last.forgotten_at is None else "forgotten"
            record = pipeline.describe(event.claim, latest_time([event, *copies], event.value))
            keeping = Keeping(describe_key(key), record, state, last.forgotten_at, event.kind == "warm-up")
            if is_overtaken(event.value):  # the same record's state, written again
                kept = kept[:-1] if kept and kept[-1].record == record else kept
                keeping = replace(keeping, undone_by=LATE_READING)
            elif state == "live":
                alive[len(kept)] = key, event.claim
            kept.append(keeping)
        if pipeline.settings.mode.claims_keys:
            kept += _republished(pipeline, key, events, barriers)
    if alive and barriers.any_exist:
        undone = undoing_barriers(pipeline, alive.values())
        for index, (_, claim) in alive.items():
            kept[index] = replace(kept[index], undone_by=undone[claim])
    kept.sort(key=lambda each: each.record.time)

    ends, starts = pipeline.cluster.ends(sources), pipeline.cluster.starts(sources)
    unprocessed = sum(
        max(ends[at] - (marks[source].offset if source in marks else starts[at]), 0) for at, source in sources.items()
    )
    complete_since, states = journal_reach(pipeline), {each.state for each in kept}
    records = None
    if (since_ms is not None or (complete_since is not None and not kept)) and not pipeline.cannot_identify:
        records = Search(pipeline, since_ms or 0, advance).sightings(keys, pipeline.settings, pipeline.identity)
    outcome: Outcome
    if "live" in states:
        outcome = "kept"
    elif any(_ends_in_tombstone(events) for events in history.values()):
        outcome = "cleared"
    elif not kept and complete_since is None:
        outcome = "never_kept"
    elif not kept and not any(each.fate == "published" for each in records or ()):
        outcome = "not_published" if records else "too_old"
    else:
        outcome = "forgotten" if "forgotten" in states else "expired"
    return KeyStory(outcome, complete_since, unprocessed, kept, pipeline.identity.key_names, records)


def _keepings(events: list[Event]) -> list[tuple[Event, list[Event]]]:
    """Each kept record, with the copies that have prolonged its claim. Those name it once its own entry is trimmed."""
    found: list[tuple[Event, list[Event]]] = []
    copies: dict[bytes, list[Event]] = {}
    for event in events:
        if event.kind in ("kept", "warm-up") or (event.kind == "copy" and event.value not in copies):
            found.append((event, copies.setdefault(event.value, [])))
        elif event.kind == "copy":
            copies[event.value].append(event)
    return found


def _republished(pipeline: StoredPipeline, key: bytes, events: list[Event], barriers: Barriers) -> list[Keeping]:
    claimed = {event.claim.position for event in events if event.value}
    claims = sorted(Claim.of(each) for own in barriers.by_name.values() for each in own if has_key(each, key))
    return [
        Keeping(describe_key(key), replace(pipeline.describe(claim), until=claim.time), "republished", None, False)
        for claim in claims
        if claim.position not in claimed
    ]


def _ends_in_tombstone(events: list[Event]) -> bool:
    return [event.kind for event in events if event.kind != "forget"][-1:] == ["cleared"]


def journal_reach(pipeline: StoredPipeline) -> int | None:
    """The time since which no entry has been trimmed, or None if none ever was. Ask after reading the journal."""
    ledger = pipeline.ledger
    rebuilt_since = ledger.generation().since
    if rebuilt_since is not None and rebuilt_since <= ledger.creation().horizon:
        rebuilt_since = None
    ledger.read_marks()
    if ledger.last_trim.snapshot:
        return max(ledger.last_trim.snapshot_at + 1, rebuilt_since or 0)
    if not ledger.journal_start():
        return rebuilt_since
    shared = [epoch.shared_settings for epoch in ledger.epochs(0, ledger.newest_epoch())]
    trimmed_to = pipeline.horizon() - min(
        int(shared_settings["window"] + shared_settings["grace"]) for shared_settings in shared
    )
    return max(trimmed_to, rebuilt_since or trimmed_to)
