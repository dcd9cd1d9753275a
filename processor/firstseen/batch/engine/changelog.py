"""Applying `firstseen.rules.changelog` where there is no worker: in a consumer, and to a file of changes."""

import sys
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from firstseen.batch.engine.lookup import Lookup, Outcome
from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.state import Slot, State
from firstseen.identity.keys import SEPARATOR
from firstseen.identity.values import digest
from firstseen.model.claims import source_of
from firstseen.model.records import Identities, Records
from firstseen.rules.changelog import Changelog, Claimed, Policy, key_tombstones
from firstseen.rules.lookback import NO_LOOKBACK, Lookback, expired
from firstseen.rules.window import is_own
from firstseen.settings import FOREVER

_Partition = tuple[str, int]
_LOOKBACKS = msgspec.msgpack.Decoder(Lookback)


class ConsumerLookup(Lookup):
    """A batch of a consumer's messages. Barriers and lookbacks are saved in the state, like claims."""

    def __init__(
        self,
        state: State,
        rule: Rule,
        records: Records,
        found: Identities,
        rows: list[bytes],
        *,
        drops_redelivered: bool,
        eager_barriers: bool,
    ) -> None:
        """`eager_barriers` asks for every record's barriers with the claims, instead of for a few in a second call."""
        self.records = records
        self._policy = Policy(rule.window, rule.slides, is_table=bool(found.changes))
        self._partitions, self._now = list(zip(records.topics, records.partitions)), time.time_ns() // 1_000_000
        self._may_have_barriers = self._policy.is_table or records.keys.count(None) < len(records)
        also: set[Slot] = set()
        if self._policy.is_table:
            also, found = set(map(_lookback_slot, set(self._partitions))), self._with_keyed_tombstones(state, found)
        if self._may_have_barriers and eager_barriers:
            also |= self._barrier_slots(range(len(records)))
        names = [name for name, _ in also]
        super().__init__(state, rule, records, found, rows, drops_redelivered=drops_redelivered, also=names)
        # Only a record that may be dropped needs its barriers.
        if self._may_have_barriers and not eager_barriers and (self._found or len(set(found.keys)) < len(records)):
            seen = Counter([*found.keys, *(key for key, _ in self._found)])
            repeated = (index for index, key in enumerate(found.keys) if key and seen[key] > 1)
            if barriers := _find(state, self._barrier_slots(repeated)):
                self._found |= barriers
                self.rewind()

    def _with_keyed_tombstones(self, state: State, found: Identities) -> Identities:
        """A partition's saved lookback is needed for this only if its first record here is a tombstone."""
        first_values = dict(zip(reversed(self._partitions), reversed(self.records.values)))
        saved = _find(state, {_lookback_slot(partition) for partition, value in first_values.items() if value is None})
        sources = {partition: _source(partition) for partition in first_values}
        deletes = {source: _lookback(saved, partition).delete for partition, source in sources.items()}
        return key_tombstones(self.records, found, map(sources.__getitem__, self._partitions), deletes)

    def _barrier_slots(self, indexes: Iterable[int]) -> set[Slot]:
        return {_barrier_slot(self._partitions[at], name) for at in indexes for name in self._barrier_names(at)}

    def _barrier_names(self, index: int) -> set[bytes | None]:
        kafka_key = self.records.keys[index]
        return {kafka_key, None} if self._policy.is_table else {kafka_key} - {None}

    def _judge_first(self, indexes: Sequence[int], outcome: Outcome) -> None:
        super()._judge_first(indexes, outcome)
        records, found, originals = self.records, self.identities, outcome.originals
        values = map(records.values.__getitem__, indexes)  # the Faust operator judges a large batch one by one
        if not (self._may_have_barriers and (self._policy.is_table or originals or None in values)):
            return
        # A barrier in front of a record that is delivered again may have come out again too, so that is no original.
        met = {index: b"" if is_own(self.rows[index], claim) else claim for index, claim in originals.items()}
        batch = Claimed(records, found.keys, self.rows, found.changes, self._now, met)
        by_partition: defaultdict[_Partition, list[int]] = defaultdict(list)
        for index in indexes:
            if self._policy.is_table or index in originals or records.values[index] is None:
                by_partition[self._partitions[index]].append(index)
        for partition, own in by_partition.items():
            names = {name for index in own if index in originals for name in self._barrier_names(index)}
            barriers = {name: held for name in names if (held := self._held.get(_barrier_slot(partition, name)))}
            if not (self._policy.is_table or barriers or any(records.values[index] is None for index in own)):
                continue  # With no barrier, old or new, every duplicate stays one.
            changelog = Changelog(self._policy, _source(partition), _lookback(self._held, partition), barriers)
            # Claims expire by the clock here, however old the timestamps are that a replay carries.
            step = changelog.advance(batch, own, arrived_after=self._now)
            step.applied_to(originals)
            outcome.to_save |= {_barrier_slot(partition, name): barrier for name, barrier in step.barriers}
            if self._policy.is_table:
                left = expired(changelog.lookback(), self._now - self._rule.window - self._rule.grace)
                outcome.to_save[_lookback_slot(partition)] = msgspec.msgpack.encode(left or NO_LOOKBACK)


class FileChangelog:
    """The changes that one run of `pipe` reads, as one partition.

    A file has no Kafka keys, so any change may touch any row. Nothing of this is saved for the next run.
    """

    def __init__(self, rule: Rule, *, has_saved_state: bool) -> None:
        # Until a claim may have expired, no change is old enough to have outlived one.
        policy = Policy(FOREVER, rule.slides, is_table=True, has_kafka_keys=False, changes_remembered=sys.maxsize)
        self._changelog, self._window_ms = Changelog(policy, 0, NO_LOOKBACK, {}), rule.window
        self._claims_expire_from = 0 if has_saved_state else time.time_ns() // 1_000_000 + rule.window

    def overrule(self, records: Records, found: Identities, rows: list[bytes], outcome: Outcome) -> None:
        """Take out of the outcome the duplicates that must be written. Give it every batch, in order."""
        now, changelog = time.time_ns() // 1_000_000, self._changelog
        if now >= self._claims_expire_from:
            changelog.policy = replace(changelog.policy, window_ms=self._window_ms)
        # With no Kafka keys, a change that --only leaves out would be a barrier for all that it picks.
        changes = [None if index in found.excluded else change for index, change in enumerate(found.changes)]
        batch = Claimed(records, found.keys, rows, changes, now, outcome.originals)
        changelog.advance(batch, range(len(rows))).applied_to(outcome.originals)
        outcome.conflicts = [index for index in outcome.conflicts if index in outcome.originals]


def _source(partition: _Partition) -> int:
    return source_of(zlib.crc32(partition[0].encode()), partition[1])


def _lookback(held: dict[Slot, bytes], partition: _Partition) -> Lookback:
    saved = held.get(_lookback_slot(partition))
    return _LOOKBACKS.decode(saved) if saved else NO_LOOKBACK


def _find(state: State, slots: set[Slot]) -> dict[Slot, bytes]:
    return state.find([key for key, _ in slots], [0] * len(slots), (0,)) if slots else {}


# These names are a stored format. No record's key starts with a separator.


def _barrier_slot(partition: _Partition, kafka_key: bytes | None) -> Slot:
    name = b"%d %s" % (partition[1], partition[0].encode())
    return SEPARATOR + digest(name if kafka_key is None else b"%s %s" % (name, kafka_key)), 0


def _lookback_slot(partition: _Partition) -> Slot:
    return SEPARATOR + digest(b"lookback-1 %d %s" % (partition[1], partition[0].encode())), 0
