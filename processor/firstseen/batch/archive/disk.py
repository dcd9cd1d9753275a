"""Files that appear whole or not at all, and what counts as damage to one."""

import errno
import os
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import zstandard

UNFINISHED = ".unfinished"
_FRAME_BYTES_MAX = 2**22  # over any pack or list of pointers


class Damage(Exception):
    """Something stored is missing, or is not what was written."""


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` once it is complete and on disk."""
    draft = path.with_name(f".{secrets.token_hex(8)}{UNFINISHED}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """Open a stored file. A denied permission stays an OSError: healing would overwrite a file that is sound."""
    try:
        with path.open("rb") as file:
            yield file
    except (zstandard.ZstdError, struct.error):
        raise Damage from None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.EIO):
            raise Damage from None
        raise


def compress(data: bytes) -> bytes:
    return zstandard.ZstdCompressor(write_checksum=True).compress(data)


def decompress(frame: bytes) -> bytes:
    # A damaged header must not make us allocate whatever it says.
    if not 0 <= zstandard.frame_content_size(frame) <= _FRAME_BYTES_MAX:
        raise Damage
    return zstandard.decompress(frame)
