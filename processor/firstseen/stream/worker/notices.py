"""Warnings that would otherwise come with every batch, or with every retry."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from firstseen.errors import Unavailable
from firstseen.stream.journal.formats import Blocked
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.ports import Clock, now_ms

log = logging.getLogger("firstseen")

_REMINDER_S = 30
_BRIEF_S = 2  # a shorter wait is no news for `status`
_MOST_NOTES = 10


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
        self._cause = ""

    def __bool__(self) -> bool:
        return self._began is not None

    @property
    def lasting_cause(self) -> str:
        return self._cause if self._began is not None and self._clock.monotonic() - self._began >= _BRIEF_S else ""

    def mention(self, cause: Unavailable) -> None:
        now, self._cause = self._clock.monotonic(), str(cause)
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


class StatusNotes:
    """Tells `status`, through the marks topic, why this worker waits and which topics it holds."""

    def __init__(self, ledger: Ledger, clock: Clock) -> None:
        self._ledger, self._clock = ledger, clock
        self._written_at: dict[str, int] = {}

    def update(self, outage: Outage, held_topics: Mapping[str, str]) -> None:
        """Call this only when Kafka has just answered, so that it adds no wait of its own."""
        now = now_ms(self._clock)
        causes = dict(islice(held_topics.items(), _MOST_NOTES)) | (
            {"": outage.lasting_cause} if outage.lasting_cause else {}
        )
        self._withdraw(self._written_at.keys() - causes.keys())
        for topic, cause in causes.items():
            if now - self._written_at.get(topic, 0) >= Blocked.HEARTBEAT_MS:
                self._ledger.write_note(Blocked(at=now, topic=topic, cause=cause))
                self._written_at[topic] = now

    def close(self) -> None:
        """Withdraw every note, or `status` would go on showing it for a minute after the remedy was rolled out."""
        with suppress(Unavailable):
            self._withdraw(set(self._written_at))

    def _withdraw(self, topics: set[str]) -> None:
        for topic in sorted(topics):
            self._ledger.write_note(Blocked(at=now_ms(self._clock), topic=topic, cause=""))
            del self._written_at[topic]
