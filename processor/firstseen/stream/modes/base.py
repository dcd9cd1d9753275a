"""All that a mode decides. `WorkerMode` has the part that a worker needs, and this adds Redis and the commands."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.worker.mode import WorkerMode


class Seen(NamedTuple):
    """A record that a command has read from a topic, in order to judge it again without Redis."""

    time: int
    content: int | bytes | None
    """Its fingerprint or, in mode `changes`, its reading."""

    label: Any = None
    """Whatever the command knows the record by."""


class Match(NamedTuple):
    """Why a record does not belong in the output, and the published record that accounts for that."""

    verdict: Literal["duplicate", "conflict"]
    original: Seen


class Mode(WorkerMode):
    writes_after_commit: bool
    """Whether Redis learns of a kept record only after its commit, and so may be behind Kafka for a moment.

    `forget` then cannot delete keys in place, since a worker could put one back. It starts a new epoch instead.
    """

    why_unlisted = ""
    """Why the commands cannot read the live keys from Redis, and read the journal instead. Empty if they can."""

    copies_prolong = False
    """Whether a dropped copy prolongs the window, so that a record's original may be any time before it."""

    def __init__(self, settings: Settings, identity: Identity) -> None:
        self._settings, self._identity = settings, identity

    @abstractmethod
    def key_store(self, session: Session) -> KeyStore:
        """How its keys are laid out in Redis."""

    @abstractmethod
    def describe(self) -> str:
        """What the pipeline does, in a few words for its log."""

    @abstractmethod
    def describe_reach(self, treated: str, until: str) -> str:
        """A sentence on what a kept record suppresses. The parts are such as "dropped" and "until 09:00"."""

    @abstractmethod
    def remember(self, published: list[Seen], record: Seen) -> None:
        """Add a key's next published record to those that later ones are judged against, which are sorted by time."""

    @abstractmethod
    def judge_again(self, record: Seen, published: Sequence[Seen], before: int) -> Match | None:
        """Judge a record by its key's published ones, of which the first `before` came before it. None if it is new."""
