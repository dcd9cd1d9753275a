"""Candidates for the key, ranked by the evidence that equal keys mean equal payloads."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Literal

import numpy as np

from firstseen.errors import FirstseenError
from firstseen.tools.profile.fields import Fields, read_fields
from firstseen.tools.profile.history import Column, first_of
from firstseen.tools.profile.inputs import Advance, Chunk, Input, Scope
from firstseen.tools.profile.measure import refuse_empty

RECORDS = 50_000
_BYTES_MAX = 24 * 2**20
_SHOWN, _COMBINATIONS_SHOWN = 8, 3
_PAIRED, _TRIPLED = 12, 7
_TIME_LIKE = 5
_AGREED = 0.99
_COPIES_OF_A_RETRY_MAX = 5

# Names break ties, since a time or a price can be unique by luck. They never outrank evidence.
_OWN_ID = re.compile(r"(header:)?(x.)?((event|message|msg).?)?(id|uuid|guid)|.*idempotency.*")
_ID = re.compile(r"(.*[^a-z])?(id|uuid|guid|key|email|serial|device|sensor|host|seq|sequence|number|no)")
_TIME = re.compile(r"(.*[^a-z])?(time|timestamp|ts|date|at|created|updated)([^a-z].*)?")
_PER_ATTEMPT = re.compile(r".*(sent|receiv|ingest|publish|deliver|attempt|retr[yi]|trace|span|fetch|scrap).*")

Verdict = Literal["good", "mixed", "no repeats", "poor"]
_SOUND = ("good", "no repeats")
_VERDICTS = ("good", "mixed", "no repeats", "poor")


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
    """Repeats whose payload is not that of the key's first record. This key would drop them all the same."""


@dataclass(slots=True)
class Suggestions:
    scope: Scope
    unparsable: int
    format: str
    candidates: list[Candidate]


def suggest(source: Input, advance: Advance = lambda count: None) -> Suggestions:
    fields = read_fields(source, _hold(source, advance))
    count = len(fields.payloads)
    if not count:
        raise FirstseenError("Every record is a tombstone, and those always pass. There is no key to look for.")
    if source.scope.kind == "files" and count == 1:
        raise FirstseenError(
            f"{source.scope.names[0]} holds one record. If it is a JSON document, name the array of its records, "
            "as in --each features, or --each . for the top level."
        )
    found: list[tuple[tuple[str, ...], Candidate]] = [((name,), _judge(fields, (name,))) for name in fields.parts]
    # Enough fields are unique together by luck, so any field joins in only while no id will do.
    has_id = any(it.verdict in _SOUND and it.coverage > 0.9 and _oddness(name) < _TIME_LIKE for (name,), it in found)
    partial = [name for (name,), it in found if it.conflicts and it.coverage > 0.9]
    found += _combinations(fields, [name for name in partial if not has_id or _oddness(name) <= _TIME_LIKE])
    most = max(1, *(it.repeats for _, it in found if it.verdict == "good"), count - len(np.unique(fields.payloads)))

    def rank(parts: tuple[str, ...], it: Candidate) -> tuple[float, ...]:
        evidence = -round(it.repeats / most, 1) if it.verdict == "good" else round(it.conflicts / count, 3)
        oddness = sum(map(_oddness, parts)) if parts else 100  # The whole payload agrees with itself by definition.
        return it.coverage < 0.9, _VERDICTS.index(it.verdict), evidence, oddness, it.conflicts, len(it.flags)

    raw = "--format raw " if fields.unparsable > count / 2 else ""
    found.append(((), _candidate(f"{raw}--key record:value", fields.payloads, fields.payloads)))
    found.sort(key=lambda pair: rank(*pair))
    surplus = [pair for pair in found if len(pair[0]) > 1][_COMBINATIONS_SHOWN:]
    found = [pair for pair in found if pair not in surplus]
    presets = [_candidate(f"--preset {name}", *columns) for name, columns in fields.presets.items()]
    # A preset is its envelope's own definition of a copy.
    ranked = [it for it in presets if it.coverage >= 0.5] + [it for _, it in found if it.coverage >= 0.5]
    return Suggestions(source.scope, fields.unparsable, source.settings.format, ranked[:_SHOWN])


def _hold(source: Input, advance: Advance, may_narrow: bool = True) -> list[Chunk]:
    chunks: list[Chunk] = []
    scope = source.scope
    for chunk in source.chunks(advance):
        if scope.bytes > _BYTES_MAX and chunks:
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


def _combinations(fields: Fields, names: list[str]) -> Iterator[tuple[tuple[str, ...], Candidate]]:
    """Pairs and triples of fields that are not enough alone. None holds a smaller one that is enough."""
    varied = [name for name in names if fields.parts[name].max() > 1]
    varied.sort(key=lambda name: (_oddness(name), -fields.parts[name].max()))
    enough: list[set[str]] = []
    for parts in (*combinations(varied[:_PAIRED], 2), *combinations(varied[:_TRIPLED], 3)):
        if not set(parts).issuperset(fields.in_payload or [""]) and not any(it.issubset(parts) for it in enough):
            candidate = _judge(fields, parts)
            if candidate.verdict in _SOUND:
                enough.append(set(parts))
                yield parts, candidate


def _judge(fields: Fields, parts: tuple[str, ...]) -> Candidate:
    keys = reduce(_join, (fields.parts[name] for name in parts))
    flags = " ".join(f"--key {shlex.quote(name)}" for name in parts)
    plain = _candidate(flags, keys, fields.payloads)
    # A retry may be stamped anew. A key with many records is rather an entity, whose records rightly differ.
    stamps = [name for name in fields.in_payload if name not in parts and _PER_ATTEMPT.fullmatch(_words(name))]
    others = [name for name in fields.in_payload if name not in parts and name not in stamps]
    if plain.conflicts and stamps and others and len(keys) < _COPIES_OF_A_RETRY_MAX * (len(keys) - plain.repeats):
        firsts = first_of(keys)

        def differs(name: str) -> Column:
            found: Column = (fields.parts[name] != fields.parts[name][firsts]) & (keys > 0)
            return found

        restamped = {name: rows for name in stamps if (rows := differs(name)).any()}
        if restamped:
            explained = reduce(np.logical_or, restamped.values()) & ~reduce(np.logical_or, map(differs, others))
            ignoring = "".join(f" --ignore {shlex.quote(name)}" for name in restamped)
            lenient = _candidate(flags + ignoring, keys, np.where(explained, fields.payloads[firsts], fields.payloads))
            if lenient.verdict == "good":
                return lenient
    return plain


def _join(left: Column, right: Column) -> Column:
    return np.where((left > 0) & (right > 0), left.astype(np.int64) * (len(right) + 1) + right, 0)


def _candidate(flags: str, keys: Column, payloads: Column) -> Candidate:
    firsts, keyed = first_of(keys), keys > 0
    repeats = int((keyed & (firsts != np.arange(len(keys)))).sum())
    conflicts = int((keyed & (payloads != payloads[firsts])).sum())
    verdict: Verdict = "no repeats"
    if repeats:
        agreed = 1 - conflicts / repeats
        verdict = "good" if agreed >= _AGREED else "mixed" if agreed >= 0.5 else "poor"
    return Candidate(flags, verdict, float(keyed.mean()), repeats, conflicts)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-100:]).lower()


def _oddness(name: str) -> int:
    """How unlike a key's part the name is."""
    words = _words(name)
    kinds = ((_PER_ATTEMPT, 8), (_OWN_ID, 1), (_ID, 2), (_TIME, _TIME_LIKE))
    return next((oddness for pattern, oddness in kinds if pattern.fullmatch(words)), 6)
