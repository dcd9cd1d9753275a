"""Looking up, counting and saving claims for a `Deduplicator`, from any thread."""

import logging
import os
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable
from itertools import repeat
from operator import lshift, or_
from struct import unpack

from firstseen.batch.engine.changelog import ConsumerLookup
from firstseen.batch.engine.examples import Examples
from firstseen.batch.engine.in_redis import RedisStorage, SharedState
from firstseen.batch.engine.lookup import Lookup, Outcome
from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.state import RecentState, Slot, State
from firstseen.errors import FirstseenError, Unavailable
from firstseen.identity import Identity, KeyFunction
from firstseen.identity.differences import differing_fields, ways_on
from firstseen.migrations.saved_state import check_note, earlier_claims_end, may_differ, recognise_old_copies
from firstseen.model.claims import CLAIM, OFFSET_BITS, OFFSET_MASK, PARTITION_BITS
from firstseen.model.counts import Counts
from firstseen.model.records import Identities, Records
from firstseen.settings import Settings

log = logging.getLogger("firstseen")

_PARTITIONS = 1 << PARTITION_BITS
_EAGER_RECORDS_MAX = 250  # Up to this many, asking for every barrier costs less than a second round trip for a few.


class Judge:
    """`look_up` and `save` block, raise Unavailable in an outage, and may be repeated."""

    def __init__(
        self, settings: Settings, function: KeyFunction | None, *, in_redis: bool, drops_redelivered: bool
    ) -> None:
        self.counts = Counts()
        self.settings, self._rule = settings, Rule.of(settings)
        self._drops_redelivered = drops_redelivered
        self._identity = Identity(settings, function)
        self._storage = RedisStorage(settings, "app") if in_redis else None
        self._shared = SharedState(self._storage, settings) if self._storage else None
        # If finding a claim extended its life, it could outlive a later tombstone and drop a replayed row.
        self._state: State = self._shared or RecentState(settings.window + settings.grace, renew=False)
        self._earlier: list[Identity] | None = None if in_redis else []
        self._earlier_until_s = float("inf")
        self._unsaved: deque[dict[Slot, bytes]] = deque()
        self._examples: Examples | None = None if settings.on_conflict else Examples()
        self._warned: set[str] = set()
        self._lock = threading.Lock()
        self._counting = threading.Lock()  # A second lock, so that an event loop never waits for Redis.

    def look_up(self, records: Records) -> Lookup:
        with self._lock:
            self._hand_over()
            found = self._identity.identify(records)
            for subject in found.warnings.keys() - self._warned:
                self._warned.add(subject)
                log.warning("%s", found.warnings[subject])
            for old in [each.identify(records) for each in self._earlier_identities() if may_differ(each, found)]:
                recognise_old_copies(found, old, self._state, self.settings, bytes.__eq__)
            lookup = ConsumerLookup(
                self._state, self._rule, records, found, _claims(records, found),
                drops_redelivered=self._drops_redelivered,
                eager_barriers=bool(self._shared) and len(records) <= _EAGER_RECORDS_MAX,
            )  # fmt: skip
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
            if outcome.conflicts and not self.has_explained_conflicts:
                log.warning(
                    "A message has the key of an earlier one but other content. %s", self._advice(lookup, outcome)
                )
            self.counts.add(outcome.counts)
            if oddities := lookup.identities.oddities:  # They belong to the whole batch, so count them once.
                self.counts.oddities.update(oddities)
                oddities.clear()

    def unread_conflicts(self, lookup: Lookup, outcome: Outcome) -> FirstseenError:
        place = lookup.records.place(outcome.conflicts[0])
        with self._counting:
            advice = self._advice(lookup, outcome)
        return FirstseenError(
            f"The message at {place} has the key of an earlier one but other content, and nothing has dealt with it, "
            "so this batch claimed no keys. Read `fresh.conflicts` inside the block, or discard such messages with "
            f'on_conflict="drop". {advice}'
        )

    @property
    def has_explained_conflicts(self) -> bool:
        """Whether the next conflict needs no warning."""
        return bool(self.settings.on_conflict or self.counts.oddities["conflict"])

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved or (self._shared and self._shared.unsaved))

    def save(self) -> None:
        with self._lock:
            self._hand_over()
            if self._shared:
                self._shared.flush()

    def close(self) -> None:
        with self._lock:
            if self._storage:
                self._storage.close()

    def _earlier_identities(self) -> list[Identity]:
        """Check the state's settings on first use. Return the ways in which earlier releases may have made its keys."""
        if self._storage and self._earlier is None:
            earlier = check_note(self._storage, self._identity, {"window_ms": self.settings.window}, write=True)
            if earlier:
                self._earlier_until_s = earlier_claims_end(self._storage, self._identity)
            self._earlier = earlier
        return self._earlier if self._earlier and time.time() < self._earlier_until_s else []

    def _hand_over(self) -> None:
        """Move the claims of processed messages into the state, in the order in which they were made."""
        while self._unsaved:
            self._state.save(self._unsaved[0])
            self._unsaved.popleft()

    def _documents(self, records: Records) -> Callable[[int], object]:
        return lambda index: self._identity.documents(records.take([index]))[0]

    def _warn_of_no_key(self, lookup: Lookup) -> None:
        why = self._identity.why_no_key(lookup.records, lookup.identities.keyless(lookup.records)[0])
        log.warning("A message has no usable key at %s. Such messages pass. %s.", self._identity.key_names, why)

    def _advice(self, lookup: Lookup, outcome: Outcome) -> str:
        """Name the fields in which conflicts differ, if their originals are still in memory, and say what to do."""
        try:
            pairs = self._examples.pairs(outcome, self._documents(lookup.records)) if self._examples else []
        except Unavailable:  # the Schema Registry
            pairs = []
        return ways_on(self.settings, differing_fields(self.settings, pairs))


def _claims(records: Records, found: Identities) -> list[bytes]:
    """Return the claim that each record would make. One with no offset gets a random place, which is like no other."""
    if not records:
        return []
    count, partitions, offsets = len(records), records.partitions, records.offsets
    if min(offsets) >= 0 and max(offsets) <= OFFSET_MASK and min(partitions) >= 0 and max(partitions) < _PARTITIONS:
        checksums = {topic: zlib.crc32(topic.encode()) for topic in records.topic_names}
        places = map(or_, map(lshift, partitions, repeat(OFFSET_BITS)), offsets)
        return list(
            map(CLAIM.pack, map(checksums.__getitem__, records.topics), places, found.times, found.fingerprints)
        )
    if count > 1 and max(offsets) >= 0:
        each = (Identities([], [at], [fingerprint]) for at, fingerprint in zip(found.times, found.fingerprints))
        return [_claims(records.take([index]), own)[0] for index, own in enumerate(each)]
    checksum, first = unpack("<IQ", os.urandom(12))
    return list(
        map(CLAIM.pack, repeat(checksum), range(first // 2, first // 2 + count), found.times, found.fingerprints)
    )
