"""What the rules for changelogs remember of a partition from one batch to the next.

A worker commits this with the partition's mark, and `Deduplicator` saves it with its claims. It is a stored format.
"""

import msgspec


class Delete(msgspec.Struct, frozen=True):
    """A Debezium delete event, whose tombstone comes next."""

    name: bytes = msgspec.field(name="row")
    """The `barrier_name` of its Kafka key."""

    key: bytes


class Run(msgspec.Struct, frozen=True, array_like=True):
    """The latest changes that one connector has sent with one log position. See `firstseen.rules.runs`."""

    connector: int
    position: int
    """The connector and the position are stored as hashes, so that no record can make a mark large."""

    changes: tuple[tuple[int, int], ...]
    """The hash of each change's key and that of its table row, oldest first."""

    overflowed: bool
    """Whether the run has had more changes than those."""

    highest_original: int
    """The highest offset at which any change of the run was first kept."""

    binlog_file: int
    binlog_position: int
    """The furthest that the connector has come in that file during the run."""


class Lookback(msgspec.Struct, frozen=True, omit_defaults=True):
    """A partition that is no changelog, and has had no tombstone, needs none of this."""

    barrier: int = -1
    """The offset of the last barrier of any Kafka key."""

    barrier_at: int = 0
    """When that barrier was stored, by the clock that expires claims."""

    latest: int = 0
    """The latest Kafka timestamp."""

    newest_change: int = 0
    """The latest time at which the database made any of the changes so far."""

    newest_withheld: int = 0
    """The latest time at which the database made a change that was not published, such as a dead letter."""

    after_copy: bool = False
    """Whether the last record had the key of an earlier one."""

    delete: Delete | None = None
    """The last record, if that was a delete event."""

    runs: tuple[Run, ...] = ()
    """One for each connector that writes to the partition."""


NO_LOOKBACK = Lookback()


def expired(lookback: Lookback | None, before: int) -> Lookback | None:
    """The lookback as it is stored. A barrier from before that time is left out: the older claims are gone."""
    if lookback and lookback.barrier >= 0 and lookback.barrier_at < before:
        lookback = msgspec.structs.replace(lookback, barrier=-1, barrier_at=0)
    return None if lookback == NO_LOOKBACK else lookback


def with_shorter_runs(lookback: Lookback, changes: int) -> Lookback:
    """Remember at most so many changes of each run. That can repeat a change, and cannot lose one."""
    runs = (
        msgspec.structs.replace(run, changes=run.changes[-changes:], overflowed=True)
        if len(run.changes) > changes
        else run
        for run in lookback.runs
    )
    return msgspec.structs.replace(lookback, runs=tuple(runs))
