"""Replaying the journal. A restore, a worker's index of shed keys, a snapshot and every command read it through here.

(For a producer's replay of its records, see `firstseen.rules.changelog`.)

The ledger gives the committed entries in their order. Two things remain to be done with them:

- A `forget` voids its keys' earlier entries, and also those that were made before it but journalled after it.
- What is borrowed counts only after all the rest, and only if no `forget` has voided it by then.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from firstseen.model.claims import source_and_offset
from firstseen.model.copies import Outermost, original_of
from firstseen.stream.entries import Claims, Copies, Entry, Forget
from firstseen.stream.journal.formats import Mark
from firstseen.stream.journal.ledger import Ledger


class Replayed(NamedTuple):
    entry: Entry
    forgotten_at: int | None = None
    """Set for keys that never count: they were made before a `forget`, and journalled after it."""


class Forgets:
    """The keys that have been forgotten so far in one pass over the journal."""

    def __init__(self) -> None:
        self.latest: dict[bytes, tuple[int, int]] = {}
        """The epoch and time of each key's latest `forget`."""

    def sift(self, entries: Iterable[Entry]) -> Iterator[Replayed]:
        """Yield the entries, with the keys that never count set apart."""
        latest = self.latest
        for entry in entries:
            made = (entry.epoch, entry.at)
            if isinstance(entry, Forget):
                latest |= {key: max(made, latest.get(key, made)) for key in entry.keys}
                yield Replayed(entry)
            elif not latest or latest.keys().isdisjoint(entry.keys):
                yield Replayed(entry)
            else:
                parts: dict[int | None, list[int]] = {}
                for index, key in enumerate(entry.keys):
                    is_void = key in latest and made <= latest[key]
                    parts.setdefault(latest[key][1] if is_void else None, []).append(index)
                yield from (Replayed(entry.only(indexes), at) for at, indexes in parts.items())

    def standing(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield the entries less the keys that never count."""
        return (entry for entry, forgotten_at in self.sift(entries) if forgotten_at is None)


class Replay:
    """One pass over the journal, which may be continued. It goes by the marks as the ledger last read them."""

    def __init__(self, ledger: Ledger, window_ms: int, ignored: tuple[type[Entry], ...]) -> None:
        self._ledger, self._window_ms, self._ignored = ledger, window_ms, ignored
        self.forgets = Forgets()
        self._claims: dict[bytes, set[bytes]] = {}  # the borrowed ones, by key
        self._copies: dict[int, Outermost] = {}  # the borrowed ones, by the window in which they were journalled

    def committed(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Yield the entries to apply to an index, in their order. What is borrowed is held back."""
        for entry in self.forgets.standing(entries):
            if isinstance(entry, self._ignored):
                continue
            if isinstance(entry, Forget):
                self._forget(set(entry.keys))
            if isinstance(entry, Copies):
                yield from self.hold_borrowed(entry.split_borrowed(unsure_copies(entry, self._ledger.marks)))
            elif entry.borrowed:
                for key, claim in zip(entry.keys, entry.values):
                    if self._is_undecided(claim):
                        self._claims.setdefault(key, set()).add(claim)
            else:
                yield entry

    def borrowed_claims(self) -> list[tuple[bytes, bytes]]:
        """The claims that were held back, each with its key, whose records are yet to be decided.

        Once a record is decided, its own entry speaks for it.
        """
        left = ((key, set(filter(self._is_undecided, claims))) for key, claims in self._claims.items())
        self._claims = {key: claims for key, claims in left if claims}
        return [(claim, key) for key, claims in self._claims.items() for claim in claims]

    def borrowed_copies(self) -> Iterator[Copies]:
        """Rule *anchor*: a copy whose original may never be published counts only if that original's claim is loaded.

        Otherwise each copy would prolong the claim for the next, and a key that keeps firing would never come out.
        """
        for number, outermost in self._copies.items():
            keys, copies = outermost.stored()
            if keys:
                yield Copies(epoch=0, at=(number + 1) * self._window_ms - 1, keys=keys, values=copies, borrowed=True)

    def borrowed(self) -> Iterator[Entry]:
        """Rule *keep-borrowed*: all that was held back. No shed covers it, so every restore must be given it."""
        if claims := self.borrowed_claims():
            yield Claims.borrowing(claims)
        yield from self.borrowed_copies()

    def take_borrowed_copies(self, since_ms: int) -> list[Copies]:
        """Stop holding copies back, and return those that were journalled since then."""
        copies = [entry for entry in self.borrowed_copies() if entry.at >= since_ms]
        self._copies = {}
        return copies

    def hold_borrowed(self, copies: Iterable[Copies]) -> Iterator[Copies]:
        """Hold back those that are borrowed, and yield the others."""
        for entry in copies:
            if entry.borrowed:
                held = self._copies.setdefault(entry.at // self._window_ms, Outermost(self._window_ms))
                held.add_stored(entry.keys, entry.values)
            else:
                yield entry

    def _forget(self, keys: set[bytes]) -> None:
        for key in keys:
            self._claims.pop(key, None)
        for outermost in self._copies.values():
            outermost.remove(keys)

    def _is_undecided(self, claim: bytes) -> bool:
        source, offset = source_and_offset(claim)
        mark = self._ledger.marks.get(source)
        return mark is None or offset >= mark.offset


def unsure_copies(entry: Copies, marks: Mapping[int, Mark]) -> list[bool]:
    """An original that counted as decided may have been skipped, if its partition has passed over records since."""
    skipping = set() if entry.borrowed else {source for source, mark in marks.items() if mark.void_epoch >= entry.epoch}
    if not skipping:
        return [entry.borrowed] * len(entry.values)
    return [source_and_offset(original_of(copy))[0] in skipping for copy in entry.values]
