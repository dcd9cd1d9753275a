"""What is compared of a payload: a fingerprint to find conflicts, or a reading in mode `changes`. Both are stored."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.msgpack import Ext
from xxhash import xxh32_intdigest

from firstseen.identity.paths import Path
from firstseen.identity.structs import Structs
from firstseen.identity.values import (
    DIGEST_BYTES,
    LOSSLESS,
    MARKER,
    MISSING,
    Exact,
    canonical_all,
    digest,
    read_number,
    spell_number,
)
from firstseen.times import NUMERIC_TEXT

# Past these, numbers are compared exactly, which keeps a reading small and the subtraction short.
TOLERATED_NUMBERS_MAX = 1000
TOLERATED_DIGITS_MAX = 400

_A_NUMBER = Ext(MARKER, b"number")
_UNPARSED = b"\xc1"  # No MessagePack value starts with this byte.
_pack_numbers = msgspec.msgpack.Encoder().encode
_unpack_numbers = msgspec.msgpack.Decoder().decode


def select(documents: list[Any], paths: Sequence[Path], oddities: Counter[str]) -> list[Any]:
    """Return the --compare fields of each document.

    A document with none of them stays whole: a mistyped path must not make all records look alike.
    """
    if not paths:
        return documents
    selected = list(map(list, zip(*(path.get_all(documents) for path in paths))))
    nothing = [MISSING] * len(paths)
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
    """Makes and compares readings: a digest, followed under --tolerance by the numbers that it leaves out."""

    def __init__(self, tolerance: Decimal, numeric_text: bool) -> None:
        self._tolerance = tolerance
        self._numeric_text = numeric_text

    def of(self, compared: list[Any], values: list[bytes | None]) -> list[bytes]:
        """Return the reading of each compared value, which it uses up, or of the bytes where there is none."""
        if not self._tolerance:
            return list(map(digest, _contents(compared, values)))
        numbers: list[list[Any]] = [[] for _ in compared]
        stripped = []
        for item, taken in zip(compared, numbers):
            self._take_numbers(holder := [item], taken)
            stripped += holder
        return list(map(bytes.__add__, map(digest, _contents(stripped, values)), map(_pack_numbers, numbers)))

    def _take_numbers(self, container: Any, numbers: list[Any]) -> None:
        """Move each number to `numbers`, in canonical order, and leave a marker in its place."""
        try:
            places = sorted(container) if type(container) is dict else range(len(container))
        except TypeError:
            places = sorted(container, key=repr)
        for place in places:
            value = container[place]
            kind = type(value)
            if kind is str:
                if not (self._numeric_text and NUMERIC_TEXT.fullmatch(value.strip())):
                    continue
                value = container[place] = read_number(value.strip())
                kind = type(value)
            if kind is dict or kind is list:
                self._take_numbers(value, numbers)
            elif len(numbers) < TOLERATED_NUMBERS_MAX:
                if kind is float or (kind is int and -(2**63) <= value < 2**63):
                    numbers.append(value)
                    container[place] = _A_NUMBER
                elif (kind is int or kind is Exact) and _is_modest(value):
                    numbers.append(spell_number(value).decode())
                    container[place] = _A_NUMBER

    def unchanged(self, kept: bytes, new: bytes) -> bool:
        """Whether two readings differ only by numbers that are within the tolerance of each other."""
        if not self._tolerance or kept[:DIGEST_BYTES] != new[:DIGEST_BYTES]:
            return False
        for old, now in zip(_unpack_numbers(kept[DIGEST_BYTES:]), _unpack_numbers(new[DIGEST_BYTES:])):
            if old != now and LOSSLESS.subtract(Decimal(str(old)), Decimal(str(now))).copy_abs() > self._tolerance:
                return False
        return True


def _is_modest(number: int | Decimal) -> bool:
    return max(abs(Decimal(number).adjusted()), len(spell_number(number))) <= TOLERATED_DIGITS_MAX
