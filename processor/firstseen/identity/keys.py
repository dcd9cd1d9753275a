"""The bytes of a logical key. This is a stored format.

Text is its own UTF-8. Every other kind of part, and the separator, begins with a byte that UTF-8 never uses, and the
kinds that may hold any byte have a known length. So a key reads back in one way only.

Stored key settings name the version of these rules, as `Rules.version` gives it. A key takes 1 to 64 bytes. Its parts
are joined by the byte `FF`. H is BLAKE2b with a 16-byte digest.

- Text: Its UTF-8, so a UUID takes 36 bytes
- Number, boolean: `FE`, then one spelling: `1200`, `0.25`, `1e-07`, `true`
- Other bytes, up to 62: `FD`, the length, the bytes
- Object, array, longer bytes, parsed payload: `FC`, H(`v` + canonical bytes)
- Raw payload: `FC`, H(`r` + payload)
- Empty cell: `FE`

A key with a placeholder ends with its payload as one more part. A joined key of over 64 bytes, and every key under
`--hash-keys`, becomes `FC`, H(`k` + key).

Canonical bytes are the shortest MessagePack, with members sorted by name. A whole number is an integer, a fraction
that is the shortest spelling of a double is that double, and any other number is its spelling in an extension of type
1. A fingerprint is XXH32 of the compared value's canonical bytes. A pipeline's claim holds it with the lowest bit
cleared, or holds XXH32 of the payload's own bytes with that bit set. A reading in mode `changes` is their H. Under
`--tolerance` the numbers are left out of H and follow it in the clear, even with `--hash-keys`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from firstseen.identity.oddities import HUGE_KEY_BYTES, HUGE_NUMBER_DIGITS, Unparsable
from firstseen.identity.payloads import parse_json
from firstseen.identity.structs import Structs
from firstseen.identity.values import (
    DIGEST_BYTES,
    MISSING,
    NOT_FINITE,
    VAST_NUMBER,
    Exact,
    canonical,
    canonical_all,
    digest,
    fold,
    spell_number,
    text_or_bytes,
)
from firstseen.logs import printable

KEY_BYTES_MAX = 64
SEPARATOR, LITERAL, BINARY, DIGEST = b"\xff", b"\xfe", b"\xfd", b"\xfc"
SHOWN_SEPARATOR = "|"

Column = list[bytes | None]


def encode_part(value: Any, fold_case: bool = False) -> bytes | None:
    """Encode one part of one key, or return None if it is not usable."""
    if type(value) is bytes:
        value = text_or_bytes(value)
    if fold_case:
        value = fold(value)
    if type(value) is str:
        try:
            return value.encode() or None
        except UnicodeEncodeError:
            value = value.encode(errors="surrogatepass")
    if type(value) is bool:
        return LITERAL + (b"true" if value else b"false")
    if isinstance(value, int | float | Exact):
        return LITERAL + spell_number(value)
    if type(value) is bytes and len(value) <= KEY_BYTES_MAX - 2:
        return BINARY + bytes([len(value)]) + value
    return _digest_of_value(value)


def _digest_of_value(value: Any) -> bytes | None:
    if value is None or value is MISSING or value == "" or getattr(value, "code", None) == NOT_FINITE:
        return None
    return DIGEST + digest(b"v" + canonical(value))


def encode_parts(values: list[Any], fold_case: bool, oddities: Counter[str]) -> Column:
    """Encode one part of each key of a batch."""
    with suppress(TypeError, UnicodeEncodeError):
        texts = map(str.casefold, map(str.strip, values)) if fold_case else values
        encoded: Column = list(map(str.encode, texts))
        return encoded if all(encoded) else [part or None for part in encoded]
    kinds = set(map(type, values))
    if kinds == {bytes} and not fold_case and all(values) and all(map(bytes.isascii, values)):
        return list(values)
    if kinds == {int} and min(values) > -(2**64) and max(values) < 2**64:
        return list(map((LITERAL + b"%d").__mod__, values))
    if kinds == {str, type(MISSING)} and not fold_case:  # as where some records are tombstones
        with suppress(TypeError, UnicodeEncodeError):
            return [None if value is MISSING else str.encode(value) or None for value in values]
    oddities.update("huge_number" for value in values if _has_huge_exponent(value))
    return [encode_part(value, fold_case) for value in values]


def _has_huge_exponent(value: Any) -> bool:
    if type(value) is Exact:  # One with that many digits was counted when its payload was parsed.
        return abs(value.adjusted()) > HUGE_NUMBER_DIGITS and len(str(value)) <= HUGE_NUMBER_DIGITS
    return getattr(value, "code", None) == VAST_NUMBER


def encode_documents(documents: list[Any], fold_case: bool) -> Column:
    """Encode parsed payloads as key parts. A payload is always a digest, however short."""
    documents = list(map(fold, documents)) if fold_case else documents
    if isinstance(documents, Structs):
        return [DIGEST + digest(b"v" + packed) for packed in documents.canonical()]
    if set(map(type, documents)) == {dict}:
        return [DIGEST + digest(b"v" + packed) for packed in canonical_all(documents)]
    return list(map(_digest_of_value, documents))


def encode_raw_values(values: list[bytes | None], fold_case: bool) -> Column:
    """Encode unparsed payloads as key parts."""
    if fold_case:
        values = [
            fold(value.decode(errors="surrogateescape")).encode(errors="surrogateescape") if value else None
            for value in values
        ]
    return [DIGEST + digest(b"r" + value) if value else None for value in values]


def join_parts(columns: list[Column], hash_keys: bool, oddities: Counter[str]) -> Column:
    """Make each record's key from its encoded parts."""
    keys: list[Any] = columns[0]
    if len(columns) > 1:
        rows: Iterator[Any] = zip(*columns)
        if all(map(all, columns)):
            keys = list(map(SEPARATOR.join, rows))
        else:
            keys = [SEPARATOR.join(row) if all(row) else None for row in rows]
    longest = max(map(len, filter(None, keys)), default=0)
    if longest > HUGE_KEY_BYTES:
        oddities.update("huge_key" for key in keys if key and len(key) > HUGE_KEY_BYTES)
    readable_max = 0 if hash_keys else KEY_BYTES_MAX
    if longest <= readable_max:
        return keys
    return [DIGEST + digest(b"k" + key) if key and len(key) > readable_max else key for key in keys]


def values_of_text(text: str) -> list[Any]:
    """Return the values that a typed key part may stand for: the text, the JSON that it spells, or bytes in hex."""
    typed = text.encode(errors="surrogateescape")
    values = [text_or_bytes(typed)]
    with suppress(Unparsable):
        values.append(parse_json(typed, Counter()))
    if re.fullmatch(r"0x([0-9a-fA-F]{2})+", text):
        values.append(bytes.fromhex(text[2:]))
    return values


def shown_digest(text: str) -> bytes | None:
    """Return the digest that `describe_key` shows as this text, if it is one."""
    return DIGEST + bytes.fromhex(text[1:]) if re.fullmatch(r"#[0-9a-fA-F]{32}", text) else None


def describe_key(key: bytes) -> str:
    """Show a key to a person, with no character that a terminal would act on. Plain text is shown as itself."""
    shown = []
    while key:
        if key.startswith(DIGEST):
            end = 1 + DIGEST_BYTES
            shown.append("#" + key[1:end].hex())
        elif key.startswith(BINARY):
            end = 2 + int.from_bytes(key[1:2])
            shown.append("0x" + key[2:end].hex())
        else:
            end = len(key.partition(SEPARATOR)[0])
            shown.append(printable(key[:end].removeprefix(LITERAL).decode(errors="backslashreplace")))
        key = key[end + 1 :]
    return SHOWN_SEPARATOR.join(shown)
