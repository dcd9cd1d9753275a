"""Which settings, and which of the journal's entries, are in force. The epochs alone decide, read in order.

Kafka cannot make an append depend on what came before it. So whoever changes the settings appends anyway, and every
reader applies the same two rules:

- Rule *not-overtaken*: a takeover, and the window that it rebuilt, count only if no other work has begun an epoch
  since its fence. That work may have published records that the rebuilt window lacks.
- Any other epoch that names other settings was begun by a worker that had yet to learn of a change.

An epoch that does not count is read as having the settings of the one before it. Nobody works in it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from firstseen.stream.entries import Entry
from firstseen.stream.journal.formats import Epoch, Mark, Rebuilt

REBUILDING = "rebuilding"
"""The reason of a takeover's fence. These do not spoil each other, so of several takeovers the first to end wins."""


@dataclass(frozen=True)
class Generation:
    """The claims that were made under one set of key settings."""

    attempts: tuple[str, ...] = ()
    """The creation or rebuild that began it, and any that added to it. Their entries were written ahead of it."""

    first_epoch: int = 0
    journal_offset: int = 0
    """All of its entries lie at this offset of the journal or later."""

    since: int | None = None
    """If it began with a rebuild, the time from which that rebuild read the published records."""

    marks: Mapping[int, Mark] = field(default_factory=dict)
    """The marks, with their lookbacks, that its last rebuild found."""

    def holds(self, entry: Entry) -> bool:
        return entry.attempt in self.attempts if entry.attempt else entry.epoch >= self.first_epoch


class EpochLog:
    def __init__(self) -> None:
        self.epochs: list[Epoch] = []
        self.generation = Generation()
        self._last_work = 0

    def add(self, epoch: Epoch) -> None:
        number, change = len(self.epochs), epoch.takeover or epoch.rebuilt
        if not number:
            self.generation = Generation((epoch.creation.attempt,) if epoch.creation else ())
        elif change and change.fence > self._last_work:
            if epoch.rebuilt:
                self._begin_generation(number, epoch.rebuilt)
        elif change or not _may_follow(epoch, self.epochs[-1]):
            last = self.epochs[-1]
            epoch = msgspec.structs.replace(
                epoch, key_settings=last.key_settings, shared_settings=last.shared_settings, rebuilt=None, takeover=None
            )
        if epoch.reason != REBUILDING:
            self._last_work = number
        self.epochs.append(epoch)

    def _begin_generation(self, number: int, rebuilt: Rebuilt) -> None:
        if rebuilt.adds:
            self.generation = replace(self.generation, attempts=(*self.generation.attempts, rebuilt.attempt))
        else:
            self.generation = Generation((rebuilt.attempt,), number, rebuilt.journal_offset, rebuilt.since)
        self.generation = replace(self.generation, marks=rebuilt.marks)


def last_to_change_redis(epochs: Sequence[Epoch]) -> int:
    """The number of the last of these epochs, less those of a takeover that leaves Redis's contents right."""
    number, takeover = len(epochs) - 1, epochs[-1].takeover
    if takeover and takeover.keeps_redis:
        number -= 1
        while epochs[number].reason == REBUILDING:
            number -= 1
    return number


def _may_follow(epoch: Epoch, last: Epoch) -> bool:
    """Up to release 0.2.0, which stored no `format_version`, any epoch could change the shared settings."""
    keeps_shared = same_settings(epoch.shared_settings, last.shared_settings)
    return same_settings(epoch.key_settings, last.key_settings) and (
        keeps_shared or "format_version" not in last.shared_settings
    )


def same_settings(one: dict[str, Any], other: dict[str, Any]) -> bool:
    """A setting that one release lacks counts as unset, so that adding a setting keeps old pipelines running."""
    return all((one.get(name) or None) == (other.get(name) or None) for name in one.keys() | other.keys())
