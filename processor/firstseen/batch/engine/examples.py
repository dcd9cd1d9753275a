"""A claim holds too little to say how a conflict differs from its original, so the latest batches are kept for that."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from firstseen.batch.engine.lookup import Outcome
from firstseen.model.records import Records

Documents = Callable[[int], Any]
"""Parses one record of a batch, by its index."""

_BYTES_MAX = 2**20
_RECORD_BYTES = 100  # besides its value
_PAIRS_MAX = 20


class Examples:
    def __init__(self) -> None:
        self._batches: deque[tuple[list[bytes], Documents, int]] = deque()
        self._bytes = 0

    def keep(self, rows: list[bytes], records: Records, documents: Documents) -> None:
        while self._bytes > _BYTES_MAX:
            self._bytes -= self._batches.popleft()[2]
        size = (records.longest + _RECORD_BYTES) * len(rows)  # at most
        self._batches.append((rows, documents, size))
        self._bytes += size

    def pairs(self, outcome: Outcome, documents: Documents) -> list[tuple[Any, Any]]:
        """Return some conflicts whose originals are in the latest batches, as pairs of parsed payloads."""
        wanted = {outcome.originals[index]: index for index in outcome.conflicts}
        found: Iterable[tuple[Any, Any]] = (
            (earlier(rows.index(claim)), documents(wanted[claim]))
            for rows, earlier, _ in self._batches
            for claim in sorted(wanted.keys() & rows)
        )
        return list(islice(found, _PAIRS_MAX))
