"""Which key settings, and which of the journal's entries, are in force. The epochs alone decide, read in order.

Kafka cannot make an append depend on what came before it. So whoever changes the keys appends anyway, and every reader
applies the same two rules:

- A rebuilt window counts only if no other work has begun an epoch since the rebuild's fence.
- Any other epoch that names other key settings was begun by a worker that had yet to learn of a change.

An epoch that does not count is read as having the settings of the one before it. Nobody works in it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from firstseen.stream.journal.formats import Entry, Epoch, Mark

REBUILDING = "rebuilding"
"""The reason of a rebuild's fence. These do not spoil each other, so of several rebuilds the first to end wins."""


@dataclass(frozen=True)
class Generation:
    """The claims that were made under one set of key settings."""

    attempts: tuple[str, ...] = ()
    """The creation or rebuild that began it, and any that added to it. Their entries were written ahead of it."""

    first_epoch: int = 0
    journal_offset: int = 0
    """None of its entries lies below."""

    since: int | None = None
    """If it was rebuilt: from which time on."""

    marks: Mapping[int, Mark] = field(default_factory=dict)
    """Those of its last rebuild."""

    def holds(self, entry: Entry) -> bool:
        return entry.attempt in self.attempts if entry.attempt else entry.epoch >= self.first_epoch


class EpochLog:
    def __init__(self) -> None:
        self.epochs: list[Epoch] = []
        self.generation = Generation()
        self._last_work = 0

    def add(self, epoch: Epoch) -> None:
        number, rebuilt = len(self.epochs), epoch.rebuilt
        if not number:
            self.generation = Generation((epoch.creation.attempt,) if epoch.creation else ())
        elif rebuilt and rebuilt.fence > self._last_work:
            if rebuilt.adds:
                self.generation = replace(self.generation, attempts=(*self.generation.attempts, rebuilt.attempt))
            else:
                self.generation = Generation((rebuilt.attempt,), number, rebuilt.journal_offset, rebuilt.since)
            self.generation = replace(self.generation, marks=rebuilt.marks)
        elif rebuilt or not same_settings(epoch.key_settings, self.epochs[-1].key_settings):
            last = self.epochs[-1]
            epoch = msgspec.structs.replace(
                epoch, key_settings=last.key_settings, shared_settings=last.shared_settings, rebuilt=None
            )
        if epoch.reason != REBUILDING:
            self._last_work = number
        self.epochs.append(epoch)


def same_settings(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """A setting that one release lacks counts as unset, so that adding a setting keeps old pipelines running."""
    return all((one.get(name) or None) == (other.get(name) or None) for name in one.keys() | other.keys())
