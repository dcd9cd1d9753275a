"""All that a mode decides. `WorkerMode` has the part that a worker needs, and this adds Redis and the commands."""

from abc import abstractmethod

from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.worker.mode import WorkerMode


class Mode(WorkerMode):
    writes_after_commit: bool
    """Whether Redis learns of a kept record only after its commit, and so may be behind Kafka for a moment.

    `forget` then cannot delete keys in place, since a worker could put one back. It starts a new epoch instead.
    """

    why_unlisted = ""
    """Why the commands cannot read the live keys from Redis, and read the journal instead. Empty if they can."""

    def __init__(self, settings: Settings, identity: Identity) -> None:
        self._settings, self._identity = settings, identity

    @abstractmethod
    def key_store(self, session: Session) -> KeyStore:
        """How its keys are laid out in Redis."""

    @abstractmethod
    def describe(self) -> str:
        """What the pipeline does, in a few words for its log."""
