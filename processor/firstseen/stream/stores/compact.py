"""The `compact` store: the promise of `exact`, with each claim as 35 bytes in its shard's table."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from firstseen.model.claims import ROW_BYTES, STEM_LAST, Candidates, Deferred, Verdicts
from firstseen.stream.journal.formats import Entry
from firstseen.stream.ports import Progress, Span
from firstseen.stream.redis import shards
from firstseen.stream.redis.scripts import Script
from firstseen.stream.stores.base import READY, RESTORING, Call, Loader, RedisStore, pack_spans, pick
from firstseen.stream.stores.digests import DIGEST_BYTES, digests_of, verdicts_of
from firstseen.stream.stores.exact import stale_heads

_BYTES_PER_CLAIM = 43

_JUDGE = Script("compact_judge")
_LOAD = Script("compact_load")
_DELETE = Script("compact_delete", "allow-oom")


class CompactStore(RedisStore):
    """Every call declares all of the table's keys, so a script can lay it out as it likes and one call judges a batch.

    Claims need no epoch's stamp, because `begin` deletes the table.
    """

    _swept_at_lease = 0

    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]:
        calls, groups = self._claiming(_JUDGE, candidates.keys, candidates.rows)
        receive = self.start_judging(epoch, calls, pack_spans(spans))
        return lambda: verdicts_of(groups, receive())

    def settle(
        self,
        epoch: int,
        spans: Sequence[Span],
        progress: Mapping[int, Progress],
        lease: int,
        journal_end: int = 0,
        deferred: Sequence[Deferred] = (),
    ) -> None:
        calls = self.settling(progress, lease, journal_end)
        # Judging sweeps too. This is for shards that get no records, and the lease moves only every few seconds.
        if self._ttl_ms and lease != self._swept_at_lease:
            self._swept_at_lease = lease
            calls += [Call(shard, _DELETE, self._table, [b""], prefix) for shard, prefix in enumerate(self.prefixes)]
        self.start(epoch, READY, calls)()

    def loader(self, epoch: int, state: bytes = RESTORING) -> Loader:
        return Loader(partial(self._start_loading, epoch, state), partial(self.delete, epoch, state))

    def _start_loading(self, epoch: int, state: bytes, entry: Entry) -> Callable[[], object]:
        calls, _ = self._claiming(_LOAD, entry.keys, entry.rows, int(entry.borrowed))
        return self.start(epoch, state, stale_heads(self, state, entry.keys) + calls)

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        """Delete these keys' heads, which voids their buckets too."""
        calls = [
            Call(shard, _DELETE, self._table, [digests_of(self.namespace, pick(keys, indexes))], prefix)
            for shard, prefix, indexes in self.pieces(keys)
        ]
        self.start(epoch, state, calls)()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * _BYTES_PER_CLAIM

    def _claiming(
        self, script: Script, keys: Sequence[bytes], rows: Sequence[bytes], *more: int
    ) -> tuple[list[Call], list[Sequence[int]]]:
        """Returns the calls, and the indexes of each one's keys."""
        calls, groups, table = [], [], self._table
        for shard, prefix, indexes in self.pieces(keys):
            digests = _matrix(digests_of(self.namespace, pick(keys, indexes)), DIGEST_BYTES)
            # A digest's first byte chooses its hash. A key's records stay in order, and no other order matters.
            order = np.argsort(digests[:, 0] % (len(table) - 1), kind="stable")
            ordered = _matrix(b"".join(pick(rows, indexes)), ROW_BYTES)[order]
            records = np.hstack((digests[order], ordered[:, STEM_LAST]))
            calls.append(
                Call(shard, script, table, (records.tobytes(), ordered.tobytes(), self.window_ms, *more), prefix)
            )
            groups.append(pick(indexes, order.tolist()))
        return calls, groups

    @property
    def _table(self) -> list[bytes]:
        return shards.table(self.link.clustered)


def _matrix(joined: bytes, width: int) -> "np.ndarray[Any, Any]":
    return np.frombuffer(joined, np.uint8).reshape(-1, width)
