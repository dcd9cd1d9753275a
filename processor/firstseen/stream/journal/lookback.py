"""How the lookbacks that a rebuild or a recovery has found reach the marks. See `firstseen.rules.lookback`."""

from collections.abc import Mapping

import msgspec

from firstseen.rules.lookback import NO_LOOKBACK, Lookback, with_shorter_runs
from firstseen.stream.journal.formats import Mark

_CHANGES_IN_AN_EPOCH = 10_000  # about 150 KB


def with_barriers_of(lookback: Lookback | None, other: Lookback | None) -> Lookback | None:
    """Return the first lookback, with the last barrier of either."""
    if not (lookback and other):
        return lookback or other
    barrier, at = max(lookback.barrier, other.barrier), max(lookback.barrier_at, other.barrier_at)
    return msgspec.structs.replace(lookback, barrier=barrier, barrier_at=at)


def with_lookbacks(marks: Mapping[int, Mark], lookbacks: Mapping[int, Lookback]) -> dict[int, Mark]:
    """Return those of the marks whose partition has one of these lookbacks, each with its own.

    They all go into one epoch's record, so with many partitions each run is cut shorter than a mark would have it.
    """
    changes = _CHANGES_IN_AN_EPOCH // max(1, sum(len(lookback.runs) for lookback in lookbacks.values()))
    return {
        source: msgspec.structs.replace(marks[source], lookback=with_shorter_runs(lookback, max(1, changes)))
        for source, lookback in lookbacks.items()
        if source in marks and lookback != NO_LOOKBACK
    }


def as_rebuilt(mark: Mark, rebuilt: Mark | None) -> Mark:
    """Return a mark with the lookback that the last rebuild found for it.

    Only workers write marks, so a rebuild leaves its lookbacks in its epoch. They hold until the mark's offset moves.
    """
    if rebuilt is None or rebuilt.offset != mark.offset:
        return mark
    return msgspec.structs.replace(mark, lookback=with_barriers_of(rebuilt.lookback, mark.lookback))
