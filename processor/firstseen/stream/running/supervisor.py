"""Keeping each pipeline's worker processes running."""

import logging
import multiprocessing
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from firstseen.errors import FirstseenError
from firstseen.model.counts import State, Stats
from firstseen.settings import Settings
from firstseen.stream.running import memory_guard
from firstseen.stream.running.assembly import worker_id
from firstseen.stream.running.child import CaughtUp, LogLine, Progress, work
from firstseen.stream.running.stages import awaited
from firstseen.stream.running.start import Prepared, present_ends

log = logging.getLogger("firstseen")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_STOP_PATIENCE_S = 25  # under Kubernetes' default of 30
_LONGEST_PAUSE_S = 30
_MOST_CRASHES = 5  # in a row, without getting past the records that were waiting
_MOST_KILLS = 10  # SIGKILL may come from outside, so it takes more to blame a record
_NAMED_MAX = 5


@dataclass
class Slot:
    """One worker, across restarts. Each process reuses its transactional id, which aborts what the last left open."""

    settings: Settings
    prepared: Prepared
    number: int
    id: str
    stats: Stats = field(default_factory=Stats)
    """The counts of the process that is running now."""

    earlier: Stats = field(default_factory=Stats)
    """The summed counts of the slot's earlier processes."""

    heard_at: float = field(default_factory=time.monotonic)
    restarts: int = 0
    crashes: int = 0
    stuck_at: list[str] = field(default_factory=list)
    """The places in the input that its processes have not moved on from."""

    caught_up: bool = False
    overfetched: bool = False
    """Whether its last process was ended by its `MemoryGuard`."""

    start_at: float | None = 0
    """When to start a process. None while one runs, and after the last has finished."""

    process: BaseProcess | None = None
    pipe: Connection | None = None

    _counting: threading.Lock = field(default_factory=threading.Lock)

    def total(self) -> Stats:
        with self._counting:
            return Stats.sum([self.earlier, self.stats])

    def retire(self, state: State) -> None:
        """Put an ended process's counts with the earlier ones. A scrape meanwhile must not see them twice."""
        with self._counting:
            self.earlier, self.stats = Stats.sum([self.earlier, self.stats]), Stats(state=state)


class Supervisor:
    def __init__(self, pipelines: Sequence[tuple[Settings, Prepared]]) -> None:
        self.slots = [
            Slot(settings, prepared, number, worker_id(settings, number))
            for settings, prepared in pipelines
            for number in range(1, settings.workers + 1)
        ]
        self.error: FirstseenError | None = None
        """The error that stopped a worker. All the others are then stopped too."""
        self.interrupted = False
        self._several = len(pipelines) > 1
        self._awaited = awaited([settings for settings, _ in pipelines])
        self._deadline: float | None = None
        self._said: set[tuple[str, str]] = set()
        self._recent: dict[tuple[str, str], tuple[int, float]] = {}

    def run(self) -> None:
        """Return when every worker has finished or been stopped."""
        with self._handling_signals():
            while any(slot.process or slot.start_at is not None for slot in self.slots):
                if self.interrupted or self.error:
                    self._stop()
                for slot in self.slots:
                    if slot.start_at is not None and slot.start_at <= time.monotonic() and self._may_start(slot):
                        self._start(slot)
                listening = {slot.pipe: slot for slot in self.slots if slot.pipe}
                ready = wait(list(listening), 0.2)
                for pipe, slot in listening.items():
                    if pipe in ready:
                        self._listen(slot, pipe)

    @contextmanager
    def _handling_signals(self) -> Iterator[None]:
        def interrupt(*_: object) -> None:
            self.interrupted = True

        before = {number: signal.signal(number, interrupt) for number in _SIGNALS}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _may_start(self, slot: Slot) -> bool:
        """With --until-caught-up, a later stage waits for those that feed it, and takes its goal from their work."""
        name = slot.settings.pipeline
        if name not in self._awaited:
            return True
        feeders = (other for other in self.slots if other.settings.pipeline in self._awaited[name])
        if not all(other.caught_up for other in feeders):
            return False
        try:
            prepared = replace(slot.prepared, goal=present_ends(slot.settings))
        except FirstseenError as error:
            self.error = error
            return False
        for other in self.slots:
            if other.settings is slot.settings:
                other.prepared = prepared
        del self._awaited[name]
        return True

    def _start(self, slot: Slot) -> None:
        spawn = multiprocessing.get_context("spawn")  # Kafka's clients do not survive a fork
        slot.heard_at = time.monotonic()  # first, or a health check would count the pause before it as silence
        slot.pipe, its_end = spawn.Pipe(duplex=False)
        small_fetches_s = memory_guard.SMALL_FETCHES_S if slot.overfetched else 0
        slot.process = spawn.Process(
            target=work, args=(slot.settings, slot.prepared, slot.id, its_end, small_fetches_s)
        )
        resource_tracker.ensure_running()  # starting it would unblock the signals
        # The worker inherits the block, so a Ctrl-C during its imports waits for its handler.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            slot.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
        its_end.close()
        slot.start_at = None

    def _stop(self) -> None:
        first = self._deadline is None
        if self._deadline is None:
            self._deadline = time.monotonic() + _STOP_PATIENCE_S
        for slot in self.slots:
            slot.start_at = None
            if slot.process and first:
                slot.process.terminate()
            elif slot.process and time.monotonic() > self._deadline:
                slot.process.kill()  # its transaction is aborted, and read again later

    def _listen(self, slot: Slot, pipe: Connection) -> None:
        try:
            news = pipe.recv()
        except (EOFError, OSError):
            pipe.close()
            self._ended(slot)
            return
        slot.heard_at = time.monotonic()
        if isinstance(news, Stats):
            slot.stats = news
        elif isinstance(news, CaughtUp):
            slot.caught_up = True
        elif isinstance(news, Progress) and news.places is None:
            slot.crashes, slot.stuck_at = 0, []
        elif isinstance(news, Progress):
            slot.stuck_at = news.places or slot.stuck_at  # a new process has no partitions until it has joined
        elif isinstance(news, LogLine):
            self._log(slot, news)
        elif self.error is None:
            self.error = type(news)(f"{slot.settings.pipeline}: {news}") if self._several else news

    def _ended(self, slot: Slot) -> None:
        assert slot.process is not None
        slot.process.join()
        status = slot.process.exitcode or 0
        slot.retire("caught_up" if slot.caught_up else "stopped")
        slot.process = slot.pipe = None
        if self.interrupted or self.error or slot.caught_up:
            return
        slot.crashes = 1 if status == 0 else slot.crashes + 1
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
        slot.overfetched = status == memory_guard.EXIT_STATUS
        if slot.overfetched:
            how = "met input that takes too much memory to unpack in large fetches"
        killed = status == -signal.SIGKILL
        if slot.crashes >= (_MOST_KILLS if killed else _MOST_CRASHES) and (slot.stuck_at or not killed):
            self.error = _gave_up(slot, how, killed)
            return
        self._log(slot, LogLine(logging.WARNING, f"Worker {slot.number} {how}. Starting another.", None))
        slot.restarts += 1
        slot.stats.enter("starting")
        slot.start_at = time.monotonic() + min(0.1 * (2 ** min(slot.crashes - 1, 10) - 1), _LONGEST_PAUSE_S)

    def _log(self, slot: Slot, logged: LogLine) -> None:
        """Log a worker's line, unless another worker has just logged the same."""
        pipeline, now = slot.settings.pipeline, time.monotonic()
        if logged.once:
            if (pipeline, logged.once) in self._said:
                return
            self._said.add((pipeline, logged.once))
        self._recent = {line: heard for line, heard in self._recent.items() if now - heard[1] < 5}
        if self._recent.setdefault((pipeline, logged.message), (slot.number, now))[0] != slot.number:
            return
        context = {
            "pipeline": pipeline if self._several or slot.settings.log_format == "json" else None,
            "worker": slot.number if slot.settings.workers > 1 or slot.settings.log_format == "json" else None,
        }
        # The worker has applied the levels, and lets -X debug through without --verbose.
        log.handle(log.makeRecord(log.name, logged.level, "", 0, "%s", (logged.message,), None, extra=context))


def _gave_up(slot: Slot, how: str, killed: bool) -> FirstseenError:
    more = f" and {len(slot.stuck_at) - _NAMED_MAX:,} more" if len(slot.stuck_at) > _NAMED_MAX else ""
    where = f", in the records from {', '.join(slot.stuck_at[:_NAMED_MAX])}{more} on" if slot.stuck_at else ""
    remedy = (
        "That is usually the out-of-memory killer: raise the memory limit."
        if killed
        else "This is a fault in firstseen or a library: please report it, with the lines above."
    )
    return FirstseenError(
        f"A worker of {slot.settings.pipeline} {how}, {slot.crashes} times in a row{where}. Nothing is lost. {remedy}"
    )
