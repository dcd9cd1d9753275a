"""--hold: keeping batches back for a moment, so that the best of a key's copies can claim it first.

Only the order of claiming changes. Every copy is still judged in Redis, where an existing claim wins, and published in
the order of the offsets. The marks do not cover what is held, so a crash only has it read again.

Two copies compete if their Kafka timestamps are within the hold, or their stream times are. A record's stream time is
the latest timestamp in its partition so far. It follows the time of arrival even where one producer's clock is slow.
"""

import math
import operator
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from firstseen.model.claims import Candidates, source_and_offset, times_of
from firstseen.model.records import Rank, Records
from firstseen.rules.window import within_window
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.ports import Fetched, Partition, now_ms
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.order.fetched import OrderTools
from firstseen.stream.worker.order.patience import Patience

MOST_RECORDS = 100_000
MOST_BYTES = 64 * 2**20
_MOST_LEADERS = 16  # or a key that floods its partition would have every copy judged twice
_READ_ALONE_AFTER_S = 1  # by then, the reader is evidently busy with another partition's backlog
_LOOK_AGAIN_S = 0.02  # while a batch is due, and waits for copies that have yet to be fetched

_Name = tuple[bytes | None, str, int]
"""A key, a topic and a partition."""


@dataclass(slots=True)
class _Contest:
    """A key's copies in one partition, from the first until the hold is over."""

    number: int
    """The first copy's number among all the records that were held."""

    timestamp: int
    stream_time: int
    time: int
    leaders: list[tuple[Rank, bytes]]
    """The rank and claim of the best copy so far, then of the best after that one, and so on. If an earlier record's
    window ends during the hold, the best copy may be its duplicate, and the next of these is the one to publish."""

    contested: dict[int, tuple[bytes, "_Contest"]]
    """Where to enter this contest if its order of claiming comes to matter: `contested` of its first copy's batch."""

    ahead: int = 0
    """How many of the leaders claim ahead of their turn. The order of the offsets is right for the others."""

    def claim_ahead(self, key: bytes) -> None:
        self.ahead = len(self.leaders)
        self.contested[self.number] = key, self


@dataclass(slots=True)
class _HeldBatch:
    batch: Batch
    first_number: int
    due: float
    size: int
    stream_times: dict[Partition, int]
    """The stream time of the batch's last record in each partition."""

    opened: list[tuple[_Name, _Contest]] = field(default_factory=list)
    contested: dict[int, tuple[bytes, _Contest]] = field(default_factory=dict)
    """By number, with their keys: the contests that began here and whose order of claiming matters."""


class NoHold:
    def clear(self) -> None:
        """Forget what is held, which will be read again."""

    def next_due_s(self) -> float:
        return math.inf

    def awaited(self, catalog: Catalog) -> int | None:
        """The source to read now, before the hold has to give up on the copies that Kafka has there."""
        return None

    def exchange(self, catalog: Catalog, batch: Batch, everything: bool) -> Iterator[Batch]:
        """Take a batch, and yield those that may be judged now."""
        yield batch


class Hold(NoHold):
    """Batches leave whole and in order, each once the copies that may follow its records have been read."""

    def __init__(self, tools: OrderTools) -> None:
        self._tools, self._clock, settings = tools, tools.clock, tools.pipeline.settings
        self._hold_ms, self._window_ms, self._grace_ms = settings.hold or 0, settings.window, settings.grace
        self._patience = Patience("a producer has left a transaction open")
        self._beats: Callable[[Rank, Rank], bool] = operator.ge if settings.keep == "last" else operator.gt
        self._held: deque[_HeldBatch] = deque()
        self.clear()

    def clear(self) -> None:
        while self._held:
            self._held.pop().contested.clear()
        self._contests: dict[_Name, _Contest] = {}
        self._tombstones: dict[_Name, deque[int]] = {}  # their numbers, by Kafka key
        self._stream_times: dict[Partition, int] = {}
        self._positions: dict[int, int] = {}
        self._ends: dict[Partition, int] = {}
        self._ends_read_at = self._looked_at = -math.inf
        self._numbered = self._size = 0

    def next_due_s(self) -> float:
        if not self._held:
            return math.inf
        left = self._held[0].due - self._clock.monotonic()
        return left if left > 0 else _LOOK_AGAIN_S

    def awaited(self, catalog: Catalog) -> int | None:
        if not self._held:
            return None
        oldest = self._held[0]
        if not self._is_full(0.5) and self._clock.monotonic() < oldest.due + _READ_ALONE_AFTER_S:
            return None
        return next((catalog.sources[partition] for partition in self._unread(catalog, oldest)), None)

    def exchange(self, catalog: Catalog, batch: Batch, everything: bool) -> Iterator[Batch]:
        now = self._clock.monotonic()
        if batch.positions or batch.is_last:
            self._add(batch, now)
        while self._held and (everything or self._is_full() or self._is_over(catalog, self._held[0], now)):
            yield self._release(self._held.popleft())

    def _is_full(self, share: float = 1) -> bool:
        return self._numbered - self._held[0].first_number > share * MOST_RECORDS or self._size > share * MOST_BYTES

    def _is_over(self, catalog: Catalog, held: _HeldBatch, now: float) -> bool:
        """Rule *hold-to-end*: the clock alone would not do, since a copy that Kafka has may be fetched much later."""
        if now < held.due:
            return not held.stream_times
        unread = self._unread(catalog, held)
        self._patience.note_wait(unread, now - max(self._looked_at, held.due))
        self._looked_at = now
        return not unread

    def _unread(self, catalog: Catalog, held: _HeldBatch) -> dict[Partition, int]:
        """The batch's partitions that may have unread copies from within the hold, each with how far it is read."""
        unpassed = [at for at, time in held.stream_times.items() if self._stream_times[at] - time <= self._hold_ms]
        if unpassed and self._ends_read_at < min(held.due, now := self._clock.monotonic()):
            ends = Fetched(positions=self._tools.pipeline.cluster.ends(self._stream_times))
            self._ends, self._ends_read_at = self._tools.goal.within(catalog, ends).positions, now
        read_to = {at: self._positions[catalog.sources[at]] for at in unpassed}
        unread = {at: offset for at, offset in read_to.items() if offset < self._ends.get(at, 0)}
        return {at: offset for at, offset in unread.items() if not self._patience.has_run_out(at, offset)}

    def _add(self, batch: Batch, now: float) -> None:
        records = batch.records
        partitions = list(zip(records.topics, records.partitions))
        stream_times = self._advance(partitions, records.timestamps)
        last = dict(zip(partitions, stream_times))
        held = _HeldBatch(batch, self._numbered, now + self._hold_ms / 1000, records.size(), last)
        self._held.append(held)
        self._positions |= batch.positions
        self._numbered += len(records)
        self._size += held.size
        for index in batch.tombstones:
            self._tombstones.setdefault(_kafka_name(records, index), deque()).append(held.first_number + index)
        self._enter(held, stream_times)

    def _advance(self, partitions: list[Partition], timestamps: list[int]) -> list[int]:
        """Return each record's stream time. A timestamp far in the future is ignored, or it would stop that time."""
        latest, believed, times = self._stream_times, now_ms(self._clock) + self._grace_ms, []
        for partition, timestamp in zip(partitions, timestamps):
            time = latest.setdefault(partition, -1)
            if time < timestamp <= believed:
                time = latest[partition] = timestamp
            times.append(time)
        return times

    def _enter(self, held: _HeldBatch, stream_times: list[int]) -> None:
        """Enter each record in its key's contest, or open one."""
        batch, records, keys = held.batch, held.batch.records, held.batch.keys
        if batch.dead_letters:  # one that claimed would take its copies with it
            keys = [None if index in batch.dead_letters else key for index, key in enumerate(keys)]
        contests, hold_ms, window_ms, beats = self._contests, self._hold_ms, self._window_ms, self._beats
        names, opened, contested = zip(keys, records.topics, records.partitions), held.opened, held.contested
        columns = (
            count(held.first_number),
            keys,
            names,
            records.timestamps,
            stream_times,
            batch.times,
            batch.ranks,
            batch.claims,
        )
        for number, key, name, timestamp, stream_time, time, rank, claim in zip(*columns):
            if key is None:
                continue
            if contest := contests.get(name):
                if (
                    (stream_time - contest.stream_time <= hold_ms or abs(timestamp - contest.timestamp) <= hold_ms)
                    and within_window(time, contest.time, window_ms)
                    and not (self._tombstones and self._is_deleted_between(contest.number, number, held))
                ):
                    leaders, overtakes = contest.leaders, False
                    while leaders and beats(rank, leaders[-1][0]):
                        leaders.pop()
                        overtakes = True
                    if len(leaders) < _MOST_LEADERS:
                        leaders.append((rank, claim))
                    if overtakes:
                        contest.claim_ahead(key)
                    continue
                contest.claim_ahead(key)  # or the next contest's best would overtake it
            contests[name] = contest = _Contest(number, timestamp, stream_time, time, [(rank, claim)], contested)
            opened.append((name, contest))

    def _is_deleted_between(self, first: int, number: int, held: _HeldBatch) -> bool:
        """A record that follows its Kafka key's tombstone is news, and no rival of those before."""
        name = _kafka_name(held.batch.records, number - held.first_number)
        return name[0] is not None and any(first < at < number for at in self._tombstones.get(name, ()))

    def _release(self, held: _HeldBatch) -> Batch:
        batch, contests = held.batch, self._contests
        self._size -= held.size
        for name, contest in held.opened:
            if contests[name] is contest:
                del contests[name]
        for index in batch.tombstones:
            numbers = self._tombstones[name := _kafka_name(batch.records, index)]
            numbers.popleft()
            if not numbers:
                del self._tombstones[name]
        if held.contested:
            in_order = (held.contested[number] for number in sorted(held.contested))
            best = [(key, claim) for key, contest in in_order for _, claim in contest.leaders[: contest.ahead]]
            claims = [claim for _, claim in best]
            batch.best = Candidates([key for key, _ in best], claims, times_of(claims))
            batch.claims_to = self._claimed_ends(batch, claims)
            held.contested.clear()  # they refer to each other, and a worker seldom collects garbage
        return batch

    @staticmethod
    def _claimed_ends(batch: Batch, claims: list[bytes]) -> dict[int, int]:
        """Rule *claim-ahead*: Redis must know how far a partition has claims, in case those records vanish unread."""
        ends = dict(batch.positions)
        for source, offset in map(source_and_offset, claims):
            if offset >= ends[source]:
                ends[source] = offset + 1
        return ends


def _kafka_name(records: Records, index: int) -> _Name:
    return records.keys[index], records.topics[index], records.partitions[index]
