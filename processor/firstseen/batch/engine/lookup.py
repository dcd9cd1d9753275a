"""The rules: which records of a batch are duplicates, given what a state held for their keys."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from typing import Any

from firstseen.batch.engine.state import Slot, State, buckets_of, steps_for
from firstseen.identity.keys import SEPARATOR
from firstseen.identity.values import digest
from firstseen.model.claims import (
    Candidates,
    Claim,
    fingerprint_of,
    rows_in,
    same_source,
    source_and_offset,
    time_of,
)
from firstseen.model.counts import Counts
from firstseen.model.records import Identities, Records
from firstseen.rules.changes import judge_changes
from firstseen.rules.window import is_own, original_among
from firstseen.settings import Settings


@dataclass(slots=True)
class Outcome:
    """What became of some records of a batch, by their indexes in it."""

    originals: dict[int, bytes] = field(default_factory=dict)
    """For each duplicate, the claim that it met."""

    conflicts: list[int] = field(default_factory=list)
    """The duplicates whose content differs from their original's."""

    to_save: dict[Slot, bytes] = field(default_factory=dict)
    """What the state is to hold once the records have been dealt with."""

    counts: Counts = field(default_factory=Counts)


class Lookup:
    """A batch, and what a state held for its keys at one moment. Judging it needs no server and changes no state.

    `rows` are the claims that the records would make. `unchanged` compares two readings, for mode `changes`.
    `among` are the only records that will be judged, if that is known. With `drops_redelivered`, a record that meets
    its own claim is a duplicate. `eager_barriers` asks for every record's barrier in the same call as for the claims.
    """

    def __init__(
        self,
        state: State,
        settings: Settings,
        records: Records,
        identities: Identities,
        rows: list[bytes],
        unchanged: Callable[[bytes, bytes], bool] = bytes.__eq__,
        among: Sequence[int] | None = None,
        *,
        drops_redelivered: bool = False,
        eager_barriers: bool = False,
    ) -> None:
        self.records, self.identities, self.rows = records, identities, rows
        self._settings, self._unchanged, self._drops_redelivered = settings, unchanged, drops_redelivered
        self._steps = steps_for(settings)
        self._buckets = buckets_of(identities.times, settings)
        keys, buckets = identities.keys, self._buckets
        if among is not None:
            keys, buckets = list(map(keys.__getitem__, among)), list(map(buckets.__getitem__, among))
        self._all_have_keys = all(keys)
        self._has_barriers = records.keys.count(None) < len(records) and settings.mode.claims_keys
        wanted, buckets = list(filter(None, keys)), list(compress(buckets, keys))
        if self._has_barriers and eager_barriers:
            wanted += dict.fromkeys(filter(None, map(self._barrier_key, range(len(records)))))
            buckets += [0] * (len(wanted) - len(buckets))
        self._found = state.find(wanted, buckets, self._steps)
        if self._has_barriers and not eager_barriers:
            self._found |= self._find_barriers(state)
        self.rewind()

    def rewind(self) -> None:
        """Forget what has been judged."""
        self._held = dict(self._found)
        self._judged: list[dict[Slot, bytes]] = []
        self._known = {key for key, _ in self._found}

    def judge(self, indexes: Sequence[int]) -> Outcome:
        """Judge these records in order. One that passes suppresses its copies in later calls too."""
        while self._judged:  # Only now, since most batches are judged in one call.
            self._held |= self._judged.pop()
        outcome = Outcome()
        keys, values = self.identities.keys, self.records.values
        keyless = [] if self._all_have_keys else [index for index in indexes if keys[index] is None]
        if self._settings.mode.compares_readings:
            self._judge_changes([index for index in indexes if keys[index]] if keyless else indexes, outcome)
        else:
            self._judge_first(indexes, outcome)
        self._judged.append(outcome.to_save)
        if not self._settings.copies_differ:
            outcome.conflicts = conflicts_among(outcome.originals, self.identities)
        counts, duplicates = outcome.counts, len(outcome.originals)
        counts.verdicts.update("tombstone" if values[index] is None else "keyless" for index in keyless)
        counts.verdicts.update(kept=len(indexes) - len(keyless) - duplicates, duplicate=duplicates)
        counts.oddities["conflict"] = len(outcome.conflicts)
        return outcome

    def _judge_changes(self, indexes: Sequence[int], outcome: Outcome) -> None:
        found = self.identities
        columns = (found.keys, self.rows, found.times, self.records.timestamps, found.readings)
        whole = len(indexes) == len(self.rows)
        picked: list[Any] = [column if whole else list(map(column.__getitem__, indexes)) for column in columns]
        candidates = Candidates(*picked)
        states = {key: state for (key, _), state in self._held.items()}
        verdicts = judge_changes(candidates, states, self._settings.window, self._unchanged)
        outcome.originals = {indexes[at]: claim for at, claim in verdicts.originals.items()}
        outcome.to_save = dict(zip(zip(verdicts.states, repeat(0)), verdicts.states.values()))

    def _judge_first(self, indexes: Sequence[int], outcome: Outcome) -> None:
        keys, buckets, rows, known = self.identities.keys, self._buckets, self.rows, self._known
        to_save, sliding = outcome.to_save, self._settings.sliding
        for index in indexes:
            key = keys[index]
            if key is None:
                if self.records.values[index] is None and (barrier := self._barrier_key(index)):
                    to_save[barrier, 0] = rows[index]
            elif key not in known:
                known.add(key)
                to_save[key, buckets[index]] = rows[index]
            elif original := self._original(key, index, to_save):
                outcome.originals[index] = original
                if sliding:
                    slot = key, buckets[index]
                    copy = Claim.of(original)._replace(time=self.identities.times[index]).row
                    to_save[slot] = outermost((to_save.get(slot) or self._held.get(slot, b"")) + copy)
            else:
                to_save[key, buckets[index]] = rows[index]

    def _original(self, key: bytes, index: int, newer: dict[Slot, bytes]) -> bytes | None:
        """The claim that a record is dropped against, if any."""
        row, at, held = self.rows[index], self.identities.times[index], self._held
        barrier = None
        if self._has_barriers and (barrier_key := self._barrier_key(index)):
            barrier = newer.get((barrier_key, 0)) or held.get((barrier_key, 0))
        claims: list[bytes] = []
        for step in self._steps:
            slot = key, self._buckets[index] + step
            if found := newer.get(slot) or held.get(slot):
                claims += rows_in(found)
        if barrier:  # Whoever reads a changelog has deleted the row since an earlier original came, and needs the copy.
            claims = [
                claim
                for claim in claims
                if is_own(row, claim) or (_precedes(barrier, claim) and _precedes(barrier, row))
            ]
        elif self._drops_redelivered:  # Not behind a tombstone, which is delivered again too, and always passes.
            row = b""
        return original_among(claims, row, at, self._settings.window)

    def _barrier_key(self, index: int) -> bytes | None:
        """What the latest tombstone of a record's Kafka key is saved under. No record's key starts with a separator."""
        records = self.records
        if (kafka_key := records.keys[index]) is None:
            return None
        return SEPARATOR + digest(b"%d %s %s" % (records.partitions[index], records.topics[index].encode(), kafka_key))

    def _find_barriers(self, state: State) -> dict[Slot, bytes]:
        """Only a record that may be dropped needs its barrier, so a batch with no copies asks for none."""
        seen = Counter([*self.identities.keys, *(key for key, _ in self._found)])
        doubtful = (index for index, key in enumerate(self.identities.keys) if key and seen[key] > 1)
        keys = list(filter(None, map(self._barrier_key, doubtful)))
        return state.find(keys, [0] * len(keys), (0,)) if keys else {}


def conflicts_among(originals: dict[int, bytes], identities: Identities) -> list[int]:
    """A claim with no fingerprint is in conflict with nothing."""
    fingerprints = identities.fingerprints
    return [index for index, claim in originals.items() if fingerprint_of(claim) not in (0, fingerprints[index])]


def outermost(claims: bytes) -> bytes:
    """The earliest and the latest of one bucket's claims. What is within a window of any is so of one of these."""
    rows = rows_in(claims)
    return min(rows, key=time_of) + max(rows, key=time_of)


def _precedes(one: bytes, other: bytes) -> bool:
    return same_source(one, other) and source_and_offset(one) < source_and_offset(other)
