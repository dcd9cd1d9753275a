"""Reading the keys that the store `exact` holds, in either mode. Nothing here writes."""

from collections.abc import Callable, Iterator, Sequence

from firstseen.model.claims import CLAIM_BYTES, STAMP_BYTES, STAMPED_BYTES, Claim
from firstseen.stream.redis.scanning import pages, scan
from firstseen.stream.redis.session import pick
from firstseen.stream.stores.exact import BUCKET, HEAD
from firstseen.stream.stores.states import STATE, StateStore
from firstseen.stream.stores.store import RedisStore


class Inspection:
    """One epoch's keys. What an earlier epoch left behind drops nothing, so it does not count."""

    def __init__(self, store: RedisStore, epoch: int) -> None:
        self._session, self._epoch = store.session, epoch
        self._kind = STATE if isinstance(store.keys, StateStore) else HEAD
        self._with_buckets: dict[bytes, bytes] = {}  # the heads that `claims` met with a flag

    def scan(self, select: Callable[[list[bytes]], list[bytes]]) -> Iterator[list[bytes]]:
        """Yield the selected logical keys a page at a time, whatever their epoch."""
        return self._scan(self._kind, select)

    def claims(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The claim in each live key's head or state."""
        found = {}
        for key, value in self._read(keys, [self._kind + key for key in keys]):
            found[key] = value[STAMP_BYTES:STAMPED_BYTES]
            if self._kind == HEAD and len(value) > STAMPED_BYTES:
                self._with_buckets[key] = value[:STAMPED_BYTES]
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
                    yield from ((key, Claim.of(value[at:])) for at in range(STAMPED_BYTES, len(value), CLAIM_BYTES))

    def _scan(self, kind: bytes, select: Callable[[list[bytes]], list[bytes]]) -> Iterator[list[bytes]]:
        session = self._session
        start = len(session.prefixes[0]) + len(kind)
        glob = session.namespace + b"?" * (len(session.prefixes[0]) - len(session.namespace)) + kind + b"*"
        return scan(session.link, glob, lambda names: select([name[start:] for name in names]))

    def _read(self, keys: Sequence[bytes], names: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """Yield each key whose name, in that key's shard, has a value that counts. A tombstone is a bare stamp."""
        for page_keys, page_names in zip(pages(keys), pages(names)):
            pieces = list(self._session.pieces(page_keys))
            replies = self._session.link.call_each(
                [(prefix, ("MGET", *(prefix + name for name in pick(page_names, at)))) for _, prefix, at in pieces]
            )
            for (shard, _, indexes), values in zip(pieces, replies):
                stamp, held = self._session.stamp(self._epoch, shard), zip(pick(page_keys, indexes), values)
                yield from ((key, value) for key, value in held if value and value.startswith(stamp) and value != stamp)
