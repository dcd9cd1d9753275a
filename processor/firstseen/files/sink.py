"""Where rows are written."""

import logging
import os
import select
import stat
import struct
import sys
from io import UnsupportedOperation
from typing import BinaryIO

from firstseen.errors import FirstseenError

_log = logging.getLogger(__name__)
_LINGER_MS = 250


class Sink:
    """An output that holds nothing back. Raises BrokenPipeError when its reader has gone."""

    def __init__(self, file: BinaryIO, name: str, *, lone_cr: bool) -> None:
        self._file, self._name = file, name
        self._endings = (b"\n", b"\r") if lone_cr else (b"\n",)
        self._written = 0
        self._line_open = False

    @property
    def position(self) -> int:
        """Where the next row will start."""
        return self._written + self._line_open

    def write(self, data: bytes, *, ends_row: bool = True) -> None:
        """Write rows. A file's last row may lack its line ending, and gets one only if another row follows."""
        if not data:
            return
        rest = memoryview(b"\n" + data if self._line_open else data)
        self._written += len(rest)
        self._line_open = ends_row and not data.endswith(self._endings)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
            self._file.flush()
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
        """A write to a pipe succeeds though `head` will never print it. Its leaving is the only sign."""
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
