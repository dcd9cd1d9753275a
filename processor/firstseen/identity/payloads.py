"""What every format's parser does, and the parsers of JSON and MessagePack."""

import json
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, TypedDict

import msgpack
import msgspec
import numpy as np
from msgspec.msgpack import Ext

from firstseen.identity.framing import foreign_framing, is_confluent
from firstseen.identity.oddities import DEPTH_MAX, HUGE_NUMBER_DIGITS, VALUE_BYTES_MAX, Unparsable
from firstseen.identity.paths import Path
from firstseen.identity.structs import StructDecoder
from firstseen.identity.values import FOREIGN, MISSING, normal_float, normalise, read_number, read_number_slowly
from firstseen.model.records import Headers, Records

_decode_json = msgspec.json.Decoder(float_hook=read_number).decode
_check_json = msgspec.json.Decoder(msgspec.Raw).decode
_check_msgpack = msgspec.msgpack.Decoder(msgspec.Raw).decode

_SURELY_SHALLOW_BYTES = 2 * DEPTH_MAX + 1
_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[{]}"'))
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_HUGE_RUN = b"0" * (HUGE_NUMBER_DIGITS + 1)
_SAMPLE_STEP = 100
_HUGE_RUN_SAMPLED = b"0" * (len(_HUGE_RUN) // _SAMPLE_STEP)

Members = frozenset[str] | None
"""The only top-level members of a payload that are needed, or None for all."""


class Parser:
    """Parses the payloads of one format. This base class serves the format `raw`, in which nothing is parsed."""

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        """Return the normal value of a payload. Raises Unparsable, or Unavailable if a server is needed and down."""
        raise Unparsable

    def parse(self, value: bytes | None, headers: Headers | None, oddities: Counter[str]) -> Any:
        """Return the normal value of a payload, or MISSING for a tombstone and for one that does not parse."""
        if value is None:
            return MISSING
        try:
            if len(value) > VALUE_BYTES_MAX:
                raise Unparsable("too_large")
            return self.decode(value, headers, oddities)
        except Unparsable as error:
            oddities.update(("unparsable", *error.args))
            return MISSING

    def parse_all(self, records: Records, oddities: Counter[str]) -> list[Any]:
        """Parse each payload of a batch."""
        return [self.parse(value, headers, oddities) for value, headers in zip(records.values, records.headers)]

    def skim_all(self, records: Records, oddities: Counter[str], members: Members) -> list[Any]:
        """Check each payload as `parse_all` does. Members other than these may be missing, or not in normal form."""
        return self.parse_all(records, oddities)

    def for_topic(self, topic: str) -> "Parser":
        """Return the parser of this topic's payloads."""
        return self

    def why_unparsable(self, value: bytes, headers: Headers | None) -> str:
        """Say why this payload does not parse, and what to do, as a sentence without its full stop."""
        return foreign_framing(value, headers) or "Its payload does not parse. Check --format"

    def warnings(self) -> dict[str, str]:
        """Return what the user should be told about the payloads so far, by subject."""
        return {}

    def unset(self, records: Records, paths: Sequence[Path | None], first_parts: list[bytes | None]) -> list[int]:
        """Return the indexes of the records in which these key fields have a value only because none was set."""
        return []


class JsonParser(Parser):
    """JSON. Given the only top-level members that matter, `parse_all` checks the others but may leave them out.

    Given a struct_decoder, it may return a `Structs` batch.
    """

    def __init__(self, members: Collection[str] | None = None, struct_decoder: StructDecoder | None = None) -> None:
        self._struct_decoder = struct_decoder
        # msgspec never finds a TypedDict's member whose name is not ASCII.
        self._skims = members is not None and all(name.isascii() and name.isprintable() for name in members)
        self._decode = _decode_json
        if self._skims:
            wanted = TypedDict("wanted", dict.fromkeys(members or (), Any), total=False)  # type: ignore[misc]
            self._decode = msgspec.json.Decoder(wanted, float_hook=read_number).decode

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        return parse_json(value, oddities)

    def parse_all(self, records: Records, oddities: Counter[str]) -> list[Any]:
        values: list[Any] = records.values
        with suppress(ValueError, msgspec.DecodeError, RecursionError):  # A bad payload.
            if not all(values):
                if self._is_ordinary([value for value in values if value is not None], records.longest):
                    return [MISSING if value is None else self._decode(value) for value in values]
            elif self._is_ordinary(values, records.longest):
                if self._struct_decoder and (structs := self._struct_decoder.parse_all(values)):
                    return structs
                documents = list(map(self._decode, values))
                if self._struct_decoder:
                    self._struct_decoder.learn(documents)
                return documents
        return super().parse_all(records, oddities)

    def why_unparsable(self, value: bytes, headers: Headers | None) -> str:
        if not foreign_framing(value, headers) and is_confluent(value, headers):
            return (
                "Its payload is in the Schema Registry's wire format, not JSON. Give --schema-registry, and --format "
                "avro, protobuf or json-schema"
            )
        return foreign_framing(value, headers) or "Its payload is not JSON. Check --format"

    def _is_ordinary(self, values: list[bytes], longest: int) -> bool:
        """Make the checks that `parse_json` makes and the decoder does not."""
        if self._skims and not all(map(bytes.isascii, values)):
            all(map(bytes.decode, values))  # The decoder does not look at the text that it skips.
        if longest <= _SURELY_SHALLOW_BYTES:
            return True
        if longest <= HUGE_NUMBER_DIGITS and _most(values, b"[") + _most(values, b"{") <= DEPTH_MAX:
            return True
        return not any(
            len(value) > VALUE_BYTES_MAX or _is_too_deep(value) or _has_huge_number(value) for value in values
        )


def _most(values: list[bytes], byte: bytes) -> int:
    return max(map(bytes.count, values, repeat(byte)))


def parse_json(value: bytes, oddities: Counter[str], *, nan: bool = True) -> Any:
    """Return the normal value of one JSON text, or raise Unparsable. `nan` allows NaN and Infinity."""
    if value.startswith(BOM_UTF8):
        oddities["byte_order_mark"] += 1
        value = value[len(BOM_UTF8) :]
    try:
        text = value.decode()
    except UnicodeDecodeError:
        raise Unparsable("invalid_utf8") from None
    if _is_too_deep(value):
        raise Unparsable("too_deep")
    try:
        try:
            document = _decode_json(value)
        except msgspec.ValidationError:  # An integer too long for Python's int().
            _check_json(value)
            document = json.loads(text, parse_int=read_number_slowly, parse_float=read_number)
        except msgspec.DecodeError:
            finite = value.replace(b"NaN", b"null").replace(b"-Infinity", b"null").replace(b"Infinity", b"null")
            if not nan or finite == value:
                raise
            _check_json(finite)  # Python's parser forgives more than these words.
            document = json.loads(
                text, parse_int=read_number_slowly, parse_float=read_number, parse_constant=_not_finite
            )
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise Unparsable from None
    if _has_huge_number(value):
        oddities["huge_number"] += 1
    return document


def _not_finite(word: str) -> Any:
    return normal_float(float(word))


def _outside_strings(value: bytes, table: bytes, deleted: bytes = b"") -> bytes:
    """Translate what lies outside a JSON text's strings."""
    if b"\\" in value:
        value = value.replace(b"\\\\", b"").replace(b'\\"', b"")
    return b"".join(value.translate(table, deleted).replace(b'""', b"").split(b'"')[::2])


def _is_too_deep(value: bytes) -> bool:
    """Count the brackets, since the depth at which a decoder fails depends on its caller's stack."""
    if len(value) <= _SURELY_SHALLOW_BYTES:
        return False
    # Removing bytes is several times as quick as counting them.
    if len(value) - len(value.replace(b"[", b"", DEPTH_MAX + 1).replace(b"{", b"", DEPTH_MAX + 1)) <= DEPTH_MAX:
        return False
    steps = np.frombuffer(_outside_strings(value, _BRACKET_STEPS, _NOT_STRUCTURE), np.int8)
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > DEPTH_MAX)


def _has_huge_number(value: bytes) -> bool:
    """Such a number would also show among bytes that are taken at even steps, which are far fewer."""
    if len(value) <= HUGE_NUMBER_DIGITS or _HUGE_RUN_SAMPLED not in value[::_SAMPLE_STEP].translate(_DIGITS_TO_ZERO):
        return False
    return _HUGE_RUN in _outside_strings(value, _DIGITS_TO_ZERO)


class MsgpackParser(Parser):
    """MessagePack. Its timestamps become epoch nanoseconds."""

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        try:
            _check_msgpack(value)  # This allocates nothing, so a forged length cannot exhaust memory.
            return normalise(
                msgpack.unpackb(value, strict_map_key=False, use_list=False, timestamp=2, ext_hook=_foreign)
            )
        except (RecursionError, msgpack.StackError):
            raise Unparsable("too_deep") from None
        except UnicodeDecodeError:
            raise Unparsable("invalid_utf8") from None
        except (ValueError, TypeError, msgspec.DecodeError):
            raise Unparsable from None


def _foreign(code: int, data: bytes) -> Ext:
    return Ext(FOREIGN, code.to_bytes(signed=True) + data)
