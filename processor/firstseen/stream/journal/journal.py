"""Replaying the journal. A restore and the commands that look into a pipeline all learn here what a `forget` voids."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from firstseen.errors import Unavailable
from firstseen.model.claims import Claim, time_of
from firstseen.model.copies import original_of
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.ledger import Ledger


class Replayed(NamedTuple):
    entry: Entry
    forgotten_at: int | None = None
    """Set for claims that are void from the start: they were made before a `forget`, and journalled after it."""


def replay(entries: Iterable[Entry]) -> Iterator[Replayed]:
    """Yield the entries to apply in order, where a `forget` voids whatever came before it for its keys."""
    forgotten: dict[bytes, tuple[int, int]] = {}
    for entry in entries:
        made = (entry.epoch, entry.at)
        if entry.kind == "forget":
            forgotten |= {key: max(made, forgotten.get(key, made)) for key in entry.keys}
        if entry.kind == "forget" or forgotten.keys().isdisjoint(entry.keys):
            yield Replayed(entry)
            continue
        # A batch in flight journals its claims after a `forget` that came later than they did.
        parts: dict[int | None, list[int]] = {}
        for index, key in enumerate(entry.keys):
            void = key in forgotten and made <= forgotten[key]
            parts.setdefault(forgotten[key][1] if void else None, []).append(index)
        yield from (Replayed(entry.only(indexes), at) for at, indexes in parts.items())


def standing_entries(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The entries less the claims that are void from the start. Whoever applies them deletes a `forget`'s keys."""
    return (entry for entry, forgotten_at in replay(entries) if forgotten_at is None)


@dataclass(slots=True)
class Event:
    """What one entry says of one key."""

    kind: Literal["kept", "warm-up", "borrowed", "copy", "cleared", "forget"]
    made: tuple[int, int]
    """The epoch, and Redis's time."""

    row: bytes = b""
    """A claim's row or an entity's state. A tombstone, which is `cleared`, and a `forget` have none."""

    forgotten_at: int | None = None
    copy_time: int | None = None
    """Under --sliding: the time of a dropped copy. The row is then its original's, and may be `borrowed`."""

    @property
    def claim(self) -> Claim:
        return Claim.of(self.row)

    @property
    def time(self) -> int:
        """Records within a window of this are dropped."""
        return self.claim.time if self.copy_time is None else self.copy_time


def key_histories(
    ledger: Ledger,
    select: Callable[[Entry], Iterable[bytes]],
    since_ms: int = 0,
    on_barriers: Callable[[Entry], None] = lambda entry: None,
) -> dict[bytes, list[Event]]:
    """Return, in the journal's order, the events of the keys that `select` picks from each entry."""
    while True:
        start = ledger.journal_start()
        histories: dict[bytes, list[Event]] = {}
        try:
            for entry, forgotten_at in replay(ledger.entries(since_ms)):
                if entry.kind == "barriers":
                    on_barriers(entry)
                elif chosen := set(select(entry)):
                    _add_events(histories, entry, chosen, forgotten_at)
            return histories
        except Unavailable:
            if ledger.journal_start() == start:  # or else a worker trimmed what was about to be read
                raise


def forgotten_keys(ledger: Ledger) -> Iterable[bytes]:
    return key_histories(ledger, lambda entry: entry.keys if entry.kind == "forget" else ())


def standing(events: list[Event], changes: bool) -> list[Event]:
    """The events that records of this key are still judged against."""
    if changes:
        events = [event for event in events if event.kind != "forget"][-1:]
    return [event for event in events if event.kind in ("kept", "warm-up", "copy") and event.forgotten_at is None]


def latest_time(events: list[Event], row: bytes) -> int:
    """The time of this claim's record or, under --sliding, of its latest copy."""
    return max((event.time for event in events if event.row == row), default=time_of(row))


def _add_events(histories: dict[bytes, list[Event]], entry: Entry, chosen: set[bytes], void_at: int | None) -> None:
    made = (entry.epoch, entry.at)
    for key, row in zip(entry.keys, entry.rows or [b""] * len(entry.keys)):
        if key not in chosen:
            continue
        events = histories.setdefault(key, [])
        if entry.kind == "forget":
            for event in events:
                if event.row and event.forgotten_at is None:
                    event.forgotten_at = entry.at
            events.append(Event("forget", made))
        elif entry.kind == "copies":
            events.append(
                Event("borrowed" if entry.borrowed else "copy", made, original_of(row), void_at, time_of(row))
            )
        elif entry.kind == "warm-up":
            events.append(Event("warm-up", made, row, void_at))
        else:
            kind: Literal["borrowed", "kept", "cleared"] = (
                "borrowed" if entry.borrowed else "kept" if row else "cleared"
            )
            events.append(Event(kind, made, row, void_at if row else None))
