"""What the journal says of some keys: the truth that Redis is restored from, whatever the store."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from firstseen.errors import Unavailable
from firstseen.model.claims import Claim
from firstseen.state.formats import Entry
from firstseen.tools.pipeline import StoredPipeline


@dataclass(slots=True)
class Event:
    kind: Literal["kept", "warm-up", "borrowed", "cleared", "forget"]
    made: tuple[int, int]
    """The epoch, and Redis's time."""

    row: bytes = b""
    """A claim's row or an entity's state. A tombstone, which is `cleared`, and a `forget` have none."""

    forgotten_at: int | None = None

    @property
    def claim(self) -> Claim:
        return Claim.of(self.row)


def read_history(
    pipeline: StoredPipeline, select: Callable[[Entry], list[bytes]], since_ms: int = 0
) -> dict[bytes, list[Event]]:
    """Return, in the journal's order, the events of the keys that `select` picks from each entry."""
    journal = (pipeline.ledger.names.journal, 0)
    while True:
        start = pipeline.cluster.starts([journal])
        history: dict[bytes, list[Event]] = {}
        try:
            for entry in pipeline.ledger.entries(since_ms):
                if chosen := set(select(entry)):
                    _add(history, entry, chosen)
        except Unavailable:
            if pipeline.cluster.starts([journal]) == start:
                raise
            continue  # a worker trimmed what was about to be read
        for events in history.values():
            _void(events)
        return history


def standing(events: list[Event], changes: bool) -> list[Event]:
    """The events that records of this key are still judged against."""
    if changes:
        events = [event for event in events if event.kind != "forget"][-1:]
    return [event for event in events if event.kind in ("kept", "warm-up") and event.forgotten_at is None]


def _add(history: dict[bytes, list[Event]], entry: Entry, chosen: set[bytes]) -> None:
    made = (entry.epoch, entry.at)
    for key, row in zip(entry.keys, entry.rows or [b""] * len(entry.keys)):
        if key not in chosen:
            continue
        if entry.kind in ("forget", "warm-up"):
            event = Event("forget" if entry.kind == "forget" else "warm-up", made, row)
        else:
            event = Event("borrowed" if entry.borrowed else "kept" if row else "cleared", made, row)
        history.setdefault(key, []).append(event)


def _void(events: list[Event]) -> None:
    """As in a restore, a `forget` voids what is in front of it, and what a batch in flight journalled after it."""
    for place, forget in enumerate(events):
        if forget.kind == "forget":
            for index, event in enumerate(events):
                if event.row and event.forgotten_at is None and (index < place or event.made <= forget.made):
                    event.forgotten_at = forget.made[1]
