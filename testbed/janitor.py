"""Cleans up after a process that was killed before it could do so itself.

The janitor is a child that reads a list of process groups and directories from a pipe. The pipe closes when the
parent ends, for whatever reason, and the janitor removes what is still listed. Unlike Linux's parent-death signal,
this works on macOS, reaches grandchildren, and does not fire when the thread that started a server ends.
"""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys


@functools.cache
def _janitor() -> subprocess.Popen[bytes]:
    # In a session of its own, so that Ctrl-C leaves it to do its job.
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
    )


def _send(listed: bool, item: int | str) -> None:
    pipe = _janitor().stdin
    assert pipe is not None
    pipe.write(json.dumps([listed, item]).encode() + b"\n")


def watch(item: int | str) -> None:
    """List a process group's id, or a directory's path."""
    _send(True, item)


def forget(item: int | str) -> None:
    _send(False, item)


def kill_group(group: int) -> None:
    # macOS answers EPERM for a group that holds only zombies.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)


def _sweep() -> None:
    latest = {item: listed for listed, item in map(json.loads, sys.stdin)}
    left = [item for item, listed in latest.items() if listed]
    for item in left:
        if isinstance(item, int):
            kill_group(item)
    for item in left:
        if isinstance(item, str):
            shutil.rmtree(item, ignore_errors=True)


if __name__ == "__main__":
    _sweep()
