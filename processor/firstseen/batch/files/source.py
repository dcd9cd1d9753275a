"""One input file or stream, decompressed and turned into UTF-8, in blocks that are yielded as they arrive."""

import codecs
import os
import re
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from io import BufferedReader
from itertools import chain, repeat
from pathlib import Path
from typing import BinaryIO, cast

from xopen import xopen

from firstseen.errors import FirstseenError, SettingsError

Advance = Callable[[int], None]

BLOCK_BYTES = 2**18
ROW_BYTES_MAX = 64 * 2**20
PARQUET_MARK = b"PAR1\x15"
UTF8 = "utf-8"

_BUFFER_BYTES = 2**18
_ROWS_IN_BLOCK, _GROWTH_MAX = 4096, 2
_PACKED = (".gz", ".bz2", ".xz", ".zst")
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_NOT_TEXT = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "is a workbook or a ZIP archive. Save the sheet as CSV, or unpack it",
    rb"SQLite format 3\0": "is an SQLite database. Use `firstseen table`, or export the table as CSV",
    PARQUET_MARK: "is Parquet, which cannot be piped, compressed again or mixed with text. Name the file by itself",
    rb"Obj\x01|ARROW1\0|ORC[\0-\x1f]|%PDF-": "is not text. Export it as CSV, JSON Lines or Parquet",
    rb"(?s)(\xef\xbb\xbf)?\0?([^\0]\0){3}|\xef\xbb\xbf\0": "is not UTF-8. Give its --encoding, such as utf-16-le",
}


def no_advance(count: int) -> None:
    """For reading that no progress bar follows."""


class Source:
    """A file, or standard input for `-`. Raises FirstseenError at once if it is missing."""

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        self.path = None if path == "-" else Path(path)
        self.name = "stdin" if path == "-" else str(path)
        self._stated = encoding and _codec(encoding)
        self.encoding = UTF8
        self.bom = b""
        """The byte-order mark that it began with, as UTF-8. Like `encoding`, it is known once reading has begun."""
        self.packed = False
        if self.path is None and sys.stdin is None:
            raise FirstseenError("Standard input is closed. Name a file to read.")
        try:
            self.status = self.path.stat() if self.path else os.fstat(sys.stdin.fileno())
        except OSError as error:
            raise FirstseenError(f"Cannot read {self.name}: {error.strerror}.") from None
        if stat.S_ISDIR(self.status.st_mode):
            raise FirstseenError(f"{self.name} is a directory. Name the files in it.")

    @property
    def size(self) -> int | None:
        """None for a stream, which may never end."""
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else None

    @property
    def rereadable(self) -> bool:
        return self.path is not None and self.size is not None

    @property
    def suffix(self) -> str:
        return suffix_of(self.name)

    @cached_property
    def head(self) -> bytes:
        """The first bytes, or none where looking at them would use them up."""
        return next(self._unpacked(no_advance, _BUFFER_BYTES), b"") if self.rereadable else b""

    def chunks(self, advance: Advance = no_advance) -> Iterator[bytes]:
        """Yield the text as it arrives. If it is UTF-8, invalid bytes pass unchanged."""
        chunks = self._unpacked(advance, BLOCK_BYTES)
        first = next(chunks, b"")
        chunks = chain([first], chunks)
        if self._stated in (None, "utf-16"):
            self.encoding = _UTF16.get(first[:2], self._stated or UTF8)
        elif self._stated:
            self.encoding = self._stated
        try:
            yield from chunks if self.encoding == UTF8 else map(str.encode, codecs.iterdecode(chunks, self.encoding))
        except UnicodeError as error:
            raise FirstseenError(f"{self.name} is not {self.encoding} ({error}). Give its --encoding.") from None

    def binary(self, advance: Advance) -> Iterator[bytes]:
        """Yield the bytes as they arrive, unpacked and otherwise as they are."""
        return self._unpacked(advance, BLOCK_BYTES)

    def text(self, advance: Advance) -> Iterator[bytes]:
        """Yield the chunks less a byte-order mark, and refuse a file that is not text."""
        chunks = self.chunks(advance)
        first = b""
        while len(first) < 16 and b"\n" not in first and (more := next(chunks, None)) is not None:
            first += more
        for mark, problem in _NOT_TEXT.items():
            if re.match(mark, first):
                raise FirstseenError(f"{self.name} {problem}.")
        self.bom = codecs.BOM_UTF8 if first.startswith(codecs.BOM_UTF8) else b""
        yield first.removeprefix(self.bom)
        yield from chunks

    def blocks(self, advance: Advance, *, lone_cr: bool) -> Iterator[bytes]:
        """Yield whole lines. With `lone_cr`, a carriage return alone ends a line too."""
        return whole_lines(self.text(advance), self.name, lone_cr=lone_cr)

    def _unpacked(self, advance: Advance, size: int) -> Iterator[bytes]:
        try:
            with (
                open(self.path or sys.stdin.fileno(), "rb", _BUFFER_BYTES, closefd=bool(self.path)) as opened,
                xopen(opened, "rb", threads=0) as unpacked,
            ):
                _widen_pipe(opened)
                self.packed, read = unpacked is not opened, 0
                while chunk := cast(BufferedReader, unpacked).read1(size):
                    if not read and len(chunk) >= _BUFFER_BYTES:  # Long rows are quicker in larger blocks.
                        size *= max(1, min(_ROWS_IN_BLOCK // (chunk.count(b"\n") + 1), _GROWTH_MAX))
                    step = opened.tell() - read if self.packed and self.size else len(chunk)
                    read += step
                    advance(step)
                    yield chunk
        except Exception as error:  # Each decompressor has errors of its own.
            if isinstance(error, OSError) and error.strerror:
                raise FirstseenError(f"Cannot read {self.name}: {error.strerror}.") from None
            raise FirstseenError(f"Cannot unpack {self.name}: {error}. It is cut short, damaged or misnamed.") from None


def split_extension(name: str) -> tuple[str, str]:
    """Split a name before its extension, which includes that of its compression: `a` and `.csv.gz`."""
    stem, suffix = os.path.splitext(name)
    stem, inner = os.path.splitext(stem) if suffix.lower() in _PACKED else (stem, "")
    return stem, inner + suffix


def suffix_of(name: str) -> str:
    """A name's extension, without that of its compression: `.csv` for `a.CSV.gz`."""
    stem, suffix = os.path.splitext(name.lower())
    return os.path.splitext(stem)[1] if suffix in _PACKED else suffix


def whole_lines(chunks: Iterator[bytes], name: str, *, lone_cr: bool) -> Iterator[bytes]:
    """Cut chunks at their last line ending."""
    held = bytearray()
    for chunk in chunks:
        end = chunk.rfind(b"\n") + 1
        if lone_cr and not end:
            end = chunk.rfind(b"\r", 0, -1) + 1  # The very last one may be half of a CRLF.
        if end:
            yield b"".join((held, memoryview(chunk)[:end]))
            held.clear()
        held += chunk[end:]
        if len(held) > ROW_BYTES_MAX:
            raise FirstseenError(f"{name} has a line of over {ROW_BYTES_MAX >> 20} MiB. Give one record a line.")
    if held:
        yield bytes(held)


def without_ending(row: bytes) -> bytes:
    return row.removesuffix(b"\n").removesuffix(b"\r")


def without_endings(rows: list[bytes]) -> Iterator[bytes]:
    """Take the line ending off each row, with no Python call for any."""
    return map(bytes.removesuffix, map(bytes.removesuffix, rows, repeat(b"\n")), repeat(b"\r"))


def _codec(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise SettingsError(f"--encoding {name!r} is unknown. Try windows-1252, latin-1 or shift-jis.") from None
    return codecs.lookup(name).name.removesuffix("-sig")


def _widen_pipe(file: BinaryIO) -> None:
    """A pipe holds 64 KiB by default, which would make batches small."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # It is no pipe.
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 2 * BLOCK_BYTES)
