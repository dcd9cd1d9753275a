"""The entry point of a worker process. It sends its counts, log lines and errors to the supervisor through a pipe."""

import gc
import logging
import signal
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

from firstseen.errors import FirstseenError, Unavailable
from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.settings import Settings
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.running.assembly import open_worker
from firstseen.stream.running.memory_guard import MemoryGuard
from firstseen.stream.running.start import Prepared

_REPORT_INTERVAL_S = 0.5
_COLLECT_INTERVAL_S = 10


@dataclass(frozen=True)
class LogLine:
    """A line for the log."""

    level: int
    message: str
    once: str | None


class CaughtUp:
    """The worker has reached the goal of --until-caught-up, and needs no replacement."""


@dataclass(frozen=True)
class Progress:
    places: list[str] | None
    """Where the worker found records waiting, and has yet to move on. None once it has got past them all."""


class _Forwarder(logging.Handler):
    def __init__(self, channel: "_Channel") -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        self._channel.send(LogLine(record.levelno, record.getMessage(), getattr(record, "once", None)))


class _Channel:
    def __init__(self, pipe: Connection, stats: Stats) -> None:
        self._pipe, self._stats = pipe, stats
        self._asked = False
        self._reported = self._collected = time.monotonic()

    def ask_to_stop(self, *_: object) -> None:
        self._asked = True  # a handler that raised could make the client drop records that it had gathered

    def send(self, news: LogLine | Stats | CaughtUp | Progress | FirstseenError) -> None:
        try:
            self._pipe.send(news)
        except OSError:  # the supervisor is gone, and a worker does not outlive it
            self._asked = True

    def committed(self) -> None:
        self._reported = float("-inf")

    def progressed(self, places: list[str] | None) -> None:
        self.send(Progress(places))

    def stopping(self) -> bool:
        now = time.monotonic()
        if now - self._reported > _REPORT_INTERVAL_S:
            self._reported = now
            self.send(self._stats)
        if now - self._collected > _COLLECT_INTERVAL_S:
            self._collected = now
            gc.collect()
        return self._asked


def work(settings: Settings, prepared: Prepared, own_id: str, pipe: Connection, small_fetches_s: float) -> None:
    """Run one worker until it is stopped or has caught up. An error that waiting cannot cure goes to the supervisor."""
    stats = Stats()
    channel = _Channel(pipe, stats)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, channel.ask_to_stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, (signal.SIGINT, signal.SIGTERM))
    log = logging.getLogger("firstseen")
    log.handlers, log.propagate = [_Forwarder(channel)], False
    log.setLevel(logging.DEBUG if settings.verbose else logging.INFO)
    try:
        identity = Identity(settings)
        # Batches make many objects but no reference cycles, so it is cheaper to collect garbage every few seconds.
        gc.freeze()
        gc.disable()
        clients, warned = Clients(settings, small_fetches_s, MemoryGuard().start), False
        while not channel.stopping():
            try:
                with open_worker(
                    settings,
                    identity,
                    prepared,
                    own_id,
                    channel.stopping,
                    stats,
                    channel.committed,
                    channel.progressed,
                    clients,
                ) as worker:
                    if worker.run():
                        channel.send(CaughtUp())
                        return
            except Unavailable as outage:  # no client can be made without an OAuth token
                if not warned:
                    log.warning("%s Waiting; nothing is lost.", outage)
                warned = True
                stats.enter("waiting")
                time.sleep(1)
    except FirstseenError as error:
        channel.send(error)
        sys.exit(1)
    finally:
        channel.send(stats)
