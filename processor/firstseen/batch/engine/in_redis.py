"""Saved claims in Redis. The names and values here are a stored format."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress
from typing import Any

from firstseen.batch.engine.rule import Rule
from firstseen.batch.engine.state import Slot
from firstseen.errors import Unavailable
from firstseen.settings import FOREVER, Settings
from firstseen.stream.redis.link import Command, Link
from firstseen.stream.redis.scanning import scan

_CALLS_AT_ONCE = 20_000
_KEYS_IN_A_CALL = 1000
# A slot's name. The hash tag puts a key's buckets in one Cluster slot. Its letter keeps it from being empty, and so
# void, for a key that begins with a closing brace.
_NAME = b"{k%s}%d"


class RedisStorage:
    """The keys under `NAME:USE:`. It connects on first use."""

    def __init__(self, settings: Settings, use: str) -> None:
        self.name = settings.pipeline
        self.path: str | None = None
        self._link = Link(settings.redis.get_secret_value())
        self._space = self.prefix = f"{self.name}:{use}:".encode()

    def check_writable(self) -> None:
        """Only a write can tell."""

    def note(self, proposed: bytes = b"", *, write: bool = False) -> bytes:
        key = self._space + b"settings"
        note: bytes = self.call([("SET", key, proposed, "NX", "GET") if write else ("GET", key)])[0] or proposed
        # With the note in each name, claims made under other settings stay unseen even if the note is deleted.
        self.prefix = b"%s%s:" % (self._space, hashlib.sha256(note).hexdigest()[:8].encode())
        return note

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        return self.call([("GET", self.prefix + key) for key in keys])

    def write(self, changes: Iterable[Mapping[bytes, bytes]], life_ms: int | None = None) -> None:
        for values in changes:
            self.call(self.writing(values, life_ms))

    def writing(self, values: Mapping[bytes, bytes], life_ms: int | None) -> list[Command]:
        prefix, expiry = self.prefix, ("PX", life_ms) if life_ms else ()
        return [
            ("SET", prefix + key, value, *expiry) if value else ("DEL", prefix + key) for key, value in values.items()
        ]

    @property
    def is_sharded(self) -> bool:
        """Whether the keys of one command must share a hash tag."""
        return self._link.clustered

    def pages(self) -> Iterator[list[bytes]]:
        self._link.close()  # It may have idled for too long, and a scan is not tried again.
        return scan(self._link, self.prefix + b"*", lambda names: [name[len(self.prefix) :] for name in names])

    def everything(self, input_bytes: int) -> None:
        """A scan costs a `GET` for each key too."""

    def clear(self) -> None:
        self.write(dict.fromkeys(page, b"") for page in self.pages())
        self.call([("DEL", self._space + b"settings")])

    def close(self) -> None:
        self._link.close()

    def call(self, commands: Sequence[Command]) -> list[Any]:
        """Run commands that are harmless to repeat, each where its first key lives."""
        replies = []
        for start in range(0, len(commands), _CALLS_AT_ONCE):
            calls = [(command[1], command) for command in commands[start : start + _CALLS_AT_ONCE]]
            try:
                replies += self._link.call_each(calls)
            except Unavailable:  # Redis closes a connection that idles while its user works.
                self._link.close()
                replies += self._link.call_each(calls)
        return replies


class SharedState:
    """The state of consumers that work at the same time.

    Each slot is a Redis key of its own. So consumers share keys with no read-modify-write, and a key that is never
    idle leaves nothing behind that grows.

    What is saved reaches Redis with `flush`, or in the same round trip as the next `find`.
    """

    def __init__(self, storage: RedisStorage, settings: Settings) -> None:
        self._storage, self._has_buckets = storage, Rule.of(settings).has_buckets
        self._life_ms = None if settings.window == FOREVER else settings.window + settings.grace
        self.unsaved: dict[bytes, bytes] = {}

    def find(self, keys: Sequence[bytes], buckets: Sequence[int], steps: Sequence[int]) -> dict[Slot, bytes]:
        # Release 0.1.0 put a claim from before 1970 in bucket -1 of the window `forever`.
        steps = steps if self._has_buckets else (-1, 0)
        slots = [(key, bucket + step) for key, bucket in dict.fromkeys(zip(keys, buckets)) for step in steps]
        names = list(map((self._storage.prefix.replace(b"%", b"%%") + _NAME).__mod__, slots))
        size = len(steps) if self._storage.is_sharded else _KEYS_IN_A_CALL
        replies = self._after_writes([("MGET", *names[at : at + size]) for at in range(0, len(names), size)])
        values = list(chain.from_iterable(replies))
        found = compress(zip(slots, values), values)
        return dict(found) if self._has_buckets else {(key, 0): value for (key, _), value in found}

    def save(self, values: Mapping[Slot, bytes]) -> None:
        self.unsaved.update(zip(map(_NAME.__mod__, values), values.values()))

    def flush(self) -> None:
        self._after_writes([])

    def _after_writes(self, reads: list[Command]) -> list[Any]:
        writes = self._storage.writing(self.unsaved, self._life_ms)
        replies = self._storage.call([*writes, *reads])
        self.unsaved = {}
        return replies[len(writes) :]
