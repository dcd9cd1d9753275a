"""The HTTP server behind `--metrics`: /metrics, /healthz and /readyz."""

import errno
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler

from prometheus_client import Metric, generate_latest

from firstseen.errors import FirstseenError
from firstseen.settings import Settings
from firstseen.stream.running.health import why_not_alive, why_not_ready
from firstseen.stream.running.lag import LagWatcher
from firstseen.stream.running.metrics import View, families
from firstseen.stream.running.supervisor import Slot

log = logging.getLogger("firstseen")

_CHECKS = {"/healthz": why_not_alive, "/readyz": why_not_ready}


class Monitor:
    """Serves the metrics and health of an instance's pipelines. It starts first, so probes pass during a slow start."""

    def __init__(self, pipelines: Sequence[Settings]) -> None:
        self.slots: Sequence[Slot] = ()
        self._pipelines = pipelines
        self._watchers: dict[str, LagWatcher] = {}

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Listen at --metrics, if it is set. Raises FirstseenError where that cannot be done."""
        address = self._pipelines[0].metrics
        if address is None:
            yield
            return
        with _listen(address, self) as server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            log.info("Serving /metrics, /healthz and /readyz at %s:%d.", address.rpartition(":")[0], server.port)
            try:
                yield
            finally:
                server.shutdown()

    @contextmanager
    def watching(self, slots: Sequence[Slot]) -> Iterator[None]:
        """Report on these workers, whose pipelines are prepared."""
        self.slots = slots
        with ExitStack() as stack:
            for settings in self._pipelines:
                if settings.metrics:
                    self._watchers[settings.pipeline] = stack.enter_context(closing(LagWatcher(settings)))
            yield

    def collect(self) -> Iterator[Metric]:
        views = []
        for settings in self._pipelines:
            slots = [slot for slot in self.slots if slot.settings is settings]
            watcher = self._watchers.get(settings.pipeline)
            views.append(View(settings, slots, watcher.lag() if watcher else {}))
        return families(views)

    def answer(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(self)
        if path not in _CHECKS:
            return HTTPStatus.NOT_FOUND, b"Ask for /metrics, /healthz or /readyz.\n"
        if reasons := _CHECKS[path](self.slots):
            return HTTPStatus.SERVICE_UNAVAILABLE, "".join(f"{reason}\n" for reason in reasons).encode()
        return HTTPStatus.OK, b"ok\n"


class _Server(socketserver.ThreadingTCPServer):
    """This replaces `http.server.HTTPServer`, which looks its own name up in DNS and can take seconds to start."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, monitor: Monitor) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self.monitor, self.port = monitor, self.socket.getsockname()[1]

    def handle_error(self, *_: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is not worth a log line
            log.exception("A request to --metrics failed.")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10  # or a client that says nothing would hold its thread for ever

    def do_GET(self) -> None:
        status, body = self.server.monitor.answer(self.path.partition("?")[0])
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        """Probes and scrapes would fill the log."""


def _listen(address: str, monitor: Monitor) -> _Server:
    host, _, port = address.rpartition(":")
    try:
        return _Server(host.strip("[]"), int(port), monitor)
    except OSError as error:
        remedy = {
            errno.EADDRINUSE: "Stop what listens there, or give --metrics another port.",
            errno.EACCES: "Give --metrics a port above 1023.",
        }.get(error.errno or 0, "Give --metrics an address of this machine, such as 127.0.0.1:9464.")
        raise FirstseenError(f"Cannot serve metrics at {address} ({error.strerror}). {remedy}") from None
