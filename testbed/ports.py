"""Loopback ports that stay ours while a server is down."""

import fcntl
import functools
import random
import socket
from typing import IO

from testbed.cache import cache_directory
from testbed.errors import SetupError

HOST = "127.0.0.1"
# Below the ephemeral ranges of Linux and macOS, so no outgoing connection takes a port during a restart.
PORTS = range(12_000, 32_000)

_taken: set[int] = set()


@functools.cache
def _reservations() -> IO[bytes]:
    return (cache_directory() / "ports.lock").open("ab")


def free_port() -> int:
    """Reserve a port against every other testbed of this user, until this process ends."""
    # Not the shared generator: callers seed that one, and would all ask for the same ports.
    for port in random.SystemRandom().choices(PORTS, k=200):
        if port in _taken:
            continue
        _taken.add(port)
        try:
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            continue
        return port
    raise SetupError(f"Found no free port on {HOST} from {PORTS.start} to {PORTS.stop}. Stop some servers.")
