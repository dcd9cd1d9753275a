"""Reading an earlier row of JSON Lines again, so that payloads are compared by value only where their bytes differ.

Parsing all of every row would be the larger part of a run, and nearly every copy has its original's very bytes.
"""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from firstseen.batch.engine.lookup import Outcome
from firstseen.batch.files.batch import FileBatch, Numbers
from firstseen.batch.files.documents import row_bounds
from firstseen.batch.files.positions import positions_in
from firstseen.batch.files.source import Source
from firstseen.identity import Identity


@dataclass(slots=True)
class _Block:
    source: Source
    offset: int
    size: int
    bounds: Sequence[int] = ()
    """Where its rows start and end. That is found out only once one of them is wanted."""


class Rereader:
    """For a run whose fingerprints are those of the rows' bytes."""

    def __init__(self, sources: Sequence[Source], identity: Identity) -> None:
        self._sources, self._identity = sources, identity
        self._blocks: list[_Block] = []
        self._first_positions = array("q")

    def add(self, batch: FileBatch, base: int) -> None:
        """Note where a batch lies in its file. Its positions are `base` plus its lines."""
        source = self._sources[batch.records.partitions[0]]
        first_line, offset, size = batch.block or (batch.records.offsets[0], 0, 0)
        self._blocks.append(_Block(source, len(source.bom) + offset, size))
        self._first_positions.append(base + first_line)

    def true_conflicts(self, batch: FileBatch, outcome: Outcome) -> list[int]:
        """Those of the conflicts that also differ from their originals by value, or whose originals cannot be read."""
        positions, which = np.unique(
            positions_in(map(outcome.originals.__getitem__, outcome.conflicts)), return_inverse=True
        )
        theirs = np.array(self._identity.fingerprints_of_values(list(self._rows_at(positions))))
        ours = self._identity.fingerprints_of_values(list(map(batch.records.values.__getitem__, outcome.conflicts)))
        conflicts: list[int] = np.array(outcome.conflicts)[theirs[which] != ours].tolist()
        return conflicts

    def _rows_at(self, positions: Numbers) -> Iterator[bytes]:
        """Yield the rows at these rising positions. One that cannot be read again is empty."""
        firsts = np.array(self._first_positions)
        numbers = np.searchsorted(firsts, positions, "right") - 1
        wanted = zip(map(self._blocks.__getitem__, numbers.tolist()), (positions - firsts[numbers]).tolist())
        for source, group in groupby(wanted, lambda pair: pair[0].source):
            pairs, rows = list(group), []
            with suppress(OSError, IndexError), open(source.name, "rb", buffering=0) as file:
                for block, index in pairs:
                    if not block.bounds:
                        file.seek(block.offset)
                        block.bounds = array("I", row_bounds(file.read(block.size)))
                    file.seek(block.offset + (start := block.bounds[index]))
                    rows.append(file.read(block.bounds[index + 1] - start).strip())
            yield from rows + [b""] * (len(pairs) - len(rows))
