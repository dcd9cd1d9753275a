"""Finding the copies that have prolonged the claims of published records, under --sliding."""

from collections.abc import Sequence

from firstseen.model.copies import Outermost
from firstseen.model.records import Identities
from firstseen.state.formats import Entry


class PastCopies:
    """Give it each partition's records in order. Without these, a key that never stopped firing would seem silent."""

    def __init__(self, window_ms: int) -> None:
        self._window_ms = window_ms
        self._spans: dict[bytes, tuple[bytes, int, int]] = {}  # the last published row, and from when to when

    def entry(self, found: Identities, rows: list[bytes], published: Sequence[bool]) -> Entry | None:
        window, copies = self._window_ms, Outermost(self._window_ms)
        for key, row, time, is_published in zip(found.keys, rows, found.times, published):
            if key and is_published:
                self._spans[key] = row, time, time
            elif key in self._spans:
                original, earliest, latest = self._spans[key]
                if earliest - window < time < latest + window:
                    self._spans[key] = original, min(earliest, time), max(latest, time)
                    copies.add([(key, row, time, original)])
        keys, stored = copies.stored()
        return Entry(kind="copies", epoch=0, at=0, keys=keys, rows=stored) if keys else None
