"""Noticing a table that was cut inside its last row, before that row is saved as a change and the rest as deleted.

The only sign is a missing line ending, and some programs never write the last one. So the state remembers how the
previous export ended.
"""

from firstseen.batch.engine.lookup import Outcome
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.grid import Grid
from firstseen.errors import FirstseenError


class CutCheck:
    """`ended_last_time` is None if the state does not say. An export that is `confirmed` is never refused."""

    def __init__(self, ended_last_time: bool | None, *, confirmed: bool) -> None:
        self._ended_last_time, self._confirmed = ended_last_time, confirmed
        self._is_short: dict[int, bool] = {}  # by the number of each file whose last row has no line ending
        self._has_rows = False
        self.doubt: str | None = None
        """Why keys that are absent may not really have gone, if there is a reason."""

    @property
    def ended(self) -> bool | None:
        """Whether the latest export ended its last row."""
        return not self._is_short if self._has_rows else self._ended_last_time

    def look(self, batch: FileBatch, width: int) -> None:
        """Call this for each batch as it is read."""
        if isinstance(batch.cells, Grid):
            self._has_rows = True
            if _is_open(batch):
                self._is_short[batch.records.partitions[0]] = bool(batch.cells.counts[-1] < width)

    def check(self, batch: FileBatch, outcome: Outcome) -> None:
        """Call this before the batch is written. A row that the state has, with the same content, is taken as whole."""
        is_short, last = self._is_short.get(batch.records.partitions[0]), len(batch.raw) - 1
        if is_short is None or self._confirmed or not _is_open(batch):
            return
        place = f"{batch.records.topics[last]}, line {batch.records.offsets[last]}"
        is_known = last in outcome.originals and last not in outcome.conflicts
        if not is_known and (is_short or self._ended_last_time):
            sign = "lacks some cells" if is_short else "the last export had one"
            raise FirstseenError(
                f"{place} has no line ending, and {sign}, so the export may be cut short. No state was saved. If it is "
                "whole, run again with --yes."
            )
        if self._ended_last_time or (self._ended_last_time is None and not is_known):
            self.doubt = f"{place} has no line ending, so the export may be cut short"


def _is_open(batch: FileBatch) -> bool:
    return not batch.raw[-1].endswith((b"\n", b"\r"))
