"""Judging messages against the claims of those that were processed before. Consumers and Faust share this."""

import logging
import os
import threading
import time
import zlib
from collections import Counter, deque
from typing import NamedTuple

from firstseen.api.claims import Claims, KeyedClaim
from firstseen.errors import Unavailable
from firstseen.identity import Identity
from firstseen.model.claims import OFFSET_BITS, OFFSET_MASK, PARTITION_BITS, POSITION_BYTES, ROW, Candidates
from firstseen.model.counts import Counts
from firstseen.model.records import Records
from firstseen.settings import FOREVER, Settings
from firstseen.stores.memory import MemoryStore

log = logging.getLogger("firstseen")

_LONGEST_PAUSE_S = 2
_REMINDER_S = 30


class Verdict(NamedTuple):
    name: str
    """As a summary counts it."""

    claim: KeyedClaim | None = None
    """What to save once the record has been processed."""

    @property
    def passes(self) -> bool:
        return self.name != "duplicate"


class Batch:
    """Records, and what was known of their keys at one moment. Judging them needs no server and changes no store."""

    def __init__(self, settings: Settings, identity: Identity, claims: Claims, records: Records) -> None:
        found = identity.identify(records)
        self.oddities = found.oddities
        self._values, self._keys, self._times = records.values, found.keys, found.times
        self._rows = list(map(_row, records.topics, records.partitions, records.offsets, found.times))
        known = claims.find(self._candidates(*(index for index, key in enumerate(found.keys) if key)))
        self._owners = {(key, row[:POSITION_BYTES]) for key, row in known}
        self._scratch = MemoryStore(settings, retain_ms=FOREVER)
        for key, row in known:
            self._scratch.load(key, row)

    def judge(self, index: int) -> Verdict:
        """A record that passes suppresses its copies in this batch, so give the batch up if it is not processed."""
        key, row = self._keys[index], self._rows[index]
        if key is None:
            return Verdict("tombstone" if self._values[index] is None else "keyless")
        # A record that meets its own claim was delivered again, so what was made of it may have died in a buffer.
        if (key, row[:POSITION_BYTES]) not in self._owners and self._scratch.judge(self._candidates(index)).originals:
            return Verdict("duplicate")
        return Verdict("kept", (key, row))

    def _candidates(self, *indexes: int) -> Candidates:
        return Candidates(
            [self._keys[index] or b"" for index in indexes],
            [self._rows[index] for index in indexes],
            [self._times[index] for index in indexes],
        )


def _row(topic: str, partition: int, offset: int, at: int) -> bytes:
    if not (0 <= offset <= OFFSET_MASK and 0 <= partition < 1 << PARTITION_BITS):
        return os.urandom(POSITION_BYTES) + ROW.pack(0, 0, at, 0)[POSITION_BYTES:]  # no place, so like no other record
    return ROW.pack(zlib.crc32(topic.encode()), partition << OFFSET_BITS | offset, at, 0)


class Judge:
    """`look_up` and `save` block, raise Unavailable in an outage, and may be repeated. Threads may share one."""

    def __init__(self, settings: Settings, identity: Identity, claims: Claims) -> None:
        self.counts = Counts()
        self._settings, self._identity, self._claims = settings, identity, claims
        self._unsaved: deque[KeyedClaim] = deque()
        self._lock = threading.Lock()
        self._counting = threading.Lock()  # apart, since an event loop takes it and must not wait for Redis

    def look_up(self, records: Records) -> Batch:
        with self._lock:
            self._save()
            return Batch(self._settings, self._identity, self._claims, records)

    def processed(self, verdicts: list[Verdict], oddities: Counter[str] | None = None) -> None:
        """Count these records, and have the next `save` or `look_up` save their claims."""
        self._unsaved.extend([verdict.claim for verdict in verdicts if verdict.claim])
        with self._counting:
            warned = self.counts.verdicts["keyless"]
            self.counts.verdicts.update(verdict.name for verdict in verdicts)
            self.counts.oddities.update(oddities)
            if self.counts.verdicts["keyless"] and not warned:
                log.warning(
                    "A message has no usable key at %s. Such messages pass. If that is a surprise, check the key.",
                    self._identity.key_names,
                )

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def save(self) -> None:
        with self._lock:
            self._save()

    def close(self) -> None:
        with self._lock:
            self._claims.close()

    def _save(self) -> None:
        if claims := list(self._unsaved.copy()):
            self._claims.add(claims)
            for _ in claims:
                self._unsaved.popleft()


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
