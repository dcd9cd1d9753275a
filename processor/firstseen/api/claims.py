"""Where a deduplicator keeps the claims of the records that have been processed."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from firstseen.model.claims import Candidates, Claim
from firstseen.settings import FOREVER, Settings
from firstseen.stores.memory import MemoryStore
from firstseen.stores.saved import SavedKeys

KeyedClaim = tuple[bytes, bytes]
"""A key, and the row that claims it."""


class Claims(Protocol):
    def find(self, candidates: Candidates) -> set[KeyedClaim]:
        """Return claims on these keys, among them one less than a window from each candidate that has any."""

    def add(self, claims: Sequence[KeyedClaim]) -> None:
        """Keep these for a window and the grace. Adding one twice is harmless."""

    def close(self) -> None: ...


class MemoryClaims:
    def __init__(self, settings: Settings) -> None:
        self._store = MemoryStore(settings)

    def find(self, candidates: Candidates) -> set[KeyedClaim]:
        return {(key, row) for key, row in zip(candidates.keys, self._store.near(candidates)) if row}

    def add(self, claims: Sequence[KeyedClaim]) -> None:
        for key, row in claims:
            self._store.load(key, row)

    def close(self) -> None:
        """There is nothing to let go of."""


class RedisClaims:
    """One Redis key for each claim, named by its key and `time // window`.

    Kept records are a window apart, so a bucket has one claim. Consumers thus share keys with no read-modify-write,
    and a key that is never idle leaves nothing behind that grows.
    """

    def __init__(self, settings: Settings, key_settings: Mapping[str, Any]) -> None:
        self._window_ms = window = settings.window
        self._redis = SavedKeys(settings, "app", {**key_settings, "window_ms": window})
        self._expiry = () if window == FOREVER else ("PX", window + settings.grace)
        self._checked = False

    def find(self, candidates: Candidates) -> set[KeyedClaim]:
        if not self._checked:
            self._redis.check_key_settings(note=True)
            self._checked = True
        places = list({(key, at // self._window_ms) for key, at in zip(candidates.keys, candidates.times)})
        replies = self._redis.call(
            [("MGET", *(self._name(key, bucket + step) for step in (-1, 0, 1))) for key, bucket in places]
        )
        return {(key, row) for (key, _), rows in zip(places, replies) for row in rows if row}

    def add(self, claims: Sequence[KeyedClaim]) -> None:
        window = self._window_ms
        self._redis.call(
            [("SET", self._name(key, Claim.of(row).time // window), row, *self._expiry) for key, row in claims]
        )

    def close(self) -> None:
        self._redis.close()

    def _name(self, key: bytes, bucket: int) -> bytes:
        # The hash tag puts a key's buckets in one Cluster slot. Its letter keeps it from being empty, and so void,
        # for a key that begins with a closing brace.
        return b"%s{k%s}%d" % (self._redis.prefix, key, bucket)
