"""What was shed from Redis, as one worker has read it from the journal: claims or states, and barriers."""

from collections.abc import Iterator, Sequence

from firstseen.errors import Unavailable
from firstseen.rules.barriers import BARRIER_BYTES, offset_of
from firstseen.settings import FOREVER
from firstseen.stream.entries import Entry
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.journal.replay import Replay
from firstseen.stream.journal.shedding import is_after_shed, last_shed
from firstseen.stream.worker.memory.claim_index import ClaimIndex
from firstseen.stream.worker.memory.indexes import MOST_UNINDEXED, ShedIndex
from firstseen.stream.worker.pipeline import Pipeline


class ShedClaims:
    def __init__(self, pipeline: Pipeline, new_index: type[ShedIndex], ignored: tuple[type[Entry], ...]) -> None:
        self._pipeline, self._new_index, self._ignored = pipeline, new_index, ignored
        self._marks_read_in = -1  # an epoch
        self._start_over()

    def _start_over(self) -> None:
        self.index = self._new_index(self._pipeline)
        self.read_to = 0
        """The journal offset up to which the entries have been read. A restore loads only those that follow."""
        self._shed = 0  # the epoch before which all entries have been read
        self._barriers = ClaimIndex(FOREVER, BARRIER_BYTES)
        self._unindexed: dict[bytes, bytes] = {}  # barriers, so that a row which is often deleted is indexed seldom
        self._made_until = 0
        self.replay = self.new_replay()

    def new_replay(self) -> Replay:
        return Replay(self._pipeline.ledger, self._pipeline.settings.window, self._ignored)

    def catch_up(self, epoch: int, since_ms: int, waiting: Waiting) -> None:
        """Read what Redis may lack in this epoch. It takes time only after a shed, and can be resumed if cut short."""
        ledger = self._pipeline.ledger
        shed = last_shed(ledger, epoch)
        if shed and epoch != self._marks_read_in:
            ledger.pin_marks(max(self._pipeline.horizon.latest, 1))
            self._pipeline.read_marks(waiting)
            if self._is_behind_snapshot():
                self._start_over()
            self._marks_read_in = epoch
        if shed < self._shed:
            self._start_over()
        while shed != self._shed:
            ledger.pin_journal(epoch, max(since_ms, 1))
            start, snapshot = ledger.journal_start(), ledger.last_trim.snapshot
            if self._is_behind_snapshot():
                self._start_over()
            try:
                self._read(shed, since_ms, waiting)
            except Unavailable:
                if ledger.journal_start() == start:  # or else a worker trimmed what was about to be read
                    raise
            if ledger.last_trim.snapshot != snapshot:
                self._start_over()
        self.expire(since_ms)

    def expire(self, since_ms: int) -> None:
        self.index.expire(since_ms)
        if self._barriers:
            self._barriers.expire(since_ms)

    def latest_barriers(self, names: Sequence[bytes], in_redis: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """Rule *shed-barriers*: Redis's answer, with the shed ones. Those are committed, so before every batch."""
        if self._barriers:
            for barrier, name in self._barriers.near(names, [0] * len(names)):
                _keep_later(in_redis, name, barrier)
        return in_redis

    def _is_behind_snapshot(self) -> bool:
        """Rule *shed-snapshot*: a snapshot has no tombstones, so it cannot bring an index from before its cut up to
        date. Nor can a restore then tell Redis of the entities that were deleted between the two."""
        trim = self._pipeline.ledger.last_trim
        return bool(trim.snapshot) and self.read_to < trim.offset

    def _read(self, shed: int, since_ms: int, waiting: Waiting) -> None:
        ledger = self._pipeline.ledger

        def unread() -> Iterator[Entry]:
            for offset, entry in ledger.placed_entries(since_ms, waiting, self.read_to):
                if is_after_shed(entry, shed):
                    return
                yield entry
                # A `forget` at the very end may void later claims too, so a restore must see it.
                if entry.follows_its_epoch:
                    self.read_to = offset + 1

        for entry in self.replay.committed(unread()):
            self._made_until = max(self._made_until, entry.at)
            entry.apply_to(self)
        for copies in self.replay.take_borrowed_copies(since_ms):
            for anchored in self.replay.hold_borrowed(self.index.anchor(copies)):
                self.index.add(anchored)
        self._index_barriers()
        self.index.finish_reading(since_ms)
        self._shed, self.read_to = shed, max(self.read_to, ledger.trimmed)

    def add_claims(self, entry: Entry) -> None:
        self.index.add(entry)

    add_copies = add_states = add_claims

    def add_barriers(self, entry: Entry) -> None:
        for name, barrier in zip(entry.keys, entry.values):
            _keep_later(self._unindexed, name, barrier)
        if len(self._unindexed) >= MOST_UNINDEXED:
            self._index_barriers()

    def delete(self, keys: Sequence[bytes]) -> None:
        self.index.forget(keys)

    def _index_barriers(self) -> None:
        if self._unindexed:
            self._barriers.add(list(self._unindexed), list(self._unindexed.values()), self._made_until)
            self._unindexed = {}


def _keep_later(barriers: dict[bytes, bytes], name: bytes, barrier: bytes) -> None:
    if name not in barriers or offset_of(barrier) >= offset_of(barriers[name]):
        barriers[name] = barrier
