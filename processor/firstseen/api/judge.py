"""The engine as consumers use it, from any thread. `Deduplicator` and the Faust operator share this."""

import logging
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable

from firstseen.batch.engine.examples import Examples
from firstseen.batch.engine.in_redis import RedisStorage, SharedState
from firstseen.batch.engine.lookup import Lookup, Outcome
from firstseen.batch.engine.state import RecentState, Slot, State
from firstseen.errors import Unavailable
from firstseen.identity import Identity, KeyFunction
from firstseen.identity.differences import differing_fields, ways_on
from firstseen.migrations.saved_state import check_note, may_differ, recognise_old_copies
from firstseen.model.claims import OFFSET_MASK, PARTITION_BITS, ROW_BYTES, Claim
from firstseen.model.counts import Counts
from firstseen.model.records import Records
from firstseen.settings import Settings

log = logging.getLogger("firstseen")

_LONGEST_PAUSE_S = 2
_REMINDER_S = 30


class Judge:
    """`look_up` and `save` block, raise Unavailable in an outage, and may be repeated."""

    def __init__(self, settings: Settings, function: KeyFunction | None, *, in_redis: bool) -> None:
        self.counts = Counts()
        self.settings = settings
        self._identity = Identity(settings, function)
        self._storage = RedisStorage(settings, "app") if in_redis else None
        # A claim that was renewed could outlive the tombstone that stands between it and a copy.
        self._state: State = (
            SharedState(self._storage, settings)
            if self._storage
            else RecentState(settings.window + settings.grace, renew=False)
        )
        self._earlier: list[Identity] | None = None if in_redis else []
        self._unsaved: deque[dict[Slot, bytes]] = deque()
        self._examples: Examples | None = None if settings.on_conflict else Examples()
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._counting = threading.Lock()  # apart, since an event loop takes it and must not wait for Redis

    def look_up(self, records: Records) -> Lookup:
        with self._lock:
            self._save()
            found = self._identity.identify(records)
            for subject in found.warnings.keys() - self._warned:
                self._warned.add(subject)
                log.warning("%s", found.warnings[subject])
            for old in [each.identify(records) for each in self._earlier_identities() if may_differ(each, found)]:
                recognise_old_copies(found, old, self._state, self.settings, bytes.__eq__)
            rows = map(_row, records.topics, records.partitions, records.offsets, found.times, found.fingerprints)
            lookup = Lookup(self._state, self.settings, records, found, list(rows))
        with self._counting:
            if self._examples:
                self._examples.keep(lookup.rows, records, self._documents(records))
        return lookup

    def processed(self, lookup: Lookup, outcome: Outcome) -> None:
        """Count these records, and have the next `save` or `look_up` save their claims."""
        if outcome.to_save:
            self._unsaved.append(outcome.to_save)
        with self._counting:
            if outcome.counts.verdicts["keyless"] and not self.counts.verdicts["keyless"]:
                self._warn_of_no_key(lookup)
            if outcome.conflicts:
                self._warn_of_conflicts(lookup.records, outcome)
            self.counts.add(outcome.counts)

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def save(self) -> None:
        with self._lock:
            self._save()

    def close(self) -> None:
        with self._lock:
            if self._storage:
                self._storage.close()

    def _earlier_identities(self) -> list[Identity]:
        if self._storage and self._earlier is None:
            self._earlier = check_note(self._storage, self._identity, {"window_ms": self.settings.window}, write=True)
        return self._earlier or []

    def _save(self) -> None:
        if waiting := list(self._unsaved.copy()):
            self._state.save({slot: value for values in waiting for slot, value in values.items()})
            for _ in waiting:
                self._unsaved.popleft()

    def _documents(self, records: Records) -> Callable[[int], object]:
        return lambda index: self._identity.documents(records.take([index]))[0]

    def _warn_of_no_key(self, lookup: Lookup) -> None:
        pairs = enumerate(zip(lookup.identities.keys, lookup.records.values))
        index = next(index for index, (key, value) in pairs if key is None and value is not None)
        why = self._identity.why_no_key(lookup.records, index)
        log.warning("A message has no usable key at %s. Such messages pass. %s.", self._identity.key_names, why)

    def _warn_of_conflicts(self, records: Records, outcome: Outcome) -> None:
        """Warn at the first conflict. If its original is no longer at hand, warn again when one can be compared."""
        if not self._examples:
            return
        try:
            pairs = self._examples.pairs(outcome, self._documents(records))
        except Unavailable:  # the Schema Registry
            pairs = []
        if pairs or not self.counts.oddities["conflict"]:
            log.warning(
                "A message has the key of an earlier one but other content, so it was left out. To keep such "
                "messages, use the `conflicts` of unique(). %s",
                ways_on(self.settings, differing_fields(self.settings, pairs)),
            )
        if pairs:
            self._examples = None


def _row(topic: str, partition: int, offset: int, at: int, fingerprint: int) -> bytes:
    if 0 <= offset <= OFFSET_MASK and 0 <= partition < 1 << PARTITION_BITS:
        return Claim(zlib.crc32(topic.encode()), partition, offset, at, fingerprint).row
    return Claim.of(os.urandom(ROW_BYTES))._replace(time=at, fingerprint=fingerprint).row  # no place, so like no other


class Outage:
    """Paces the attempts at one call, and says now and then that they go on."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self._mentioned = float("-inf")
        self._pause_s = 0.025

    def pause_s(self, error: Unavailable) -> float:
        """How long to wait before the next attempt."""
        if time.monotonic() - self._mentioned >= _REMINDER_S:
            self._mentioned = time.monotonic()
            log.warning("%s Waiting; nothing is lost.", error)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return self._pause_s
