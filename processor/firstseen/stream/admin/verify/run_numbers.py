"""Numbering the runs of a Debezium input as it is read. `runs.py` says what they are, and what they mean."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from firstseen.model.records import Change


@dataclass
class _Run:
    position: bytes
    number: int
    length: int = 0
    binlog: tuple[bytes, int] = (b"", 0)


class RunNumbers:
    """Give it each input log's records in order."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, bytes], _Run] = {}
        self._numbers = count(1)

    def columns(self, log: int, keys: Sequence[bytes | None], changes: Sequence[Change | None]) -> dict[str, object]:
        places = [
            self._place(log, change) if key and change and change.position else None
            for key, change in zip(keys, changes)
        ]
        return {"run": [place and place[0] for place in places], "in_run": [place and place[1] for place in places]}

    def _place(self, log: int, change: Change) -> tuple[int, int] | None:
        """None for a change from earlier in the binlog than the connector had come, which is a copy for certain."""
        run = self._runs.get((log, change.connector))
        if run is None or run.position != change.position:
            run = self._runs[log, change.connector] = _Run(change.position, next(self._numbers))
        if change.binlog_file == run.binlog[0] and change.binlog_position < run.binlog[1]:
            return None
        run.length, run.binlog = run.length + 1, (change.binlog_file, change.binlog_position)
        return run.number, run.length
