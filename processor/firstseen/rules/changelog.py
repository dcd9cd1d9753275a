"""The state machine that keeps one partition of a changelog right through replays. It does no I/O and reads no clock.

Readers fold a changelog into a table, where the last record of each Kafka key wins. Say that an insert was published,
and then a tombstone, and that a replay now sends the insert again. The claims call it a duplicate, but the row is gone,
and only this copy can bring it back. So a published record that undoes the earlier ones of its Kafka key is a barrier,
and these rules overrule the claims:

- *barrier*: a copy is published if its original lies before a barrier of its Kafka key, and is then a barrier itself.
  So once one record of a replay comes out, all the later ones of that row do, and the row ends as it did before.
- *any-row*: a change with a null Kafka key, such as a truncate, may touch every row. As a barrier it is one for the
  whole partition, and any row's barrier is one for it.
- *straddle*: a kept record that may be a copy whose claim has expired, or was never made, is a barrier too.
- *same-run*: a change that the database may have made twice is published, as a barrier. See `firstseen.rules.runs`.
"""

from collections.abc import Container, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace

from firstseen.model.claims import CLAIM_BYTES, UNKNOWN_PARTITION, Claim, same_source, source_and_offset, time_of
from firstseen.model.records import Change, Identities, Records
from firstseen.rules.barriers import barrier_name, barrier_of, follows, has_key, offset_of, tombstone_key
from firstseen.rules.lookback import Delete, Lookback
from firstseen.rules.runs import CHANGES_REMEMBERED, Runs
from firstseen.rules.window import within_window

Barriers = Mapping[bytes | None, bytes]
"""The last barrier of some of one partition's Kafka keys. That of None is the barrier for every row."""


@dataclass(frozen=True, slots=True)
class Policy:
    window_ms: int
    sliding: bool
    is_table: bool
    """Whether readers are known to fold the partition into a table. If not, barriers begin only at a tombstone."""

    has_kafka_keys: bool = True
    """False for files, where a missing Kafka key does not mean that the table has no primary key."""

    changes_remembered: int = CHANGES_REMEMBERED


@dataclass(frozen=True, slots=True)
class Claimed:
    """A batch, of any number of partitions, after its keys were claimed. Records are known by their indexes."""

    records: Records
    keys: Sequence[bytes | None]
    claims: Sequence[bytes]
    """The claim that each record would make."""

    changes: Sequence[Change | None]
    now: int
    originals: Mapping[int, bytes] = field(default_factory=dict)
    """The claim that each duplicate met. It is empty where the store does not know its originals."""

    withheld: Container[int] = ()
    """The records that stay out of the output whatever these rules say, such as dead letters."""

    republished: Container[int] = ()
    dropped: Container[int] = ()
    """When a window is rebuilt: the records that are known to have come out as barriers, and to have been copies."""


@dataclass(slots=True)
class Step:
    """What some records of one partition have led to."""

    barriers: list[tuple[bytes | None, bytes]] = field(default_factory=list)
    """Each new barrier with its Kafka key, in order."""

    overruled: dict[int, bytes | None] = field(default_factory=dict)
    """The duplicates that are published after all, with None, or that are copies of a barrier, with its claim."""

    def applied_to(self, originals: dict[int, bytes]) -> None:
        for index, original in self.overruled.items():
            if original is None:
                del originals[index]
            else:
                originals[index] = original


def key_tombstones(
    records: Records, found: Identities, sources: Iterable[int], deletes: MutableMapping[int, Delete | None]
) -> Identities:
    """Give the tombstone that follows a Debezium delete a key of its own, so that a replay repeats neither.

    `sources` has each record's partition. `deletes` has each partition's `Lookback.delete`, and is brought up to date.
    """
    keys = list(found.keys)
    for index, (source, kafka_key, change) in enumerate(zip(sources, records.keys, found.changes)):
        delete = deletes.get(source)
        if delete and records.values[index] is None and delete.name == barrier_name(source, kafka_key):
            keys[index] = tombstone_key(delete.key)
        deletes[source] = change and _as_delete(source, kafka_key, keys[index], change)
    return replace(found, keys=keys)


def _as_delete(source: int, kafka_key: bytes | None, key: bytes | None, change: Change) -> Delete | None:
    if change.operation == "d" and key and kafka_key is not None:
        return Delete(barrier_name(source, kafka_key), key)
    return None


class Changelog:
    """One partition. It changes nothing but itself, so a worker makes a new one for each batch, from the lookback.

    `barriers` must cover None, and the Kafka keys of the duplicates that it will read.
    """

    def __init__(self, policy: Policy, source: int, lookback: Lookback, barriers: Barriers) -> None:
        self.policy, self._source, self._barriers = policy, source, dict(barriers)
        self._last_barrier, self._barrier_at = lookback.barrier, lookback.barrier_at
        self._latest, self._newest_change = lookback.latest, lookback.newest_change
        self._newest_withheld, self._after_copy = lookback.newest_withheld, lookback.after_copy
        self._delete, self._runs = lookback.delete, Runs(lookback.runs, policy.changes_remembered)

    def advance(self, batch: Claimed, indexes: Sequence[int], arrived_after: int = 0) -> Step:
        """Read these records of a batch, which are the partition's next ones.

        Where the partition is no table, it is enough to give the tombstones and the duplicates. `arrived_after` is a
        time before the records reached Kafka, if one is known.
        """
        self._batch, self._step, is_table = batch, Step(), self.policy.is_table
        values, timestamps = batch.records.values, batch.records.timestamps
        for index in indexes:
            key, original, timestamp = batch.keys[index], batch.originals.get(index), timestamps[index]
            change = batch.changes[index] if batch.changes else None
            made_again = bool(key and change and change.position and self._is_made_again(index, key, change, original))
            if index in batch.withheld:
                is_barrier = False
                self._newest_withheld = max(self._newest_withheld, change.made_at if change else 0)
            elif index in batch.dropped:
                is_barrier = False
            elif original is not None:
                is_barrier = self._overrules(index, original, made_again)
            elif not key:  # a tombstone, or a record of which nothing shows that it is new
                is_barrier = is_table or values[index] is None
            elif values[index] is None and batch.changes:
                is_barrier = self._after_copy  # its delete came out before, perhaps with a tombstone and a row after it
            else:
                # Sent again under its old timestamp, a record can outlive its claim with nothing newer near it.
                now = timestamp if timestamp >= self._latest else max(self._latest, arrived_after)
                is_barrier = is_table and self._straddles(index, change, now)
            if is_barrier or index in batch.republished:
                self._add_barrier(index, change)
            self._after_copy = original is not None or index in batch.dropped or (bool(key) and index in batch.withheld)
            if timestamp > self._latest:  # but one wrong clock must not make all later records old
                self._latest = timestamp if timestamp < batch.now else max(self._latest, batch.now)
            if change and change.made_at > self._newest_change:
                self._newest_change = change.made_at
        if batch.changes:
            self._delete = change and _as_delete(self._source, batch.records.keys[index], key, change)
        return self._step

    def lookback(self) -> Lookback:
        """All that the next batch needs to know, besides the barriers."""
        if not self.policy.is_table:
            return Lookback(self._last_barrier, self._barrier_at, runs=self._runs.stored())
        return Lookback(
            barrier=self._last_barrier,
            barrier_at=self._barrier_at,
            latest=self._latest,
            newest_change=self._newest_change,
            newest_withheld=self._newest_withheld,
            after_copy=self._after_copy,
            delete=self._delete,
            runs=self._runs.stored(),
        )

    def _straddles(self, index: int, change: Change | None, now: int) -> bool:
        """Rule *straddle*: whether a kept record may be an old change that is sent again, and has no claim."""
        if change and change.made_at:  # one that is newer than all before it cannot have been sent before
            expired_until = min(now - self.policy.window_ms, self._newest_change)
            return change.made_at <= max(expired_until, self._newest_withheld)
        return time_of(self._batch.claims[index]) <= now - self.policy.window_ms

    def _is_made_again(self, index: int, key: bytes, change: Change, original: bytes | None) -> bool:
        """Rule *same-run*: whether a change with the key of an earlier one may be new all the same."""
        claim, table_row = self._batch.claims[index], self._batch.records.keys[index]
        has_twins = table_row is None and self.policy.has_kafka_keys and change.operation != "t"
        if not self.policy.has_kafka_keys and change.operation == "c":
            table_row = key  # in a file, all that is known is that two different inserts are of two rows
        first = claim if original is None else original
        offset = source_and_offset(first)[1] if same_source(first, claim) else -1
        again = self._runs.meet(change, key, table_row, offset or -1, has_twins=has_twins)
        # With no Kafka key, the identical rows of one transaction may be spread over the topic's partitions.
        return again or (has_twins and offset < 0 and _may_be_in_sister_partition(first, claim))

    def _overrules(self, index: int, original: bytes, made_again: bool) -> bool:
        """Say whether a duplicate must be published."""
        needed = None if made_again else self._standing_original(index, original)
        if needed != original:
            self._step.overruled[index] = needed
        return needed is None

    def _standing_original(self, index: int, original: bytes) -> bytes | None:
        """Rules *barrier* and *any-row*: the published record that a duplicate repeats, unless it was undone since."""
        batch = self._batch
        claim, kafka_key = batch.claims[index], batch.records.keys[index]
        barriers = [each for each in map(self._barriers.get, {kafka_key, None}) if each]
        barriers = [each for each in barriers if follows(offset_of(each), original, claim)]
        # A barrier holds no claim, so the next copy of the same change finds its original here.
        if own := [each for each in barriers if self._is_copy_of(index, each)]:
            barriers.remove(latest := max(own, key=offset_of))
            original = latest[:CLAIM_BYTES]
        offsets = [offset_of(each) for each in barriers]
        if kafka_key is None and batch.changes:
            offsets.append(self._last_barrier)
        return None if any(follows(offset, original, claim) for offset in offsets) else original

    def _is_copy_of(self, index: int, barrier: bytes) -> bool:
        claim = self._batch.claims[index]
        if same_source(barrier, claim) and offset_of(barrier) >= offset_of(claim):
            return False  # a consumer of `Deduplicator` has gone back, so what it made of that barrier may be lost
        near = self.policy.sliding or within_window(time_of(barrier), time_of(claim), self.policy.window_ms)
        return near and has_key(barrier, self._batch.keys[index] or b"")

    def _add_barrier(self, index: int, change: Change | None) -> None:
        kafka_key = self._batch.records.keys[index]
        if kafka_key is not None or change:  # with neither, a record changes no table
            self._barriers[kafka_key] = barrier = barrier_of(self._batch.claims[index], self._batch.keys[index])
            self._last_barrier, self._barrier_at = offset_of(barrier), self._batch.now
            self._step.barriers.append((kafka_key, barrier))


def _may_be_in_sister_partition(original: bytes, claim: bytes) -> bool:
    if not original:
        return True
    first, own = Claim.of(original), Claim.of(claim)
    return first.topic_checksum == own.topic_checksum and first.partition not in (own.partition, UNKNOWN_PARTITION)
