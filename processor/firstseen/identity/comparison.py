"""Hashing a payload's content, into a fingerprint or, in mode `changes`, a reading. Both are stored formats."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import repeat
from typing import Any

import msgspec
from msgspec.msgpack import Ext
from xxhash import xxh32_intdigest

from firstseen.identity.paths import Path
from firstseen.identity.structs import Structs
from firstseen.identity.tolerances import Scope, Tolerances
from firstseen.identity.values import (
    DIGEST_BYTES,
    LOSSLESS,
    MARKER,
    MISSING,
    Exact,
    canonical_all,
    digest,
    digest_all,
    read_number,
    spell_number,
)
from firstseen.times import NUMERIC_TEXT

# Past these, numbers are compared exactly, which keeps a reading small and the subtraction short.
TOLERATED_NUMBERS_MAX = 1000
TOLERATED_DIGITS_MAX = 400

_A_NUMBER = Ext(MARKER, b"number")
_UNPARSED = b"\xc1"  # No MessagePack value starts with this byte.
_GUARDED = _UNPARSED
_GUARD_END = 2 * DIGEST_BYTES + len(_GUARDED)
_pack_numbers = msgspec.msgpack.Encoder().encode
_unpack_numbers = msgspec.msgpack.Decoder().decode


def select(documents: list[Any], paths: Sequence[Path], type_name: Path | None, oddities: Counter[str]) -> list[Any]:
    """Return the --compare fields of each document, followed by its type's name if it has one.

    A document with none of them stays whole: a mistyped path must not make all records look alike.
    """
    if not paths:
        return documents
    selected = list(map(list, zip(*(path.get_all(documents) for path in paths))))
    nothing = [MISSING] * len(paths)
    for fields, name in zip(selected, type_name.get_all(documents)) if type_name else ():
        if name is not MISSING and fields != nothing:
            fields.append(name)
    if nothing not in selected:
        return selected
    oddities.update(
        "nothing_to_compare" for fields, whole in zip(selected, documents) if fields == nothing and whole is not MISSING
    )
    return [
        fields if fields != nothing else whole if whole is MISSING else {"whole": whole}
        for fields, whole in zip(selected, documents)
    ]


def _contents(compared: list[Any], values: list[bytes | None]) -> list[bytes]:
    if isinstance(compared, Structs):
        return compared.canonical()
    return [
        _UNPARSED + (value or b"") if item is MISSING else packed
        for item, packed, value in zip(compared, canonical_all(compared), values)
    ]


def fingerprints_of_bytes(values: list[Any]) -> list[int]:
    """Return the fingerprint of each payload's bytes. Zero is kept for a tombstone."""
    try:
        fingerprints = list(map(xxh32_intdigest, values))
        if all(fingerprints):
            return fingerprints
    except TypeError:
        pass
    return [0 if value is None else xxh32_intdigest(value) or 1 for value in values]


def fingerprints_of(compared: list[Any], values: list[bytes | None]) -> list[int]:
    """Return the fingerprint of each compared value, or of the bytes where the payload did not parse."""
    if isinstance(compared, Structs):
        return fingerprints_of_bytes(compared.canonical())
    if set(map(type, compared)) <= {dict, list}:
        return fingerprints_of_bytes(canonical_all(compared))
    return fingerprints_of_bytes(
        [None if value is None else item for item, value in zip(_contents(compared, values), values)]
    )


class Readings:
    """Makes and compares readings: a digest, perhaps a guard, and under --tolerance the numbers that it leaves out.

    The guard is the digest of the fields that are not compared. A reading has one while some field of the settings
    has been in no record, since its name may be a typo for one of those. It counts only where both readings have it.
    """

    def __init__(self, tolerances: Tolerances, compare: Sequence[Path], numeric_text: bool) -> None:
        self._tolerances = tolerances
        self._numeric_text = numeric_text
        self._scope = root = tolerances.root
        if compare:  # as `select` lays the fields out
            self._scope = Scope(0, {"whole": root, **{at: root.at(path.steps) for at, path in enumerate(compare)}})

    def of(self, compared: list[Any], values: list[bytes | None]) -> list[bytes]:
        """Return the reading of each value, or of the payload's bytes if it did not parse. This modifies the values."""
        if not self._tolerances:
            return digest_all(_contents(compared, values))
        stripped, packed = [], []
        for item in compared:
            numbers: list[Any] = []
            limits: list[int] = []
            self._take_numbers(holder := [item], Scope(0, {0: self._scope}), numbers, limits)
            stripped += holder
            packed.append(_pack_numbers([numbers, limits] if self._tolerances.fields else numbers))
        return list(map(bytes.__add__, map(digest, _contents(stripped, values)), packed))

    def _take_numbers(self, container: Any, scope: Scope, numbers: list[Any], limits: list[int]) -> None:
        """Move each number that has a tolerance to `numbers`, in canonical order, and leave a marker in its place."""
        try:
            places = sorted(container) if type(container) is dict else range(len(container))
        except TypeError:
            places = sorted(container, key=repr)
        rest = Scope(scope.limit) if scope.inner else scope
        for place in places:
            value, inner = container[place], scope.inner.get(place, rest)
            kind = type(value)
            if kind is dict or kind is list:
                self._take_numbers(value, inner, numbers, limits)
                continue
            if not self._tolerances.limits[inner.limit]:
                continue
            if kind is str:
                if not (self._numeric_text and NUMERIC_TEXT.fullmatch(value.strip())):
                    continue
                value = container[place] = read_number(value.strip())
                kind = type(value)
            if len(numbers) >= TOLERATED_NUMBERS_MAX:
                continue
            if kind is float or (kind is int and -(2**63) <= value < 2**63):
                numbers.append(value)
            elif (kind is int or kind is Exact) and _is_modest(value):
                numbers.append(spell_number(value).decode())
            else:
                continue
            container[place] = _A_NUMBER
            limits.append(inner.limit)

    def unchanged(self, kept: bytes, new: bytes) -> bool:
        """Whether two readings differ only by numbers that are within their tolerances of each other."""
        if kept[:DIGEST_BYTES] != new[:DIGEST_BYTES]:
            return False
        (kept_guard, kept_rest), (new_guard, new_rest) = _split(kept), _split(new)
        if kept_guard and new_guard and kept_guard != new_guard:
            return False
        if kept_rest == new_rest:
            return True
        olds, news = _unpack_numbers(kept_rest), _unpack_numbers(new_rest)
        indexes = repeat(0)
        if self._tolerances.fields:
            (olds, indexes), (news, _) = olds, news
        limits = self._tolerances.limits
        return all(
            old == now or LOSSLESS.subtract(Decimal(str(old)), Decimal(str(now))).copy_abs() <= limits[index]
            for old, now, index in zip(olds, news, indexes)
        )


def guarded(readings: list[bytes], uncompared: list[Any]) -> list[bytes]:
    """Add to each reading the digest of its payload's other fields."""
    return [
        b"".join((reading[:DIGEST_BYTES], _GUARDED, digest(content), reading[DIGEST_BYTES:]))
        for reading, content in zip(readings, canonical_all(uncompared))
    ]


def _split(reading: bytes) -> tuple[bytes, bytes]:
    """Return a reading's guard and its numbers."""
    end = _GUARD_END if reading.startswith(_GUARDED, DIGEST_BYTES) else DIGEST_BYTES
    return reading[DIGEST_BYTES:end], reading[end:]


def _is_modest(number: int | Decimal) -> bool:
    return max(abs(Decimal(number).adjusted()), len(spell_number(number))) <= TOLERATED_DIGITS_MAX
