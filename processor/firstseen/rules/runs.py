"""Rule *same-run*: a log position need not name one change, so what looks like a copy may be a change made again.

A compressed MySQL transaction has one position for all its changes. If it sets a row from A to B, back to A, and to B,
the third event is byte for byte the first. A run is a partition's unbroken stretch of changes with one position, or
with one GTID. A change that was already met in its run is published if its row has had another change since.

A connector that crashes, and begins again inside the run that it was sending, looks the same, and may be repeated.
"""

from collections.abc import Iterable

from xxhash import xxh3_64_intdigest, xxh32_intdigest

from firstseen.model.records import Change
from firstseen.rules.lookback import Run

CHANGES_REMEMBERED = 100
"""How many of each run's latest changes are remembered. They are stored in a mark, at about 15 bytes each."""

_CONNECTORS_REMEMBERED = 100
_ANY_ROW = 0


class Runs:
    """The current run of each connector that writes to one partition."""

    def __init__(self, stored: Iterable[Run], changes_remembered: int) -> None:
        self._runs = {run.connector: _OpenRun.of(run) for run in stored}
        self._changes_remembered = changes_remembered

    def stored(self) -> tuple[Run, ...]:
        return tuple(run.stored(connector) for connector, run in self._runs.items())[-_CONNECTORS_REMEMBERED:]

    def meet(self, change: Change, key: bytes, table_row: bytes | None, original: int, *, has_twins: bool) -> bool:
        """Note a change, and say whether the database may have made it a second time.

        `table_row` is None for a change that may touch any row. `original` is the offset at which the change was first
        kept, or -1 if that is not known. `has_twins` says that identical rows may exist, each with this very change.
        """
        connector, position = xxh3_64_intdigest(change.connector), xxh3_64_intdigest(change.position)
        run = self._runs.pop(connector, None)
        if run is None or run.position != position:
            run = _OpenRun(position)
        self._runs[connector] = run
        if change.binlog_file and run.has_passed(change):
            return False
        name, row = xxh3_64_intdigest(key), _ANY_ROW if table_row is None else xxh32_intdigest(table_row) or 1
        if name not in run.changes:
            # A replay meets its originals in rising order, so only a step back can be a change that was forgotten.
            again = run.overflowed and original <= run.highest_original
        else:
            again = has_twins or run.has_changed_since(name, row)
        run.add(name, row, original, self._changes_remembered)
        return again


class _OpenRun:
    """A `Run` in the form that is quick to ask and to add to."""

    overflowed, highest_original, binlog_file, binlog_position, _count = False, -1, 0, 0, 0

    def __init__(self, position: int) -> None:
        self.position = position
        self.changes: dict[int, tuple[int, int]] = {}  # each one's table row, and when it was last met
        self._last_of_row: dict[int, int] = {}

    @classmethod
    def of(cls, stored: Run) -> "_OpenRun":
        run = cls(stored.position)
        for name, row in stored.changes:
            run.add(name, row, stored.highest_original, len(stored.changes))
        run.overflowed = stored.overflowed
        run.binlog_file, run.binlog_position = stored.binlog_file, stored.binlog_position
        return run

    def stored(self, connector: int) -> Run:
        changes = tuple((name, row) for name, (row, _) in self.changes.items())
        binlog = self.binlog_file, self.binlog_position
        return Run(connector, self.position, changes, self.overflowed, self.highest_original, *binlog)

    def add(self, name: int, row: int, original: int, limit: int) -> None:
        self._last_of_row[row] = self._count = self._count + 1
        self.changes.pop(name, None)
        self.changes[name] = row, self._count
        if original > self.highest_original:
            self.highest_original = original
        if len(self.changes) > limit:
            del self.changes[next(iter(self.changes))]
            self.overflowed = True

    def has_changed_since(self, name: int, row: int) -> bool:
        last = self._count if row == _ANY_ROW else max(self._last_of_row.get(each, 0) for each in (row, _ANY_ROW))
        return last > self.changes[name][1]

    def has_passed(self, change: Change) -> bool:
        """Note how far the connector has come, and say whether it was further before, which proves a replay."""
        file = xxh3_64_intdigest(change.binlog_file)
        if file == self.binlog_file and change.binlog_position < self.binlog_position:
            return True
        self.binlog_file, self.binlog_position = file, change.binlog_position
        return False
