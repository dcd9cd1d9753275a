"""What each way of holding keys in Redis must do. `firstseen.stream.stores.store` adds all that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

from firstseen.model.claims import Candidates, Deferred, Verdicts
from firstseen.settings import Settings
from firstseen.stream.entries import Entry
from firstseen.stream.redis.epochs import DELETE
from firstseen.stream.redis.session import Call, Session, pick


class KeyStore(ABC):
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session, self._window_ms = session, settings.window

    @abstractmethod
    def judge(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        """Start judging a batch, and return a function that waits for the verdicts."""

    def after_commit(self, epoch: int, settling: list[Call], ranges: bytes, deferred: Sequence[Deferred]) -> list[Call]:
        """Return the calls to send after a commit. `settling` has one for each shard, which copies the marks."""
        return settling

    @abstractmethod
    def load(self, epoch: int, state: bytes, entry: Entry) -> Iterator[None]:
        """Apply a journal entry, pausing wherever Redis is at work. `state` is that of the epoch."""

    @abstractmethod
    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        """Forget these keys."""

    @abstractmethod
    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        """Estimate the memory for this many claims, whose logical keys are of this total size."""


def deleting(session: Session, kind: bytes, keys: Sequence[bytes]) -> list[Call]:
    """The calls that delete each logical key's Redis key of this kind."""
    return [Call(shard, DELETE, pick(keys, some), (), prefix + kind) for shard, prefix, some in session.pieces(keys)]
