"""What the journal says of single keys, for the commands that look into a pipeline."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from firstseen.errors import Unavailable
from firstseen.model.claims import Claim, time_of
from firstseen.model.copies import original_of
from firstseen.stream.entries import Barriers, Copies, Entry, Forget, WarmUp
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.replay import Forgets


@dataclass(slots=True)
class Event:
    """What one entry says of one key."""

    kind: Literal["kept", "warm-up", "borrowed", "copy", "cleared", "forget"]
    made: tuple[int, int]
    """The epoch, and Redis's time."""

    value: bytes = b""
    """A claim or an entity's state. A tombstone, which is `cleared`, and a `forget` have none."""

    forgotten_at: int | None = None
    copy_time: int | None = None
    """Under --sliding: the time of a dropped copy. The value is then its original's claim, and may be `borrowed`."""

    replaces_earlier: bool = False
    """Whether it is an entity's state, of which only the last counts."""

    @property
    def claim(self) -> Claim:
        return Claim.of(self.value)

    @property
    def time(self) -> int:
        """Records within a window of this are dropped."""
        return self.claim.time if self.copy_time is None else self.copy_time


def key_histories(
    ledger: Ledger,
    select: Callable[[Entry], Iterable[bytes]],
    since_ms: int = 0,
    on_barriers: Callable[[Entry], None] = lambda entry: None,
    ignored: tuple[type[Entry], ...] = (),
) -> dict[bytes, list[Event]]:
    """Return, in the journal's order, the events of the keys that `select` picks from each entry."""
    while True:
        start = ledger.journal_start()
        histories: dict[bytes, list[Event]] = {}
        try:
            for entry, forgotten_at in Forgets().sift(ledger.entries(since_ms)):
                if isinstance(entry, Barriers):
                    on_barriers(entry)
                elif not isinstance(entry, ignored) and (chosen := set(select(entry))):
                    _add_events(histories, entry, chosen, forgotten_at)
            return histories
        except Unavailable:
            if ledger.journal_start() == start:  # or else a worker trimmed what was about to be read
                raise


def forgotten_keys(ledger: Ledger) -> Iterable[bytes]:
    return key_histories(ledger, lambda entry: entry.keys if isinstance(entry, Forget) else ())


def standing(events: list[Event]) -> list[Event]:
    """The events that records of this key are still judged against."""
    events = [event for event in events if event.replaces_earlier][-1:] or events
    return [event for event in events if event.kind in ("kept", "warm-up", "copy") and event.forgotten_at is None]


def latest_time(events: list[Event], value: bytes) -> int:
    """The time of this claim's record or, under --sliding, of its latest copy."""
    return max((event.time for event in events if event.value == value), default=time_of(value))


def _add_events(histories: dict[bytes, list[Event]], entry: Entry, chosen: set[bytes], void_at: int | None) -> None:
    made = (entry.epoch, entry.at)
    for key, value in zip(entry.keys, entry.values or [b""] * len(entry.keys)):
        if key not in chosen:
            continue
        events = histories.setdefault(key, [])
        if isinstance(entry, Forget):
            for event in events:
                if event.value and event.forgotten_at is None:
                    event.forgotten_at = entry.at
            events.append(Event("forget", made))
        elif isinstance(entry, Copies):
            events.append(
                Event("borrowed" if entry.borrowed else "copy", made, original_of(value), void_at, time_of(value))
            )
        elif isinstance(entry, WarmUp):
            events.append(Event("warm-up", made, value, void_at))
        else:
            kind: Literal["borrowed", "kept", "cleared"] = (
                "borrowed" if entry.borrowed else "kept" if value else "cleared"
            )
            events.append(Event(kind, made, value, void_at if value else None, replaces_earlier=entry.replaces_earlier))
