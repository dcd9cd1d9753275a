"""How much a reader asks of a broker in one fetch.

The client keeps one fetch in flight for each broker, so its size is the most that a round trip carries. But the client
unpacks a whole answer at once, and zstd can make that five thousand times as large. So a reader starts with a size that
is safe for any input, and raises it only while it waits for the network and the answers are small in memory.
"""

import math
import time
from collections.abc import Callable

SAFE_BYTES = 60 * 1024
_LARGEST_BYTES = 16 * 2**20
_GROWTH = 4
_MOST_UNPACKED_BYTES = 48 * 2**20
_WAITS_BEFORE_GROWING = 3


class FetchSize:
    def __init__(self, size: int, fixed_for_s: float, on_growth: Callable[[], None]) -> None:
        """It does not grow for `fixed_for_s` from the first record."""
        self.bytes, self._fixed_for_s, self._on_growth = size, fixed_for_s, on_growth
        self._first_record_at = math.inf
        self._unpacked_bytes = 0
        self._waits = 0

    def note_taken(self, unpacked_bytes: int) -> None:
        """Records that take this much memory were taken from the client's queue."""
        self._unpacked_bytes += unpacked_bytes
        self._first_record_at = min(self._first_record_at, time.monotonic())

    @property
    def may_be_full(self) -> bool:
        """Whether enough has come, since the queue was last empty, for this size to have cut an answer short."""
        return self._unpacked_bytes >= self.bytes // 2

    def note_empty_queue(self, *, behind: bool) -> bool:
        """Return whether the size has grown. All that was taken since the last call counts as one answer."""
        has_room = self._unpacked_bytes * _GROWTH <= _MOST_UNPACKED_BYTES and self.bytes * _GROWTH <= _LARGEST_BYTES
        self._waits = self._waits + 1 if behind and has_room else 0
        self._unpacked_bytes = 0
        if self._waits < _WAITS_BEFORE_GROWING or time.monotonic() < self._first_record_at + self._fixed_for_s:
            return False
        self.bytes, self._waits = self.bytes * _GROWTH, 0
        self._on_growth()
        return True
