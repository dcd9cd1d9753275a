"""For each mode, how a worker holds the keys that were shed from Redis, and how a batch gets the ones that it needs."""

import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from firstseen.errors import Unavailable
from firstseen.model.claims import CLAIM_BYTES, Candidates, times_of
from firstseen.model.copies import COPY_BYTES, Outermost, original_of
from firstseen.stream.entries import Claims, Copies, Entry
from firstseen.stream.journal.horizon import needed_since
from firstseen.stream.worker.memory.claim_index import NO_DISK, ClaimIndex
from firstseen.stream.worker.memory.shortage import Census
from firstseen.stream.worker.pipeline import Pipeline

MOST_UNINDEXED = 100_000
_KEYS_A_QUERY = 999  # the most parameters that every build of SQLite takes
_CACHE_KIB = 32 * 1024


class ShedIndex(ABC):
    """It is given the journal's committed entries in their order, except for barriers."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.census = Census(pipeline.settings)

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def add(self, entry: Entry) -> None: ...

    @abstractmethod
    def forget(self, keys: Sequence[bytes]) -> None: ...

    def finish_reading(self, since_ms: int) -> None:  # noqa: B027
        """All that was shed has been added, and look-ups come next."""

    @abstractmethod
    def look_up(self, candidates: Candidates, caught_up: int) -> Entry | None:
        """Get these records ready to be judged, and return what must be put back into Redis for that, if anything.

        `caught_up` is the earliest such time among the marks of this worker's partitions.
        """

    def expire(self, since_ms: int) -> None:  # noqa: B027
        """Free what was journalled before then, as far as that is quick."""

    def anchor(self, copies: Copies) -> Iterator[Copies]:
        """Split copies that count only beside their originals. Those whose original was shed are no longer borrowed."""
        yield copies


class FirstIndex(ShedIndex):
    """Mode `first`. The claims near a batch are put back, and Redis then judges as if nothing had been shed."""

    _value_bytes = CLAIM_BYTES

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._index = ClaimIndex(pipeline.settings.window, self._value_bytes)

    def __len__(self) -> int:
        return len(self._index)

    def add(self, entry: Entry) -> None:
        self.census.add(entry.keys, self._index.add(entry.keys, entry.values, entry.at))

    def forget(self, keys: Sequence[bytes]) -> None:
        self._index.forget(keys)

    def look_up(self, candidates: Candidates, caught_up: int) -> Entry | None:
        """A shed claim lapses when it would have in Redis. Or it would outlive a barrier that came after it."""
        if not (self._index and candidates.keys):
            return None
        found = self._index.near(candidates.keys, candidates.times, needed_since(self._pipeline.settings, caught_up))
        return self._to_put_back(found) if found else None

    def expire(self, since_ms: int) -> None:
        if self._index:
            self._index.expire(since_ms)
            if not self._index:
                self.census = Census(self._pipeline.settings)

    def _to_put_back(self, found: Collection[tuple[bytes, bytes]]) -> Entry:
        return Claims.borrowing(found)


class SlidingIndex(FirstIndex):
    """Under --sliding, the index holds the earliest and the latest copy in each window. A claim is its own copy."""

    _value_bytes = COPY_BYTES

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._unindexed = Outermost(pipeline.settings.window)
        self._made_at: dict[tuple[bytes, bytes, int], int] = {}  # by key, original and window: its last entry's time

    def add(self, entry: Entry) -> None:
        copies = entry.values if entry.value_bytes == COPY_BYTES else [claim + claim for claim in entry.values]
        self._unindexed.add_stored(entry.keys, copies)
        for period in self._periods(entry.keys, copies):
            self._made_at[period] = max(entry.at, self._made_at.get(period, 0))
        if len(self._made_at) >= MOST_UNINDEXED:
            self._flush()

    def forget(self, keys: Sequence[bytes]) -> None:
        self._flush()
        super().forget(keys)

    def finish_reading(self, since_ms: int) -> None:
        self._flush()

    def anchor(self, copies: Copies) -> Iterator[Copies]:
        self._flush()
        originals = list(map(original_of, copies.values))
        held = {(original_of(copy), key) for copy, key in self._index.near(copies.keys, times_of(originals))}
        return copies.split_borrowed([claim not in held for claim in zip(originals, copies.keys)])

    def _flush(self) -> None:
        keys, copies = self._unindexed.stored()
        if keys:
            made_at = [self._made_at[period] for period in self._periods(keys, copies)]
            latest = dict(zip(keys, self._index.add(keys, copies, made_at).tolist()))
            self.census.add(list(latest), np.array(list(latest.values())))
        self._unindexed, self._made_at = Outermost(self._pipeline.settings.window), {}

    def _periods(self, keys: Sequence[bytes], copies: Sequence[bytes]) -> Iterator[tuple[bytes, bytes, int]]:
        window = self._pipeline.settings.window
        return zip(keys, map(original_of, copies), (time // window for time in times_of(copies)))

    def _to_put_back(self, found: Collection[tuple[bytes, bytes]]) -> Entry:
        copies, keys = map(list, zip(*sorted(found)))
        return Copies(epoch=0, at=0, keys=keys, values=copies)


class ChangesIndex(ShedIndex):
    """Mode `changes`. Each entity's last state lies in a temporary database, and counts wherever Redis has none.

    Nothing is put back, so an entity takes room in Redis again only once it changes.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)
        self._database = sqlite3.connect("")  # a file with no name, made only once the cache is full
        self._database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._database.execute("CREATE TABLE states (key BLOB PRIMARY KEY, state BLOB, at INTEGER) WITHOUT ROWID")
        self._count = self._made_until = 0

    def __len__(self) -> int:
        return self._count

    def add(self, entry: Entry) -> None:
        with self._transaction() as database:
            states_at = ((key, state, entry.at) for key, state in zip(entry.keys, entry.values))
            database.executemany("INSERT OR REPLACE INTO states VALUES (?, ?, ?)", states_at)
        self._made_until, states = max(self._made_until, entry.at), list(filter(None, entry.values))
        self.census.add(entry.keys, np.array(times_of(states), np.int64), sum(map(len, states)))

    def forget(self, keys: Sequence[bytes]) -> None:
        with self._transaction() as database:
            database.executemany("DELETE FROM states WHERE key = ?", zip(keys))

    def finish_reading(self, since_ms: int) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM states WHERE at < ? OR state = x''", (since_ms,))
            [self._count] = database.execute("SELECT count(*) FROM states").fetchone()

    def look_up(self, candidates: Candidates, caught_up: int) -> None:
        """Rule *newer-state*: a shed state counts only while any later state of its entity is sure to be in Redis.

        That holds for those made within a window of `caught_up`, since the epoch ends a grace period after it. An
        older one is more than a window before every record that is yet to be read, so the promise does not need it.
        """
        if self._count:
            candidates.shed_states = partial(self._states, caught_up - self._pipeline.settings.window)

    def expire(self, since_ms: int) -> None:
        if self._count and self._made_until < since_ms:
            self.finish_reading(since_ms)
            self.census = Census(self._pipeline.settings)

    def _states(self, made_after: int, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._transaction() as database:
            for first in range(0, len(keys), _KEYS_A_QUERY - 1):
                some = keys[first : first + _KEYS_A_QUERY - 1]
                query = f"SELECT key, state FROM states WHERE at > ? AND key IN ({','.join('?' * len(some))})"
                found.update(database.execute(query, (made_after, *some)))
        return found

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._database:
                yield self._database
        except sqlite3.OperationalError as error:
            raise Unavailable(NO_DISK.format(cause=error)) from None
