"""Warnings that would otherwise come with every batch, or with every retry."""

import logging

from firstseen.errors import Unavailable
from firstseen.stream.ports import Clock

log = logging.getLogger("firstseen")

_REMINDER_S = 30


class Warnings:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def __contains__(self, subject: str) -> bool:
        return subject in self._given

    def once(self, subject: str, message: str) -> None:
        """Warn of a subject once. The supervisor reads `once`, so that several workers give one warning too."""
        if subject not in self._given:
            self._given.add(subject)
            log.warning("%s", message, extra={"once": subject})


class Outage:
    """Says when a wait begins, that it goes on, and when it is over."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._began: float | None = None
        self._mentioned = 0.0

    def __bool__(self) -> bool:
        return self._began is not None

    def mention(self, cause: Unavailable) -> None:
        now = self._clock.monotonic()
        if self._began is None:
            log.warning("%s Waiting; nothing is lost.", cause)
            self._began = self._mentioned = now
        elif now - self._mentioned >= _REMINDER_S:
            log.warning("%s Still waiting, after %.0f s; nothing is lost.", cause, now - self._began)
            self._mentioned = now

    def end(self) -> None:
        if self._began is not None:
            log.info("Working again, after %.0f s.", self._clock.monotonic() - self._began)
        self._began = None
