"""Where rows are written."""

import codecs
import logging
import os
import select
import stat
import struct
import sys
from io import UnsupportedOperation
from typing import BinaryIO

from firstseen.batch.files.source import UTF8
from firstseen.errors import FirstseenError

_log = logging.getLogger(__name__)
_LINGER_MS = 250


class Sink:
    """Writes rows to a file, at once if it `flushes`. Raises BrokenPipeError when its reader has gone."""

    def __init__(self, file: BinaryIO, name: str, *, lone_cr: bool, flushes: bool = True, lines: bool = True) -> None:
        self._file, self._name, self._flushes, self._lines = file, name, flushes, lines
        self.as_array = False
        """Write the rows, which must be single lines of JSON, as the items of an array."""
        self._items = False
        self._encoding = UTF8
        self._encoder: codecs.IncrementalEncoder | None = None
        self._endings = (b"\n", b"\r") if lone_cr else (b"\n",)
        self._written = 0
        self._line_open = False

    @property
    def position(self) -> int:
        """Where the next row will start."""
        return self._written + self._line_open

    def begin(self, bom: bytes, encoding: str) -> None:
        """Rows come as UTF-8, and are written in this encoding."""
        if encoding != UTF8:
            self._encoding, self._encoder = encoding, codecs.getincrementalencoder(encoding)()
        self.write(bom, ends_row=False)

    def finish(self) -> None:
        if self.as_array:
            self.write(b"\n]\n" if self._items else b"[]\n", ends_row=False)
            self.as_array = False

    def write(self, data: bytes, *, ends_row: bool = True) -> None:
        """Write rows. A file's last row may lack its line ending, and gets one only if another row follows."""
        if not data:
            return
        if self._line_open:
            data = b"\n" + data
        if self.as_array and ends_row:
            data = (b",\n" if self._items else b"[\n") + b",\n".join(data.splitlines())
            self._items, ends_row = True, False
        self._written += len(data)
        self._line_open = self._lines and ends_row and not data.endswith(self._endings)
        try:
            rest = memoryview(self._encoder.encode(data.decode()) if self._encoder else data)
            while rest:
                rest = rest[self._file.write(rest) :]
            if self._flushes:
                self._file.flush()
        except UnicodeError:
            raise FirstseenError(
                f"Some rows cannot be written in {self._encoding}, as the first file is. Save the files alike."
            ) from None
        except BrokenPipeError:
            raise
        except OSError as error:
            raise self._unwritable(error) from None

    def settle(self) -> None:
        """Return once what was written is on disk, or has been read by a program that still wants more."""
        try:
            mode = os.fstat(self._file.fileno()).st_mode
        except UnsupportedOperation:  # an output in memory
            return
        if stat.S_ISREG(mode):
            try:
                os.fsync(self._file.fileno())
            except OSError as error:
                raise self._unwritable(error) from None
        elif stat.S_ISFIFO(mode) and self._written and sys.platform != "win32":
            self._wait_for_reader()

    def _wait_for_reader(self) -> None:
        """A write to a pipe succeeds even if the reader never reads it, so wait to see whether the reader leaves."""
        import fcntl
        import termios

        watch = select.poll()
        watch.register(self._file, select.POLLERR | select.POLLHUP)
        waits = 0
        while True:
            (unread,) = struct.unpack("i", fcntl.ioctl(self._file, termios.FIONREAD, bytes(4)))
            if watch.poll(_LINGER_MS):
                raise BrokenPipeError
            if not unread:
                return
            if (waits := waits + 1) == 40:
                _log.info("Waiting for the last rows to be read from %s before saving the state.", self._name)

    def _unwritable(self, error: OSError) -> FirstseenError:
        return FirstseenError(f"Cannot write to {self._name}: {error.strerror}.")
