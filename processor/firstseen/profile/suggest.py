"""Candidates for the key, ranked by how many copies they find without merging different events."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple, get_args

import numpy as np

from firstseen.errors import FirstseenError
from firstseen.profile.commands import quote
from firstseen.profile.copies import Repeats
from firstseen.profile.fields import BYTES_MAX, Example, Field, Fields
from firstseen.profile.history import Column, first_of
from firstseen.profile.inputs import Advance, Chunk, Input, Scope
from firstseen.profile.kinds import Kind
from firstseen.profile.measure import refuse_empty

_SHOWN, _COMBINATIONS_SHOWN = 8, 3
_PAIRED, _TRIPLED = 12, 7

# Of keys that find the same copies, the one whose parts add up to the least is least likely to be unique by luck.
_LUCK = {Kind.ID: 1, Kind.HOST: 2, Kind.LABEL: 2, Kind.TIME: 3, Kind.NUMBER: 4, Kind.CONTENT: 9}
_LUCK_OF_THE_PAYLOAD, _LUCK_ALONE = 6.5, 7
_CALLED_ID = re.compile(r"(header:)?(x.)?((event|message|msg).?)?(id|uuid|guid)", re.IGNORECASE)  # the last tie-break

Verdict = Literal["good", "unsure", "no repeats", "mixed", "poor"]
_SAFE = ("good", "no repeats")


@dataclass(slots=True)
class Candidate:
    flags: str
    """Ready for a shell."""
    verdict: Verdict
    coverage: float
    """The share of records that have this key."""
    repeats: int
    """Records whose key came before."""
    conflicts: int
    """Repeats whose payload, less what `flags` ignores, is not that of the key's first record."""
    differing: dict[str, int]
    """In how many repeats each field differs."""


@dataclass(slots=True)
class Suggestions:
    scope: Scope
    unparsable: int
    format: str
    candidates: list[Candidate]
    recommended: Candidate | None
    """The best that merges no different events."""
    alternative: Candidate | None
    """One that finds more, and is right only if the records of `example` are the same event."""
    example: Example | None
    case_twins: dict[str, int]
    """For each field that may be an id, how many of its values differ from another only in letter case."""


class _Judged(NamedTuple):
    candidate: Candidate
    repeats: Repeats
    luck: float
    parts: tuple[Field, ...] = ()
    ignore: tuple[str, ...] = ()

    def rank(self) -> tuple[float, ...]:
        it = self.candidate
        evidence = -it.repeats if it.verdict in ("good", "unsure") else it.conflicts
        unnamed = not any(_CALLED_ID.fullmatch(part.name) for part in self.parts)
        return get_args(Verdict).index(it.verdict), evidence, -round(it.coverage, 1), self.luck, unnamed


def suggest(source: Input, advance: Advance = lambda count: None) -> Suggestions:
    fields = Fields(source, _hold(source, advance))
    if not len(fields):
        raise FirstseenError("Every record is a tombstone, and those always pass. There is no key to look for.")
    if source.scope.kind == "files" and len(fields) == 1:
        raise FirstseenError(
            f"{source.scope.names[0]} holds one record. If it is a JSON document, name the array of its records, "
            "as in --each features, or --each . for the top level."
        )
    singles = [_judge(fields, (field,)) for field in fields.all]
    folded = {field: twin for field in fields.all if (twin := field.with_folded_case())}
    partial = [it.parts[0] for it in singles if it.candidate.verdict not in _SAFE and it.candidate.coverage > 0.9]
    joined = sorted(_combinations(fields, partial), key=_Judged.rank)[:_COMBINATIONS_SHOWN]
    # Where no few fields will do, the whole payload may, less what each send sets anew.
    per_send = [it.ignore for it in sorted(singles + joined, key=_Judged.rank) if it.ignore][:2]
    per_send += [(field.name,) for field in fields.all if field.in_payload and field.kind is Kind.TIME][:3]
    lenient = [_judge(fields, (), ignore) for ignore in dict.fromkeys(per_send)]
    whole = _judge(fields, ())
    # Equal payloads may be different events, which only a header or the Kafka key tells apart.
    enveloped = [_judge(fields, (it,), whole=True) for it in fields.all if it.name in whole.candidate.differing]
    found = [
        *(_preset(fields, name) for name in fields.presets),
        *singles,
        *(_judge(fields, (field,)) for field in folded.values()),
        *joined,
        whole,
        *enveloped,
        *(it for it in lenient if it.candidate.verdict == "good" and it.candidate.repeats > whole.candidate.repeats),
    ]
    found = sorted((it for it in found if it.candidate.coverage >= 0.5 or not it.parts), key=_Judged.rank)
    best = next((it for it in found if it.candidate.verdict in _SAFE), None)
    doubtful = (it for it in found if it.candidate.verdict == "unsure")
    other = next((it for it in doubtful if not best or it.candidate.repeats > best.candidate.repeats), None)
    shown = (other or best or whole).repeats
    return Suggestions(
        source.scope,
        fields.unparsable,
        source.settings.format,
        list({it.candidate.flags: it.candidate for it in found}.values())[:_SHOWN],
        best.candidate if best else None,
        other.candidate if other else None,
        fields.example(shown.earlier, shown.later),
        {field.name: len(field.values) - len(twin.values) for field, twin in folded.items()},
    )


def _hold(source: Input, advance: Advance, may_narrow: bool = True) -> list[Chunk]:
    chunks: list[Chunk] = []
    scope = source.scope
    for chunk in source.chunks(advance):
        if scope.bytes > BYTES_MAX and chunks:
            scope.records -= len(chunk.records)
            scope.bytes -= sum(chunk.sizes)
            break
        chunks.append(chunk)
    else:
        refuse_empty(scope)
        return chunks
    # To stop here would leave partitions unevenly read, and copies without their originals.
    if may_narrow and source.narrow(math.ceil(0.9 * scope.records)):
        chunks.clear()
        return _hold(source, lambda count: None, may_narrow=False)
    scope.cut, scope.since = "first", None
    return chunks


def _combinations(fields: Fields, partial: list[Field]) -> Iterator[_Judged]:
    """Pairs and triples of fields that are not enough alone. None holds a smaller one that is enough."""
    varied = [it for it in partial if len(it.values) > 2 and it.kind is not Kind.CONTENT]
    varied.sort(key=lambda it: (it.kind not in (Kind.ID, Kind.TIME), _LUCK[it.kind], -len(it.values)))
    enough: list[set[str]] = []
    for parts in (*combinations(varied[:_PAIRED], 2), *combinations(varied[:_TRIPLED], 3)):
        names = {it.name for it in parts}
        if not any(it <= names for it in enough):
            judged = _judge(fields, parts)
            if judged.candidate.verdict in _SAFE:
                enough.append(names)
            if judged.candidate.verdict in (*_SAFE, "unsure"):
                yield judged


def _preset(fields: Fields, name: str) -> _Judged:
    keys, payloads = fields.preset(name)
    repeats = Repeats(fields, keys)
    return _Judged(_candidate(fields, f"--preset {name}", repeats, repeats.differ(payloads)), repeats, luck=0)


def _judge(fields: Fields, parts: tuple[Field, ...], ignore: tuple[str, ...] = (), whole: bool = False) -> _Judged:
    """With `whole` or with no parts, the key holds the whole payload less `ignore`."""
    whole = whole or not parts
    columns = [*(it.numbers for it in parts), *([fields.payloads(ignore)] if whole else [])]
    repeats = Repeats(fields, np.where(np.all(columns, axis=0), first_of(*columns) + 1, 0))
    folded = tuple(it.name for it in parts if it.folded)
    compared = [it for it in fields.all if it.name not in folded]
    differs = {it.name: rows for it in compared if (rows := repeats.differ(it.numbers)).any()}
    per_send = [it for it in fields.all if it.name in differs and repeats.may_change_in_resend(it)]
    unexplained = np.zeros(len(repeats.later), bool)
    for name in differs.keys() - {it.name for it in per_send}:
        unexplained |= differs[name]
    # Records with an id each and nothing but the key in common give no reason to think of copies.
    in_common = any(len(it.values) > 2 and it not in parts and it.name not in differs for it in compared)
    unrelated = not in_common and any(it.kind is Kind.ID for it in per_send)
    if unrelated or 2 * unexplained.sum() > len(unexplained) or any(it.kind is Kind.CONTENT for it in parts):
        per_send = []
    if not whole:
        ignore = tuple(it.name for it in per_send if it.in_payload)
    # The fields do not cover the whole payload: rare and deep ones are left out.
    conflicts = unexplained | repeats.differ(
        fields.payloads((*ignore, *(it.name for it in parts if it.folded and it.in_payload)))
    )

    raw = ["--format raw"] * (whole and fields.unparsable > len(fields) / 2)
    keys = [f"--key {quote(it.name)}" for it in parts] + ["--key record:value"] * whole + ["--fold-case"] * len(folded)
    flags = " ".join([*raw, *keys, *(f"--ignore {quote(name)}" for name in (*fields.ignored, *ignore))])
    candidate = _candidate(fields, flags, repeats, conflicts)
    if candidate.verdict == "good" and differs:
        shared = [it for it in fields.all if it.name not in differs]
        if not (per_send and repeats.are_resends(per_send, shared)):
            candidate.verdict = "unsure"
    luck = sum(_LUCK[it.kind] for it in parts) + _LUCK_OF_THE_PAYLOAD * whole
    alone = len(parts) == 1 and parts[0].kind is not Kind.ID
    return _Judged(candidate, repeats, luck + _LUCK_ALONE * alone, parts, ignore)


def _candidate(fields: Fields, flags: str, repeats: Repeats, conflicting: Column) -> Candidate:
    count, conflicts = len(conflicting), int(conflicting.sum())
    verdict: Verdict = "good" if count else "no repeats"
    if conflicts:
        verdict = "mixed" if conflicts <= count / 2 else "poor"
    differing = fields.differing(repeats.earlier, repeats.later)
    return Candidate(flags, verdict, repeats.coverage, count, conflicts, differing)
