"""One input, read in blocks of whole lines, each as soon as it is there."""

import os
import stat
import sys
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BufferedReader
from pathlib import Path

from firstseen.errors import FirstseenError

BLOCK_BYTES = 2**18
ROW_BYTES_MAX = 64 * 2**20

_NOT_TEXT = {
    (BOM_UTF16_LE, BOM_UTF16_BE): "is UTF-16. Save it as UTF-8, or read it through `iconv -f UTF-16 -t UTF-8`",
    (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ"): "is compressed. Unpack it into a pipe, as with `zcat`",
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "is a workbook or a ZIP archive. Save the sheet as CSV, or unpack it",
}


class Source:
    """A file, or standard input for `-`. Raises FirstseenError at once if it is missing."""

    def __init__(self, path: str | Path) -> None:
        self._path = None if path == "-" else Path(path)
        self.name = "stdin" if path == "-" else str(path)
        self.bom = b""
        """The byte-order mark that it began with, once reading has begun."""
        if self._path is None and sys.stdin is None:
            raise FirstseenError("Standard input is closed. Name a file to read.")
        try:
            self.status = self._path.stat() if self._path else os.fstat(sys.stdin.fileno())
        except OSError as error:
            raise self._unreadable(error) from None
        if stat.S_ISDIR(self.status.st_mode):
            raise FirstseenError(f"{self.name} is a directory. Name the files in it.")

    @property
    def size(self) -> int | None:
        """None for a stream, which may never end."""
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else None

    def chunks(self) -> Iterator[bytes]:
        """Yield the bytes as they arrive."""
        try:
            with open(self._path or sys.stdin.fileno(), "rb", closefd=bool(self._path)) as file:
                _widen_pipe(file)
                while chunk := file.read1(BLOCK_BYTES):
                    yield chunk
        except OSError as error:
            raise self._unreadable(error) from None

    def blocks(self, advance: Callable[[int], None], *, lone_cr: bool) -> Iterator[bytes]:
        """Yield whole lines, less a byte-order mark. With `lone_cr`, a carriage return alone ends a line too."""
        for number, block in enumerate(whole_lines(self.chunks(), self.name, lone_cr=lone_cr)):
            advance(len(block))
            if number == 0:
                for marks, problem in _NOT_TEXT.items():
                    if block.startswith(marks):
                        raise FirstseenError(f"{self.name} {problem}.")
                self.bom = BOM_UTF8 if block.startswith(BOM_UTF8) else b""
                block = block.removeprefix(self.bom)
            if block:
                yield block

    def _unreadable(self, error: OSError) -> FirstseenError:
        return FirstseenError(f"Cannot read {self.name}: {error.strerror}.")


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


def _widen_pipe(file: BufferedReader) -> None:
    """A pipe holds 64 KiB by default, which would make batches small."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # It is no pipe.
            fcntl.fcntl(file, fcntl.F_SETPIPE_SZ, 2 * BLOCK_BYTES)
