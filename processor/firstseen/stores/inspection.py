"""Reading the keys that the store `exact` holds, in either mode. Nothing here writes."""

from collections.abc import Callable, Iterator, Sequence

from firstseen.model.claims import ROW, Claim
from firstseen.stores.base import RedisStore, pick, stamp_of
from firstseen.stores.exact import BUCKET, HEAD
from firstseen.stores.scanning import pages, scan
from firstseen.stores.states import STATE, StateStore

_STAMP_BYTES = len(stamp_of(0))
_HEAD_BYTES = _STAMP_BYTES + ROW.size


class Inspection:
    """One epoch's keys. What an earlier epoch left behind drops nothing, so it does not count."""

    def __init__(self, store: RedisStore, epoch: int) -> None:
        self._store, self._stamp = store, stamp_of(epoch)
        self._kind = STATE if isinstance(store, StateStore) else HEAD
        self._with_buckets: dict[bytes, bytes] = {}  # the heads that `claims` met with a flag

    def scan(self, select: Callable[[list[bytes]], list[bytes]]) -> Iterator[list[bytes]]:
        """Yield the selected logical keys a page at a time, whatever their epoch."""
        return self._scan(self._kind, select)

    def claims(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The row of each live key's head or state."""
        found = {}
        for key, value in self._read(keys, [self._kind + key for key in keys]):
            if value.startswith(self._stamp):
                found[key] = value[_STAMP_BYTES:_HEAD_BYTES]
                if self._kind == HEAD and len(value) > _HEAD_BYTES:
                    self._with_buckets[key] = value[:_HEAD_BYTES]
        return found

    def later_claims(self) -> Iterator[tuple[bytes, Claim]]:
        """The claims in the buckets of the keys that `claims` has found. If there are any, this takes another pass."""
        heads = self._with_buckets
        if not heads:
            return
        for names in self._scan(BUCKET, lambda names: [name for name in names if name.partition(b":")[2] in heads]):
            keys = [name.partition(b":")[2] for name in names]
            for key, value in self._read(keys, [BUCKET + name for name in names]):
                if value.startswith(heads[key]):
                    yield from ((key, Claim.of(value[at:])) for at in range(_HEAD_BYTES, len(value), ROW.size))

    def _scan(self, kind: bytes, select: Callable[[list[bytes]], list[bytes]]) -> Iterator[list[bytes]]:
        store = self._store
        start = len(store.prefixes[0]) + len(kind)
        glob = store.namespace + b"?" * (len(store.prefixes[0]) - len(store.namespace)) + kind + b"*"
        return scan(store.link, glob, lambda names: select([name[start:] for name in names]))

    def _read(self, keys: Sequence[bytes], names: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Yield each key whose name, in that key's shard, has a value."""
        for page_keys, page_names in zip(pages(keys), pages(names)):
            pieces = list(self._store.pieces(page_keys))
            replies = self._store.link.call_each(
                [(prefix, ("MGET", *(prefix + name for name in pick(page_names, at)))) for _, prefix, at in pieces]
            )
            for (_, _, indexes), values in zip(pieces, replies):
                yield from ((key, value) for key, value in zip(pick(page_keys, indexes), values) if value)
