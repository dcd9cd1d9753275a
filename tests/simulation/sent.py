"""What the checker is told of a run: the records that were sent, and what the pipeline was set to promise."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tests.simulation.broker import Message


class Change(NamedTuple):
    """What a database did. Each record that tells of it, first or in a replay, has the same."""

    name: str
    row: str | None
    """None for a truncate."""

    state: str | None
    """None for a delete."""

    made: int
    shares_position: bool = False

    @property
    def position(self):
        """Changes that share it may look like copies of each other, once one in between has vanished."""
        return self.name.partition(".")[0]


@dataclass(eq=False, repr=False)
class Sent:
    serial: int
    key: str | None
    message: Message
    log: object
    """Stands for its partition. A recreated topic has other logs."""

    offset: int
    arrived: int
    change: Change | None = None

    excluded: bool = False
    """--only leaves it out."""

    withdrawn: bool = False
    """It was skipped, deleted or compacted away before it was decided, or is a dead letter."""

    deleted: bool = False
    """The input no longer has it."""

    behind: int = 0
    """The latest timestamp in front of it in its partition."""

    in_calm: bool = False
    """It was sent after the pipeline had got over the last fault."""

    leads: bool = False
    """It is the first of its key, or the best, in the only partition that has the key, so it must come out."""

    @property
    def time(self):
        return self.message.timestamp

    @property
    def is_unjudged(self):
        """Whether it is published whatever came before it. So is a tombstone, unless it is part of a change."""
        return self.key is None or self.excluded or (self.message.value is None and not self.change)

    def __repr__(self):
        content = f"{self.change.row}:{self.change.state}" if self.change else self.message.value
        return f"<#{self.serial} {self.key}={content} at {self.time % 10**6}, sent {self.arrived % 10**6}>"


@dataclass
class Forget:
    key: str
    decided: list[Sent]
    """The records of that key that were decided before the command began."""

    done: int | None = None
    """When it succeeded, if it did."""


@dataclass(frozen=True)
class Promise:
    mode: str
    windows: list[tuple[int, int | None]]
    """From when each window was in force. None is `forever`."""

    workers: int = 1
    bloom: bool = False
    compacted: bool = False
    forgets: Sequence[Forget] = ()
    set_aside: Container[int] | None = None
    """The serials in the conflicts topic, where a dropped record's content must be there or in the output."""

    rebuilt: bool = False
    input_was_cut: bool = False
    stand_ins: Sequence[int] | None = None
    """The serials of the tagged records or the tokens in the output, where duplicates are published as such."""

    sliding: bool = False
    tolerant: bool = False
    """Whether values are readings, which are the same within 0.01 `volts` and 0.5 `temp`."""

    def narrowest(self, since=0):
        return min(self._windows_since(since))

    def widest(self, since=0):
        """A Bloom filter's claim may reach for two windows."""
        return max(self._windows_since(since)) * (2 if self.bloom else 1)

    def _windows_since(self, time):
        ends = [start for start, _ in self.windows[1:]] + [math.inf]
        return [window or math.inf for (_, window), end in zip(self.windows, ends) if end > time]
