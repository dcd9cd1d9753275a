"""Simulated time, and processes that take turns in it. Every choice comes from one seeded generator."""

import heapq
import itertools
import random

from greenlet import getcurrent, greenlet

START_S = 1_800_000_000
REFUSED, FULL, UNANSWERED = "refused", "full", "unanswered"
"""The ways in which a call can fail. An unanswered call takes effect, and its reply is lost."""


class Killed(BaseException):
    """Unwinds a crashed process. Each port raises it again, so no clean-up of the product's reaches a server."""


class Scheduler:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.now = 0.0
        self.stall_rate = 0.0
        """The share of port calls that take far longer than the others."""
        self.watchers = []
        """Each is told of every port call, with the process and the call's name."""
        self.failure_of = None
        """If set, it is given each call's name and the ways in which it can fail, and returns one of them or None."""
        self.trace = []
        self._events = []
        self._order = itertools.count()

    @property
    def now_ms(self):
        return START_S * 1000 + int(self.now * 1000)

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def run(self, seconds):
        end, events = self.now + seconds, self._events
        while events and events[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(events)
            action(*arguments)
        self.now = end

    def latency(self):
        draw = self.rng.random()
        return self.rng.random() ** 2 * 0.8 if draw < self.stall_rate else 0.0002 + 0.004 * draw**3

    def note(self, text):
        self.trace.append(f"{self.now:8.3f} {text}")


class Process:
    """One operating-system process, and its `Clock`. Until `start`, it stands for the caller, whose waits move time."""

    def __init__(self, scheduler, name):
        self.scheduler, self.name = scheduler, name
        self.alive = True
        self.frozen_until = 0.0
        self._greenlet = None
        self._turn = 0

    def start(self, body):
        def live():
            try:
                body()
            except Killed:
                pass
            finally:
                self.alive = False

        self._greenlet = greenlet(live)
        self._greenlet.name = self.name
        self.wake()

    def kill(self):
        self.alive = False
        self.wake()

    def wake(self):
        """Cut the present sleep short."""
        self.scheduler.after(0, self._resume, self._turn)

    def call(self, name, ways=()):
        """Stand for the time that a port call takes, in which anything may happen. Return how it is to fail, if so."""
        if self.scheduler.watchers and self.alive:
            for watcher in list(self.scheduler.watchers):
                watcher(self, name)
        self.sleep(self.scheduler.latency())
        return ways and self.scheduler.failure_of and self.scheduler.failure_of(f"{self.name}: {name}", ways)

    def monotonic(self):
        return self.scheduler.now

    def time(self):
        return START_S + self.scheduler.now

    def sleep(self, seconds):
        scheduler = self.scheduler
        if self._greenlet is None:
            scheduler.run(seconds)
            return
        while self.alive and seconds > 0:
            # The floor keeps a remainder that is lost in rounding from stopping the clock.
            scheduler.after(max(seconds, 1e-6), self._resume, self._turn)
            self._greenlet.parent.switch()
            seconds = self.frozen_until - scheduler.now
        if not self.alive:
            raise Killed

    def _resume(self, turn):
        if turn == self._turn and not self._greenlet.dead:
            self._turn += 1
            self._greenlet.parent = getcurrent()
            self._greenlet.switch()
