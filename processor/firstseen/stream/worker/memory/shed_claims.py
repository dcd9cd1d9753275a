"""The claims and barriers that were shed from Redis, as one worker has read them from the journal."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

from firstseen.errors import Unavailable
from firstseen.model.claims import Candidates, source_and_offset
from firstseen.rules.barriers import BARRIER_BYTES, offset_of
from firstseen.settings import FOREVER
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.journal import standing_entries
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.journal.shedding import follows, last_shed
from firstseen.stream.worker.memory.claim_index import ClaimIndex
from firstseen.stream.worker.memory.shortage import Census
from firstseen.stream.worker.pipeline import Pipeline

_MOST_UNINDEXED = 100_000


class ShedClaims:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._start_over()

    def _start_over(self) -> None:
        self.shed = 0
        """The epoch before which all claims have been read."""
        self.line = 0
        """The journal offset up to which they have been read."""
        self.census = Census(self._pipeline.settings)
        self._index = ClaimIndex(self._pipeline.settings.window)
        self._barriers = ClaimIndex(FOREVER, BARRIER_BYTES)
        self._unindexed: dict[bytes, bytes] = {}  # barriers, so that a row which is often deleted is indexed seldom
        self._made_until = 0
        self._forgets: list[Entry] = []
        self._borrowed: dict[bytes, set[bytes]] = {}
        self._unshed: list[Entry] = []

    def __len__(self) -> int:
        return len(self._index)

    def catch_up(self, epoch: int, since_ms: int, waiting: Waiting) -> None:
        """Read what Redis may lack in this epoch. It takes time only after a shed, and can be resumed if cut short."""
        ledger = self._pipeline.ledger
        shed = last_shed(ledger, epoch)
        if shed < self.shed:
            self._start_over()
        while shed != self.shed:
            ledger.pin_journal(epoch, max(since_ms, 1))
            start = ledger.journal_start()
            try:
                self._read(shed, since_ms, waiting)
            except Unavailable:
                if ledger.journal_start() == start:  # or else a worker trimmed what was about to be read
                    raise
        self.expire(since_ms)

    def expire(self, since_ms: int) -> None:
        if self._index:
            self._index.expire(since_ms)
            if not self._index:
                self.census, self._forgets = Census(self._pipeline.settings), []
        if self._barriers:
            self._barriers.expire(since_ms)
        if self._unshed and self._unshed[0].at < since_ms:
            self._unshed = [entry for entry in self._unshed if entry.at >= since_ms]

    def near(self, candidates: Candidates) -> Entry | None:
        """Rule *look-up*: the shed claims that these records could be copies of, to be put back before they are judged.

        Redis then gives every verdict as if nothing had been shed. In particular, a record's own claim still wins.
        """
        found = self._index.near(candidates.keys, candidates.times) if self._index and candidates.keys else ()
        return _borrowed(sorted(found)) if found else None

    def latest_barriers(self, names: Sequence[bytes], in_redis: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Rule *shed-barriers*: Redis's answer, with the shed ones. Those are committed, so before every batch."""
        if self._barriers:
            for barrier, name in self._barriers.near(names, [0] * len(names)):
                _keep_later(in_redis, name, barrier)
        return in_redis

    def never_shed(self) -> Iterator[Entry]:
        """Rule *keep-borrowed*: what a restore must load from below the line, since no look-up stands in for it."""
        yield from self._unshed
        if claims := [(row, key) for key, rows in self._borrowed.items() for row in sorted(rows)]:
            yield _borrowed(claims)

    def _read(self, shed: int, since_ms: int, waiting: Waiting) -> None:
        def unread() -> Iterator[Entry]:
            for offset, entry in self._pipeline.ledger.placed_entries(since_ms, waiting, self.line):
                if follows(entry, shed):
                    return
                yield entry
                if entry.kind != "forget":  # one at the very end may void later claims too, so a restore must see it
                    self.line = offset + 1

        earlier = list(self._forgets)  # they may void claims that were in flight
        for entry in islice(standing_entries(chain(earlier, unread())), len(earlier), None):
            self._add(entry)
        self._index_barriers()
        self.shed = shed
        self._drop_decided()

    def _add(self, entry: Entry) -> None:
        self._made_until = max(self._made_until, entry.at)
        if entry.kind == "forget":
            self._forgets.append(entry)
            self._index.forget(entry.keys)
            for key in entry.keys:
                self._borrowed.pop(key, None)
        elif entry.kind == "barriers":
            for name, barrier in zip(entry.keys, entry.rows):
                _keep_later(self._unindexed, name, barrier)
            if len(self._unindexed) >= _MOST_UNINDEXED:
                self._index_barriers()
        elif entry.kind not in ("claims", "warm-up"):
            self._unshed.append(entry)
        elif entry.borrowed:
            for key, row in zip(entry.keys, entry.rows):
                if self._is_undecided(row):
                    self._borrowed.setdefault(key, set()).add(row)
        elif entry.keys:
            self.census.add(entry.keys, self._index.add(entry.keys, entry.rows, entry.at))

    def _index_barriers(self) -> None:
        if self._unindexed:
            self._barriers.add(list(self._unindexed), list(self._unindexed.values()), self._made_until)
            self._unindexed = {}

    def _drop_decided(self) -> None:
        left = ((key, set(filter(self._is_undecided, rows))) for key, rows in self._borrowed.items())
        self._borrowed = {key: rows for key, rows in left if rows}

    def _is_undecided(self, row: bytes) -> bool:
        source, offset = source_and_offset(row)
        mark = self._pipeline.ledger.marks.get(source)
        return mark is None or offset >= mark.offset


def _keep_later(barriers: dict[bytes, bytes], name: bytes, barrier: bytes) -> None:
    if name not in barriers or offset_of(barrier) >= offset_of(barriers[name]):
        barriers[name] = barrier


def _borrowed(claims: list[tuple[bytes, bytes]]) -> Entry:
    """A store adds a borrowed claim beside all that its key has, and removes none of those."""
    rows, keys = map(list, zip(*claims))
    return Entry(kind="claims", epoch=0, at=0, keys=keys, rows=rows, borrowed=True)
