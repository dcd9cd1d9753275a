"""The rules: which records of a batch are duplicates, given what a state held for their keys."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from typing import Any

from firstseen.batch.engine.rule import Rule, outermost
from firstseen.batch.engine.state import Slot, State
from firstseen.model.claims import (
    Candidates,
    Claim,
    claims_in,
    fingerprint_of,
)
from firstseen.model.counts import Counts
from firstseen.model.records import Identities, Records
from firstseen.rules.changes import judge_changes
from firstseen.rules.window import original_among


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
    its own claim is a duplicate. `also` are other keys to read from the state in the same call.
    """

    def __init__(
        self,
        state: State,
        rule: Rule,
        records: Records,
        identities: Identities,
        rows: list[bytes],
        unchanged: Callable[[bytes, bytes], bool] = bytes.__eq__,
        among: Sequence[int] | None = None,
        *,
        drops_redelivered: bool = False,
        also: Collection[bytes] = (),
    ) -> None:
        self.records, self.identities, self.rows = records, identities, rows
        self._rule, self._unchanged, self._drops_redelivered = rule, unchanged, drops_redelivered
        self._steps = rule.steps
        self._buckets = rule.buckets_of(identities.times)
        keys, buckets = identities.keys, self._buckets
        if among is not None:
            keys, buckets = list(map(keys.__getitem__, among)), list(map(buckets.__getitem__, among))
        self._all_have_keys = all(keys)
        wanted, buckets = [*filter(None, keys), *also], [*compress(buckets, keys), *repeat(0, len(also))]
        self._found = state.find(wanted, buckets, self._steps)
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
        if self._rule.compares_readings:
            self._judge_changes([index for index in indexes if keys[index]] if keyless else indexes, outcome)
        else:
            self._judge_first(indexes, outcome)
        self._judged.append(outcome.to_save)
        if self._rule.finds_conflicts:
            outcome.conflicts = conflicts_among(outcome.originals, self.identities)
        counts, duplicates = outcome.counts, len(outcome.originals)
        for index in keyless:
            passed_as = "excluded" if index in self.identities.excluded else "keyless"
            counts.verdicts["tombstone" if values[index] is None else passed_as] += 1
        counts.verdicts["kept"], counts.verdicts["duplicate"] = len(indexes) - len(keyless) - duplicates, duplicates
        counts.oddities["conflict"] = len(outcome.conflicts)
        return outcome

    def _judge_changes(self, indexes: Sequence[int], outcome: Outcome) -> None:
        found = self.identities
        columns = (found.keys, self.rows, found.times, self.records.timestamps, found.readings)
        whole = len(indexes) == len(self.rows)
        picked: list[Any] = [column if whole else list(map(column.__getitem__, indexes)) for column in columns]
        candidates = Candidates(*picked)
        states = {key: state for (key, _), state in self._held.items()}
        verdicts = judge_changes(candidates, states, self._rule.window, self._unchanged)
        outcome.originals = {indexes[at]: claim for at, claim in verdicts.originals.items()}
        outcome.to_save = dict(zip(zip(verdicts.states, repeat(0)), verdicts.states.values()))

    def _judge_first(self, indexes: Sequence[int], outcome: Outcome) -> None:
        keys, buckets, rows, known = self.identities.keys, self._buckets, self.rows, self._known
        to_save, sliding = outcome.to_save, self._rule.slides
        for index in indexes:
            key = keys[index]
            if key is None:
                continue
            if key not in known:
                known.add(key)
                to_save[key, buckets[index]] = rows[index]
            elif original := self._original(key, index, to_save):
                outcome.originals[index] = original
                if sliding:
                    slot = key, buckets[index]
                    copy = Claim.of(original)._replace(time=self.identities.times[index]).packed
                    to_save[slot] = outermost((to_save.get(slot) or self._held.get(slot, b"")) + copy)
            else:
                to_save[key, buckets[index]] = rows[index]

    def _original(self, key: bytes, index: int, newer: dict[Slot, bytes]) -> bytes | None:
        """The claim that a record is dropped against, if any."""
        row, at, held = self.rows[index], self.identities.times[index], self._held
        claims: list[bytes] = []
        for step in self._steps:
            slot = key, self._buckets[index] + step
            if found := newer.get(slot) or held.get(slot):
                claims += claims_in(found)
        return original_among(claims, b"" if self._drops_redelivered else row, at, self._rule.window)


def conflicts_among(originals: dict[int, bytes], identities: Identities) -> list[int]:
    """A claim with no fingerprint is in conflict with nothing."""
    fingerprints = identities.fingerprints
    return [index for index, claim in originals.items() if fingerprint_of(claim) not in (0, fingerprints[index])]
