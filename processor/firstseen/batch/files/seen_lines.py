"""Dropping repeated lines when no setting asks for more, so that a digest of each line is all that is kept."""

from collections.abc import Collection
from io import BytesIO
from itertools import compress

from firstseen.batch.engine.digests import DigestTable, digests_of
from firstseen.batch.files.source import without_ending


class SeenLines:
    def __init__(self) -> None:
        self._table = DigestTable()

    def keep_new(self, block: bytes) -> tuple[bytes, int, int]:
        """Return the lines of a block that were never seen, how many lines it has, and how many are new."""
        lines = BytesIO(block).readlines()
        if b"\r" in block or not block.endswith(b"\n"):
            firsts: dict[bytes, bytes] = {}
            for line in lines:
                firsts.setdefault(without_ending(line) + b"\n", line)
            kept = list(compress(firsts.values(), self._add(firsts)))
        else:
            distinct = dict.fromkeys(lines)
            kept = list(compress(distinct, self._add(distinct)))
        return b"".join(kept), len(lines), len(kept)

    def _add(self, distinct: Collection[bytes]) -> bytes:
        """Return a byte for each line that says whether it is new."""
        return self._table.add(digests_of(distinct))[1].tobytes()
