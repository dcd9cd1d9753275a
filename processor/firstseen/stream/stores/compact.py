"""The `compact` store: the promise of `exact`, with each claim as 35 bytes in its shard's table.

A claim is a 128-bit digest of the key, the time it was last met, and all that `exact` knows about the kept record.
Claims lie in small pages, which are the fields of Redis hashes. Pages are split and merged a few at a time, so there is
no capacity to set and no long pause to grow. A page drops its expired claims whenever it is read, and a sweep reads
the pages that no record leads to.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from firstseen.model.claims import CLAIM_BYTES, STEM_LAST, Candidates, Deferred, Verdicts
from firstseen.stream.entries import Entry
from firstseen.stream.redis import shards
from firstseen.stream.redis.scripts import DIGEST_BYTES, Script
from firstseen.stream.redis.session import Call, pick
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.stores.digests import digests_of, verdicts_of
from firstseen.stream.stores.exact import stale_heads

_BYTES_PER_CLAIM = 44

_JUDGE = Script("compact_judge")
_LOAD = Script("compact_load")
_DELETE = Script("compact_delete", "allow-oom")


class CompactStore(KeyStore):
    """Every call declares all of the table's keys, so a script can lay it out as it likes and one call judges a batch.

    Claims need no epoch's stamp, because `begin` deletes the table.
    """

    _swept_at = 0

    def judge(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        calls, groups = self._claiming(_JUDGE, candidates.keys, candidates.claims)
        receive = self._session.start_judging(epoch, calls, ranges)
        return lambda: verdicts_of(groups, receive())

    def after_commit(self, epoch: int, settling: list[Call], ranges: bytes, deferred: Sequence[Deferred]) -> list[Call]:
        """Judging sweeps out expired claims too. This is for shards that get no records."""
        now = self._session.shards[0].now  # it moves only with each `status`, every few seconds
        if not self._session.ttl_ms or now == self._swept_at:
            return settling
        self._swept_at, prefixes = now, enumerate(self._session.prefixes)
        return settling + [Call(shard, _DELETE, self._table, [b""], prefix) for shard, prefix in prefixes]

    def load(self, epoch: int, state: bytes, entry: Entry) -> Iterator[None]:
        calls, _ = self._claiming(_LOAD, entry.keys, entry.values, int(entry.borrowed))
        yield from self._session.overlapped(epoch, state, stale_heads(self._session, state, entry.keys) + calls)

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        """Delete these keys' heads, which voids their buckets too."""
        calls = [
            Call(shard, _DELETE, self._table, [digests_of(self._session.namespace, pick(keys, indexes))], prefix)
            for shard, prefix, indexes in self._session.pieces(keys)
        ]
        self._session.start(epoch, state, calls)()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * _BYTES_PER_CLAIM

    def _claiming(
        self, script: Script, keys: Sequence[bytes], claims: Sequence[bytes], *more: int
    ) -> tuple[list[Call], list[Sequence[int]]]:
        """Returns the calls, and the indexes of each one's keys."""
        calls, groups, table = [], [], self._table
        for shard, prefix, indexes in self._session.pieces(keys):
            digests = _matrix(digests_of(self._session.namespace, pick(keys, indexes)), DIGEST_BYTES)
            # A digest's first byte chooses its hash. A key's records stay in order, and no other order matters.
            order = np.argsort(digests[:, 0] % (len(table) - 1), kind="stable")
            ordered = _matrix(b"".join(pick(claims, indexes)), CLAIM_BYTES)[order]
            records = np.hstack((digests[order], ordered[:, STEM_LAST]))
            calls.append(
                Call(shard, script, table, (records.tobytes(), ordered.tobytes(), self._window_ms, *more), prefix)
            )
            groups.append(pick(indexes, order.tolist()))
        return calls, groups

    @property
    def _table(self) -> list[bytes]:
        return shards.table(len(self._session.shards))


def _matrix(joined: bytes, width: int) -> "np.ndarray[Any, Any]":
    return np.frombuffer(joined, np.uint8).reshape(-1, width)
