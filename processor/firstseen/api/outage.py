"""Waiting for Redis or the Schema Registry to come back."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TypeVar

from firstseen.errors import Unavailable

log = logging.getLogger("firstseen")

T = TypeVar("T")

_LONGEST_PAUSE_S = 2
_REMINDER_S = 30


class Outage:
    """Paces the attempts at one call, and logs now and then that they go on."""

    def __init__(self, timeout_s: float | None = None) -> None:
        self._deadline = float("inf") if timeout_s is None else time.monotonic() + timeout_s
        self._mentioned = float("-inf")
        self._pause_s = 0.025

    def pause_s(self, error: Unavailable) -> float:
        """Return how long to wait before the next attempt, or raise the error once the timeout has passed."""
        if (now := time.monotonic()) >= self._deadline:
            raise error
        if now - self._mentioned >= _REMINDER_S:
            self._mentioned = now
            log.warning("%s Waiting; nothing is lost.", error)
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return self._pause_s


def patiently(call: Callable[[], T], timeout_s: float | None) -> T:
    outage = Outage(timeout_s)
    while True:
        try:
            return call()
        except Unavailable as error:
            time.sleep(outage.pause_s(error))


async def patiently_in_thread(call: Callable[[], T], timeout_s: float | None) -> T:
    """The pauses are the event loop's, so cancelling the task ends the attempts."""
    outage = Outage(timeout_s)
    while True:
        try:
            return await asyncio.to_thread(call)
        except Unavailable as error:
            await asyncio.sleep(outage.pause_s(error))
