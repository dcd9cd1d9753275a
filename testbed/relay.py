"""A network's delay on loopback: a TCP relay that holds each chunk for half the round trip.

It runs as a program of its own: `python relay.py PORT TARGET_PORT ROUND_TRIP_MS`.
"""

import select
import socket
import sys
import time
from collections import deque

HOST = "127.0.0.1"
_CHUNK_BYTES = 2**17 - 2**10  # below the size at which malloc maps new pages for each one
_MOST_HELD = 512


class _Direction:
    """The chunks on their way from one socket to another. An empty one is the end of the connection."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self.source, self.sink = source, sink
        self.held: deque[tuple[float, memoryview]] = deque()

    @property
    def takes_more(self) -> bool:
        return not self.held or (len(self.held) < _MOST_HELD and bool(self.held[-1][1]))

    def receive(self, due: float) -> None:
        try:
            chunk = self.source.recv(_CHUNK_BYTES)
        except ConnectionError:
            chunk = b""
        self.held.append((due, memoryview(chunk)))

    def send(self, now: float) -> bool:
        """Pass on what is due, and return whether the connection is still open."""
        while self.held and self.held[0][0] <= now:
            due, chunk = self.held.popleft()
            try:
                sent = self.sink.send(chunk)
            except BlockingIOError:
                sent = 0
            except OSError:
                return False
            if sent < len(chunk):
                self.held.appendleft((due, chunk[sent:]))
                break
            if not chunk:
                return False
        return True


def _connect(listener: socket.socket, target_port: int) -> list[_Direction]:
    client, _ = listener.accept()
    try:
        server = socket.create_connection((HOST, target_port))
    except OSError:
        client.close()
        return []
    for end in (client, server):
        end.setblocking(False)
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return [_Direction(client, server), _Direction(server, client)]


def relay(port: int, target_port: int, round_trip_ms: float) -> None:
    listener = socket.create_server((HOST, port))
    by_source: dict[socket.socket, _Direction] = {}
    while True:
        now = time.monotonic()
        for direction in [each for each in by_source.values() if each.held and not each.send(now)]:
            for end in (direction.source, direction.sink):
                by_source.pop(end, None)
                end.close()
        heads = [(each.held[0][0], each.sink) for each in by_source.values() if each.held]
        next_due = min((due for due, _ in heads if due > now), default=now + 1)
        sources = [listener, *(source for source, each in by_source.items() if each.takes_more)]
        clogged = [sink for due, sink in heads if due <= now]
        # Unlike epoll, select can wait for less than a millisecond.
        ready, _, _ = select.select(sources, clogged, [], max(next_due - time.monotonic(), 0))
        due = time.monotonic() + round_trip_ms / 2000
        for source in ready:
            if source is listener:
                by_source |= {each.source: each for each in _connect(listener, target_port)}
            else:
                by_source[source].receive(due)


if __name__ == "__main__":
    relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
