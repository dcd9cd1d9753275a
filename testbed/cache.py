"""The per-user directory of downloads."""

import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_directory() -> Path:
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firstseen-testbed"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """Return the directory `name`, which `fill` creates once however many processes ask at the same time.

    A marker, written last, commits the download. A rename would not do: conda writes the path into its programs.
    """
    directory = cache_directory() / name
    complete = directory / ".complete"
    with (cache_directory() / f"{name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(directory, ignore_errors=True)
            fill(directory)
            complete.touch()
    return directory
