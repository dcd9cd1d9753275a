"""Rows of JSON: one a line, indented objects one after another, or the items of an array."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import accumulate, chain, compress

import msgspec
import numpy as np

from firstseen.batch.files.batch import Rows
from firstseen.batch.files.source import ROW_BYTES_MAX, whole_lines
from firstseen.errors import FirstseenError
from firstseen.identity.paths import parse_path

DOCUMENT_BYTES_MAX = 2**30
_ITEMS_IN_BATCH = 2000
_START_BYTES = 2**16
_COMMENTS = rb"(?:\s*+(?:#|//|/\*|```)[^\n]*+)*+"  # They are no JSON, but must not make a document pass for lines.
# A first line that stops in the middle of a value, where a program that indents would stop it.
_OPEN_LINE = re.compile(_COMMENTS + rb'\s*+(?:[\[{]|(?:\{[ \t]*+"|\[[ \t]*+["\[{])[^\r\n]*[,\[{])[ \t]*+[\r\n]')
_OBJECTS_IN_ARRAY = re.compile(rb'\s*+\[\s*+\{\s*+"')
_NEXT_ARRAY = re.compile(rb"\][ \t]*+[\r\n]\s*+\[")
_OBJECTS_MEET = re.compile(rb"\} ?\{")
_SPACE = re.compile(r"\s*")
_skip_value = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len).raw_decode


def starts_document(head: bytes) -> bool:
    """Whether these first bytes are JSON whose lines are not records."""
    if _OPEN_LINE.match(head) or (_OBJECTS_IN_ARRAY.match(head) and not _NEXT_ARRAY.search(head)):
        return True
    return len(_objects_in(head.partition(b"\n")[0])) > 1


def json_rows(chunks: Iterator[bytes], name: str, *, arrays_are_records: bool) -> tuple[bool, Iterator[Rows]]:
    """Return whether the input is one array, and its rows."""
    head = b""
    for chunk in chunks:
        head += chunk
        text = head.lstrip()
        # One line does not tell an array from the first of many, and an array has to be read to its end anyway.
        if len(text) > _START_BYTES or (b"\n" in text and (arrays_are_records or not _OBJECTS_IN_ARRAY.match(text))):
            break
    chunks = chain([head], chunks)
    array = head.lstrip().startswith(b"[")
    if array and not arrays_are_records and (starts_document(head) or head.strip() == b"[]"):
        return True, item_rows(chunks, name, ".")
    blocks = whole_lines(chunks, name, lone_cr=True)
    return False, _indented_rows(blocks, name) if _OPEN_LINE.match(head) else _line_rows(blocks)


def _line_rows(blocks: Iterator[bytes]) -> Iterator[Rows]:
    """Every line that is not blank is a row. Objects that share a line are numbered as if each had its own."""
    line, offset = 1, 0
    for block in blocks:
        lines = _lines_in(block)
        rows = Rows(lines, list(range(line, line + len(lines))), block=(line, offset, len(block)))
        if any(map(bytes.isspace, lines)):
            filled = [not row.isspace() for row in lines]
            rows.raw, rows.lines = list(compress(lines, filled)), list(compress(rows.lines, filled))
            rows.skipped = len(lines) - len(rows.raw)
        yield rows
        line, offset = line + len(lines), offset + len(block)


def _lines_in(block: bytes) -> list[bytes]:
    lines = block.splitlines(keepends=True) if b"\r" in block else BytesIO(block).readlines()  # which is quicker
    return list(chain.from_iterable(map(_objects_in, lines))) if _may_join_objects(block) else lines


def row_bounds(block: bytes) -> Iterator[int]:
    """Yield where each row of a block of JSON Lines starts, a blank one too, and then where the last one ends."""
    lines = _lines_in(block)
    if not _may_join_objects(block):
        yield from accumulate(map(len, lines), initial=0)
        return
    yield (end := 0)
    for text in map(bytes.strip, lines):
        yield (end := block.index(text, end) + len(text))


def _may_join_objects(block: bytes) -> bool:
    """Whether `_OBJECTS_MEET` may match, found many times quicker than it would find out."""
    data = np.frombuffer(block, np.uint8)
    after = np.flatnonzero(data[:-2] == ord("}")) + 1
    return bool((data[after + (data[after] == ord(" "))] == ord("{")).any())


def _objects_in(line: bytes) -> list[bytes]:
    """Split a line that is several JSON objects, as Amazon Data Firehose writes them. Any other line stays whole."""
    if not (line.startswith(b"{") and _OBJECTS_MEET.search(line)):
        return [line]
    text, at, objects = line.decode(errors="surrogateescape"), 0, []
    with suppress(json.JSONDecodeError, RecursionError):
        while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            at = _skip_value(text, start)[1]
            objects.append(text[start:at].encode(errors="surrogateescape") + b"\n")
    rest = text[at:].encode(errors="surrogateescape")
    return [line] if len(objects) < 2 else [*objects, rest] if rest.strip() else objects


def _indented_rows(blocks: Iterator[bytes], name: str) -> Iterator[Rows]:
    """Every value at the top level is a row, as `jq` writes them."""
    text, line, number, tried = "", 1, 1, 0
    for block in chain(blocks, [b""]):
        text += block.decode(errors="surrogateescape")
        if block and _START_BYTES < len(text) < 2 * tried:  # Parsing a long value anew for each block would be slow.
            continue
        rows, at = Rows(), 0
        while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            try:
                at = _skip_value(text, start)[1]
            except RecursionError:
                raise FirstseenError(f"{name} is nested too deeply to be read as JSON.") from None
            except json.JSONDecodeError as error:
                if block and error.pos >= len(text.rstrip()):
                    break
                raise FirstseenError(
                    f"{name}, line {line + error.lineno - 1}: this is not JSON ({error.msg}). Mend the record that "
                    f"starts on line {line + text.count(chr(10), 0, start)}, or compare plain lines with --format raw."
                ) from None
            rows.raw.append(_on_one_line(text[start:at].encode(errors="surrogateescape")))
        rows.lines = list(range(number, number := number + len(rows.raw)))
        line, text = line + text.count("\n", 0, at), text[at:]
        if (tried := len(text)) > ROW_BYTES_MAX:
            raise FirstseenError(
                f"{name} has a record of over {ROW_BYTES_MAX >> 20} MiB. If it holds many, add --each."
            )
        yield rows


def item_rows(chunks: Iterator[bytes], name: str, each: str) -> Iterator[Rows]:
    """Every item of the array at the path `each` is a row."""
    steps = () if each in (".", "$") else parse_path(each, "--each").steps
    document = bytearray()
    for chunk in chunks:
        document += chunk
        if len(document) > DOCUMENT_BYTES_MAX:
            raise FirstseenError(f"{name} is one JSON document of over 1 GiB. Turn it into JSON Lines first.")
    try:
        node = msgspec.Raw(document)
        for step in steps:
            if isinstance(step, int):
                node = msgspec.json.decode(node, type=list[msgspec.Raw])[step]
            else:
                node = msgspec.json.decode(node, type=dict[str, msgspec.Raw])[step]
        items = msgspec.json.decode(node, type=list[msgspec.Raw])
    except (LookupError, msgspec.ValidationError):
        raise FirstseenError(f"{name} has no array at {each}. Give --each its path, or . for the top level.") from None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise FirstseenError(
            f"{name} is not one JSON document ({error}). Mend it, or give one record a line."
        ) from None
    for start in range(0, len(items), _ITEMS_IN_BATCH):
        raw = list(map(_on_one_line, map(bytes, items[start : start + _ITEMS_IN_BATCH])))
        yield Rows(raw, list(range(start + 1, start + 1 + len(raw))))


def _on_one_line(value: bytes) -> bytes:
    """No JSON string holds a line break, so the space around one is never data."""
    return b"".join(map(bytes.strip, value.splitlines())) + b"\n"
