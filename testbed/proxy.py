"""A loopback proxy in front of one Redis, which breaks connections on request."""

import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import hiredis

from testbed.ports import HOST, free_port
from testbed.process import Resource
from testbed.redis import Redis

Matcher = Callable[[list[bytes]], bool]


@dataclass
class _Trap:
    matches: Matcher
    skip: int
    sprung: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _Link:
    """One client's connection. Both directions are parsed, so that a reply is paired with its request in a pipeline."""

    client: socket.socket
    server: socket.socket
    requests: hiredis.Reader = field(default_factory=hiredis.Reader)
    replies: hiredis.Reader = field(default_factory=lambda: hiredis.Reader(notEnoughData=...))
    unanswered: deque[_Trap | None] = field(default_factory=deque)

    def cut(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy(Resource):
    """`with Proxy(server) as proxy:` gives the same Redis at `proxy.url`. Not for TLS or subscriptions."""

    def __init__(self, server: Redis) -> None:
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}"
        self._upstream = (server.host, server.port)
        self._links: set[_Link] = set()
        self._trap: _Trap | None = None
        self._lock = threading.Lock()
        self._swallowing = False
        self._closed = False

    def lose_reply(self, request: bytes | Matcher, *, skip: int = 0) -> threading.Event:
        """Let Redis run a request, then close its connection in place of the reply. The event is set when it happens.

        `request` is bytes that one of the command's words contains, or a test of the list of words. The first `skip`
        matches go through, and a request that Redis answers with an error, such as NOSCRIPT, does not count.
        """
        matches = request if callable(request) else lambda words: any(request in word for word in words)
        self._trap = _Trap(matches, skip)
        return self._trap.sprung

    def cut(self) -> None:
        """Close every connection. New ones are still accepted."""
        for link in self._links.copy():
            link.cut()

    def black_hole(self) -> None:
        """Keep connections open and accept new ones, but pass nothing either way until `heal`."""
        self._swallowing = True

    def heal(self) -> None:
        """Pass traffic again, on new connections: the old ones have gaps in their streams."""
        with self._lock:
            self.cut()
            self._swallowing = False

    def _open(self) -> None:
        listener = self._cleanup.enter_context(socket.create_server((HOST, self.port)))
        listener.settimeout(0.1)  # Closing a socket does not wake a thread that is blocked in accept.
        acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        acceptor.start()
        self._cleanup.callback(self.cut)
        self._cleanup.callback(acceptor.join)
        self._cleanup.callback(setattr, self, "_closed", True)

    def _accept(self, listener: socket.socket) -> None:
        while not self._closed:
            try:
                client, _ = listener.accept()
            except TimeoutError:
                continue
            try:
                link = _Link(client, socket.create_connection(self._upstream))
            except OSError:
                client.close()
                continue
            self._links.add(link)
            threading.Thread(target=self._serve, args=(link,), daemon=True).start()

    def _serve(self, link: _Link) -> None:
        with link.client, link.server:
            back = threading.Thread(target=self._pump, args=(link, link.server, link.client), daemon=True)
            back.start()
            self._pump(link, link.client, link.server)
            back.join()
        self._links.discard(link)

    def _pump(self, link: _Link, source: socket.socket, sink: socket.socket) -> None:
        passes = self._note_requests if source is link.client else self._check_replies
        try:
            with contextlib.suppress(OSError):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                while data := source.recv(2**16):
                    with self._lock:
                        if self._swallowing:
                            continue
                        if not passes(link, data):
                            break
                    sink.sendall(data)
        finally:
            link.cut()

    def _note_requests(self, link: _Link, data: bytes) -> bool:
        link.requests.feed(data)
        while words := link.requests.gets():
            trap = self._trap
            link.unanswered.append(trap if trap and trap.matches(words) else None)
        return True

    def _check_replies(self, link: _Link, data: bytes) -> bool:
        link.replies.feed(data)
        while (reply := link.replies.gets()) is not ...:
            trap = link.unanswered.popleft() if link.unanswered else None
            if trap and trap is self._trap and not isinstance(reply, hiredis.ReplyError):
                trap.skip -= 1
                if trap.skip < 0:
                    self._trap = None
                    trap.sprung.set()
                    return False
        return True
