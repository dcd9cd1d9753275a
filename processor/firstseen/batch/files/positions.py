"""Numbering the rows of all the files of a run, like offsets in one partition."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from firstseen.batch.files.batch import FileBatch, Numbers
from firstseen.model.claims import CLAIMS, pack_claims, source_and_offset


class Positions:
    """A row's position is its line plus its file's base, the last position before that file. 0 is an earlier run."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._bases: list[int] = []
        self._end = 0

    def add(self, batch: FileBatch) -> None:
        self._bases += [self._end] * (batch.records.partitions[0] + 1 - len(self._bases))
        self._end = self._bases[-1] + batch.records.offsets[-1]

    def base(self, batch: FileBatch) -> int:
        return self._bases[batch.records.partitions[0]]

    def claims(self, batch: FileBatch) -> list[bytes]:
        """The claim that each row would make."""
        records = batch.records
        if records.partitions[0]:
            offsets = list(map(self.base(batch).__add__, records.offsets))
            records = replace(records, partitions=[0] * len(records), offsets=offsets)
        return pack_claims(records, batch.identities, {records.topics[0]: 0})

    def file_and_line(self, position: int) -> tuple[int, int]:
        number = bisect_left(self._bases, position) - 1
        return number, position - self._bases[number]

    def describe(self, position: int) -> str:
        if not position:
            return "an earlier run"
        number, line = self.file_and_line(position)
        return f"{self._names[number]}:{line}"


def positions_in(claims: Iterable[bytes]) -> Numbers:
    positions: Numbers = np.frombuffer(b"".join(claims), CLAIMS)["place"]
    return positions


def position_in(claim: bytes) -> int:
    return source_and_offset(claim)[1]
