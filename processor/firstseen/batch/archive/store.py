"""A store's directory: its format, its locks, and the names of its files."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from firstseen.batch.archive.disk import UNFINISHED, Damage, replacing, sync_directory
from firstseen.batch.archive.manifests import Header, read_header
from firstseen.batch.archive.packs import Packs
from firstseen.errors import FirstseenError

FORMAT = "firstseen archive 1"
_DIRECTORIES = ("files", "packs", "index")
_SUFFIX = ".list"
_NAME_BYTES_MAX = 240

Use = Literal["read", "add", "remove"]
# Adding changes nothing that a reader may be using, so only `remove` keeps readers out.
_LOCKS: dict[Use, dict[str, int]] = {
    "read": {"read.lock": fcntl.LOCK_SH},
    "add": {"write.lock": fcntl.LOCK_EX},
    "remove": {"write.lock": fcntl.LOCK_EX, "read.lock": fcntl.LOCK_EX},
}


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.packs = Packs(path / "packs")
        self.index_directory = path / "index"

    def manifest(self, name: str) -> Path:
        """Return where a name's pointers go. The name is in the path, so that it outlives damage to the content."""
        escaped = name.replace("%", "%25").replace("/", "%2F")
        if not 0 < len(os.fsencode(escaped)) <= _NAME_BYTES_MAX:
            raise FirstseenError(f"A name takes 1 to {_NAME_BYTES_MAX} bytes. Give another with --as.")
        return self.path / "files" / (escaped + _SUFFIX)

    def existing(self, name: str) -> Path:
        if not (path := self.manifest(name)).exists():
            raise FirstseenError(f"{self.path} has no file named {name!r}. `firstseen archive list` shows its names.")
        return path

    def headers(self) -> dict[str, Header | None]:
        """Return every file by name, with None for one whose header is damaged."""
        found: dict[str, Header | None] = {}
        for entry in sorted(os.listdir(self.path / "files")):
            if entry.endswith(_SUFFIX):
                name = unquote(entry.removesuffix(_SUFFIX))
                try:
                    found[name] = read_header(self.path / "files" / entry)
                except Damage:
                    found[name] = None
        return found

    def size(self) -> int:
        total = 0
        for directory in _DIRECTORIES:
            for path in (self.path / directory).glob("[!.]*" if directory != "files" else f"*{_SUFFIX}"):
                try:
                    total += path.stat().st_size
                except FileNotFoundError:  # A writer has replaced a part of the index.
                    continue
        return total

    def tidy(self) -> int:
        """Delete what an interrupted writer left, and return the highest pack number that may be in use.

        That counts packs that are lost, for their numbers must stay free for healing.
        """
        for directory in _DIRECTORIES:
            for path in (self.path / directory).glob(f".*{UNFINISHED}"):
                path.unlink()
        headers = self.headers().values()
        last = max((header.last_pack for header in headers if header), default=0)
        if not all(headers):
            return max([last, *self.packs.numbers()])
        for number in self.packs.numbers():
            if number > last:
                self.packs.delete(number)
        return last


@contextmanager
def open_store(path: Path, use: Use, on_wait: Callable[[], None] = lambda: None) -> Iterator[Store]:
    """Lock a store for one use, waiting for others if need be. Adding makes the store if there is none."""
    if use == "add" and not (path / "format").exists():
        _create(path)
    _check_format(path)
    with ExitStack() as stack:
        for name, kind in _LOCKS[use].items():
            lock = os.open(path / name, os.O_CREAT | (os.O_RDWR if kind == fcntl.LOCK_EX else os.O_RDONLY), 0o666)
            stack.callback(os.close, lock)
            try:
                fcntl.flock(lock, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(lock, kind)
        if (path / "packs").is_dir() and not (path / "files").is_dir():  # Going on would free every chunk.
            raise FirstseenError(
                f"{path} has lost its directory `files`, which says what every archived file consists of. Put it back "
                "from a backup. To give those files up instead, make it anew, empty."
            )
        if use != "read":
            for directory in _DIRECTORIES:
                (path / directory).mkdir(mode=0o700, exist_ok=True)  # The files may have been private.
            sync_directory(path)
        yield Store(path)


def _create(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = {entry for entry in os.listdir(path) if not entry.endswith(UNFINISHED)} - {"lost+found", "read.lock"}
    if (path / "format").exists():  # Another writer was quicker.
        return
    if found:
        raise FirstseenError(
            f"{path} is not empty, and is no archive. Name a new or empty directory. If it is an archive that has "
            f"lost its file `format`, write the line `{FORMAT}` to that file."
        )
    (path / "read.lock").touch()  # now, since a reader may have no right to make it
    with replacing(path / "format") as file:
        file.write(f"{FORMAT}\n".encode())
    sync_directory(path.resolve().parent)


def _check_format(path: Path) -> None:
    if not (path / "format").exists():
        raise FirstseenError(f"There is no archive at {path}: it has no file `format`. Check the path.")
    found = (path / "format").read_text("ascii", "replace").strip()
    if found != FORMAT:
        raise FirstseenError(
            f"{path / 'format'} says {found[:40]!r}, and this version reads {FORMAT!r}. If a newer firstseen made "
            "the archive, upgrade. If that file is damaged, write the expected line to it."
        )
