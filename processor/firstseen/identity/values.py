"""The normal form of a parsed value, and its canonical bytes: equal values have equal bytes, and no others do.

A normal value is None, a bool, a number, text, bytes that are not UTF-8, a list, a dict, or an opaque `Ext`. A whole
number is an int. A float stands for the shortest decimal that spells it, and any other number is an `Exact`.
The canonical bytes are MessagePack with sorted members. Stored digests depend on them, so they never change.
"""

import datetime
import decimal
import math
import uuid
from collections.abc import Mapping
from decimal import Decimal
from hashlib import blake2b
from itertools import repeat
from typing import Any

import msgspec
from msgspec.msgpack import Ext

from firstseen.identity.oddities import DEPTH_MAX, Unparsable

NUMBER, VAST_NUMBER, NOT_FINITE, MIXED_MAP, FOREIGN, MARKER = range(1, 7)  # the codes of our `Ext` values

MISSING = Ext(MARKER, b"missing")
"""Stands for an absent field, and for the document of a tombstone or of a payload that does not parse."""

DIGEST_BYTES = 16
LOSSLESS = decimal.Context(
    prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN, capitals=0, traps=[decimal.Inexact]
)
_PLAIN_DIGITS = 64
_PLAIN_LIMIT = 10**_PLAIN_DIGITS

UNKNOWN_FIELDS = "[unknown]"
"""The member for a Protobuf message's unknown fields. It is a bad key, since a newer schema leaves it empty."""

TYPE_NAME = "@type"
"""The member that holds the full name of an Avro record or a Protobuf message. Neither allows a field of this name."""


class Exact(Decimal):
    """A number that neither an int nor a float holds. It is a subclass because msgspec writes a Decimal as text."""

    __slots__ = ()


def read_number(text: str) -> Any:
    """Return the normal form of a decimal literal. This runs for every fraction in every JSON payload."""
    near = float(text)
    if len(text) < 16:  # Doubles tell all decimals of 15 digits apart, unless they are tiny.
        if not near.is_integer() and 1e-300 < abs(near) < 1e300:
            return near
        if text[-2:] == ".0":
            return int(near)
    elif not near.is_integer() and repr(near) == text:
        return near
    return read_number_slowly(text)


def read_number_slowly(text: str) -> Any:
    """Return the normal form of any decimal literal. `read_number` gives the same, faster, for the common ones."""
    try:
        number = LOSSLESS.normalize(LOSSLESS.create_decimal(text))
    except decimal.Inexact:  # An exponent of 19 digits or more. Only the same spelling is surely the same number.
        return Ext(VAST_NUMBER, text.encode())
    if number == LOSSLESS.to_integral_value(number):
        return int(number) if number.adjusted() < _PLAIN_DIGITS else Exact(number)
    near = float(number)
    return near if Decimal(repr(near)) == number else Exact(number)


def spell_number(number: int | float | Decimal) -> bytes:
    """Return the canonical text of a normal number."""
    if isinstance(number, Decimal) or abs(number) >= _PLAIN_LIMIT:
        return LOSSLESS.to_sci_string(LOSSLESS.normalize(Decimal(number))).encode()
    return repr(number).encode()


def text_or_bytes(data: bytes) -> str | bytes:
    """Return bytes as the text that they spell, if they spell any."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def normalise(value: Any, depth: int = 0) -> Any:
    """Return the normal form of a Python value. Raises Unparsable if it nests too deep, TypeError if it has none."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None or kind is Ext:
        return value
    if not isinstance(value, dict | list | tuple | Mapping):
        return _normalise_scalar(value)
    if depth >= DEPTH_MAX:
        raise Unparsable("too_deep")
    if isinstance(value, list | tuple):
        return [normalise(item, depth + 1) for item in value]
    return {name: normalise(item, depth + 1) for name, item in value.items()}


def normal_float(number: float) -> Any:
    """Return the normal form of a double."""
    if number.is_integer():
        return int(number)
    return number if math.isfinite(number) else Ext(NOT_FINITE, repr(number).encode())


def _normalise_scalar(value: object) -> Any:
    match value:
        case float():
            return normal_float(float(value))
        case Decimal() if value.is_finite():
            return read_number_slowly(str(value))
        case Decimal():
            return normal_float(float(value))
        case bytes() | bytearray() | memoryview():
            return text_or_bytes(bytes(value))
        case str():
            return str.__str__(value)
        case int():
            return int(value)
        case datetime.datetime() if value.tzinfo:
            return value.astimezone(datetime.UTC).isoformat()
        case datetime.date() | datetime.time():
            return value.isoformat()
        case uuid.UUID():
            return str(value)
    raise TypeError(f"a {type(value).__name__} is not text, a number, bytes, a list or a dict")


def fold(value: Any) -> Any:
    """Trim and case-fold all the text in a value, apart from the names of members."""
    if type(value) is str:
        return value.strip().casefold()
    if type(value) is list:
        return list(map(fold, value))
    if type(value) is dict:
        return dict(zip(value, map(fold, value.values())))
    return value


def pack_exact(number: Decimal) -> Ext:
    return Ext(NUMBER, spell_number(number))


_pack = msgspec.msgpack.Encoder(order="sorted", enc_hook=pack_exact).encode
UNPACKABLE = (OverflowError, TypeError, UnicodeEncodeError)


def canonical(value: Any) -> bytes:
    """Return the canonical bytes of a normal value."""
    try:
        return _pack(value)
    except UNPACKABLE:
        return _pack(_packable(value))


def canonical_all(values: list[Any]) -> list[bytes]:
    """Return the canonical bytes of each value."""
    try:
        return list(map(_pack, values))
    except UNPACKABLE:
        return list(map(canonical, values))


def _packable(value: Any) -> Any:
    """Replace what sorted MessagePack cannot hold: wide integers, lone surrogates, and names that are not text."""
    if type(value) is int and not -(2**63) <= value < 2**64:
        return Ext(NUMBER, spell_number(value))
    if type(value) is str:
        return text_or_bytes(value.encode(errors="surrogatepass"))
    if type(value) is list:
        return list(map(_packable, value))
    if type(value) is dict:
        names = [_packable(normalise(name)) for name in value]
        members = list(zip(names, map(_packable, value.values())))
        if all(type(name) is str for name in value) and all(type(name) is str for name in names):
            return dict(members)
        return Ext(MIXED_MAP, b"".join(sorted(map(_pack, members))))
    return value


def digest(data: bytes) -> bytes:
    """Return 128 bits of BLAKE2b."""
    hasher = _BLANK.copy()  # Quicker than parsing the constructor's arguments each time.
    hasher.update(data)
    return hasher.digest()


def digest_all(items: list[bytes]) -> list[bytes]:
    """Return the `digest` of each item, with no Python call for any."""
    hashers = list(map(blake2b.copy, repeat(_BLANK, len(items))))
    any(map(blake2b.update, hashers, items))
    return list(map(blake2b.digest, hashers))


_BLANK = blake2b(digest_size=DIGEST_BYTES)
