"""Files that appear whole or not at all."""

import filecmp
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from firstseen.batch.files.source import split_extension
from firstseen.errors import FirstseenError

# These may lead to a file that the shell has open, and which must be neither replaced nor written at another offset.
_INHERITED = {"/dev/stdout": 1, "/dev/stderr": 2} | {f"/dev/fd/{number}": number for number in range(1, 10)}


class OutputFile:
    """Written beside its place, and moved there by `publish`. Closing it before that leaves the place as it was.

    A name such as `a.csv.gz` compresses it. A device or a pipe is written to directly. The file gets the
    owner and the permissions of the one that it replaces, or of the file `like`.
    """

    def __init__(self, path: str | Path, like: str | None = None) -> None:
        self.name = str(path)
        self._stack = ExitStack()
        self._path = self._draft = Path(os.path.realpath(path))  # A link stays a link.
        self._published = False
        try:
            with self._explained():
                self._open(path, like or path)
        except BaseException:
            self.close()
            raise

    def _open(self, path: str | Path, like: str | Path) -> None:
        old = os.stat(like) if os.path.exists(like) else None
        inherited = _INHERITED.get(os.path.abspath(path))
        if inherited or (old and not stat.S_ISREG(old.st_mode)):
            self._published = True
            direct = open(inherited or path, "wb", closefd=not inherited)  # noqa: SIM115
            self._plain: BinaryIO = self._stack.enter_context(direct)
            self.file: BinaryIO = self._plain
            return
        if old:
            open(like, "ab").close()  # Moving a file over it would get round its being read-only.
        draft = self._path.with_name(f".firstseen-{os.urandom(6).hex()}{Path(path).suffix}")
        mode = 0o600 if old else 0o666
        self._plain = self._stack.enter_context(
            open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
        )
        self._draft = draft
        if old:
            with suppress(OSError, AttributeError):  # Only root may give a file away, and Windows has no owners.
                os.chown(draft, old.st_uid if os.getuid() == 0 else -1, old.st_gid)
            os.chmod(draft, stat.S_IMODE(old.st_mode))
        self.file = xopen(self._plain, "wb", threads=0)

    @property
    def is_draft(self) -> bool:
        return not self._published

    @property
    def closed(self) -> bool:
        """A compressed file takes no more once it is finished."""
        return self.file.closed

    def finish(self) -> None:
        """End the file, and return once it is on disk."""
        with self._explained():
            if self.file is not self._plain:
                self.file.close()
            self._plain.flush()
            if stat.S_ISREG(os.fstat(self._plain.fileno()).st_mode):
                os.fsync(self._plain.fileno())

    def publish(self) -> None:
        """Put the file in its place. Writing may go on."""
        if self._published:
            return
        with self._explained():
            os.replace(self._draft, self._path)
        self._published = True
        with suppress(OSError), ExitStack() as stack:  # Not every system can sync a folder.
            stack.callback(os.close, folder := os.open(self._path.parent, os.O_RDONLY))
            os.fsync(folder)

    def close(self) -> None:
        with suppress(OSError, ValueError, AttributeError):  # What matters was reported by `finish`, or by a write.
            self.file.close()
        with suppress(OSError):
            self._stack.close()
        if not self._published and self._draft != self._path:
            self._draft.unlink(missing_ok=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            raise FirstseenError(f"Cannot write to {self.name}: {error.strerror}.") from None


class CompanionFile(OutputFile):
    """A file that the user did not name, beside one that they did: `a.conflicts.csv` for `a.csv`.

    It replaces no other file, since that may be the only copy of an earlier run's rows. It takes a number instead,
    as it does if its name is among the real paths that are `reserved` for files still to come.
    """

    def __init__(self, beside: str, word: str, reserved: Collection[str]) -> None:
        self._reserved = reserved
        stem, extension = split_extension(beside)
        self._names = (f"{stem}.{word}{f'-{number}' * (number > 1)}{extension}" for number in count(1))
        super().__init__(f"{stem}.{word}{extension}", like=beside)

    def publish(self) -> None:
        if not self._published:
            with self._explained():
                self.name = next(filter(self._is_free, self._names))
            self._path = Path(self.name)
        super().publish()

    def _is_free(self, name: str) -> bool:
        if os.path.realpath(name) in self._reserved:
            return False
        return not os.path.lexists(name) or (os.path.isfile(name) and filecmp.cmp(name, self._draft, shallow=False))
