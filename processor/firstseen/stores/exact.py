"""The `exact` store: one Redis key for each claim."""

import struct
from collections.abc import Callable, Sequence

from firstseen.protocol.claims import ORIGIN_BYTES, ROW, Candidates, Verdicts
from firstseen.protocol.formats import Entry
from firstseen.protocol.ports import Span
from firstseen.settings import FOREVER
from firstseen.stores.base import MOST_KEYS, READY, RESTORING, Call, RedisStore, pack_spans, pick, stamp_of
from firstseen.stores.scripts import script

HEAD, BUCKET = b"k", b"b"
_TIME = struct.Struct("<12xq").unpack_from
_BYTES_PER_CLAIM = 150  # besides the key's name

_CLAIM = script("guard", "claim")
_CLAIM_LATER = script("guard", "buckets", "claim_later")
_LOAD_LATER = script("guard", "buckets", "load_later")
_DELETE = script("guard", "delete", flags="allow-oom")  # forgetting is one way to make room


class ExactStore(RedisStore):
    """A key's first claim is its head. A later keeper of that key goes to a bucket, named by its time and the window.

    One call claims the heads. Only records that a head does not settle need a second, which declares their buckets.
    """

    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]:
        keys, rows, times = candidates.keys, candidates.rows, candidates.times
        packed_spans, window = pack_spans(spans), self.window_ms
        taken = self._claim_heads(epoch, READY, keys, rows, packed_spans)

        def verdicts() -> Verdicts:
            at, heads = taken()
            originals, later = {}, []
            for index, head in heads:
                if head[:ORIGIN_BYTES] == rows[index][:ORIGIN_BYTES]:
                    continue  # rule *owner*: a redelivery meets its own claim
                if len(head) == ROW.size and -window < _TIME(head)[0] - times[index] < window:
                    originals[index] = head
                else:  # far from the head, or the head is flagged as having buckets
                    later.append(index)
            if later:
                found = self._claim_later(epoch, pick(keys, later), pick(rows, later), packed_spans)
                originals.update((later[index], row) for index, row in found)
            return Verdicts(originals, at=at)

        return verdicts

    def load(self, epoch: int, entry: Entry) -> None:
        if entry.kind == "forget":
            self.delete(epoch, RESTORING, entry.keys)
            return
        _, heads = self._claim_heads(epoch, RESTORING, entry.keys, entry.rows, b"")()
        later = [index for index, head in heads if head[: ROW.size] != entry.rows[index]]
        keys, rows, calls = pick(entry.keys, later), pick(entry.rows, later), []
        for shard, prefix, indexes in self.pieces(keys, MOST_KEYS // 2):
            names = [name for index in indexes for name in self._names(prefix, keys[index], rows[index], (0,))]
            calls.append(Call(shard, _LOAD_LATER, names, (_stamped(epoch, pick(rows, indexes)), int(entry.borrowed))))
        if calls:
            self.start(epoch, RESTORING, calls)()

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        """Delete these keys' heads, which voids their buckets too."""
        self.start(epoch, state, deleting_heads(self, keys))()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * (_BYTES_PER_CLAIM + len(self.namespace)) + key_bytes

    def _claim_heads(
        self, epoch: int, state: bytes, keys: Sequence[bytes], rows: Sequence[bytes], spans: bytes
    ) -> Callable[[], tuple[int, list[tuple[int, bytes]]]]:
        """Returns a function that waits for Redis's time, and for the index and head of each key that was taken."""
        calls, groups = [], []
        for shard, prefix, indexes in self.pieces(keys):
            head_prefix = prefix + HEAD
            names = [head_prefix + key for key in pick(keys, indexes)]
            calls.append(Call(shard, _CLAIM, names, (spans, _stamped(epoch, pick(rows, indexes)))))
            groups.append(indexes)
        receive = self.start(epoch, state, calls)

        def taken() -> tuple[int, list[tuple[int, bytes]]]:
            replies = receive()
            found: list[tuple[int, bytes]] = []
            for indexes, (_, places, heads) in zip(groups, replies):
                found += zip(map(indexes.__getitem__, places), heads)
            return min((reply[0] for reply in replies), default=0), found

        return taken

    def _claim_later(
        self, epoch: int, keys: Sequence[bytes], rows: Sequence[bytes], spans: bytes
    ) -> list[tuple[int, bytes]]:
        calls = []
        order: list[int] = []
        for shard, prefix, indexes in self.pieces(keys, MOST_KEYS // 4):
            names = [name for index in indexes for name in self._names(prefix, keys[index], rows[index], (0, -1, 1))]
            calls.append(
                Call(shard, _CLAIM_LATER, names, (spans, _stamped(epoch, pick(rows, indexes)), self.window_ms))
            )
            order += indexes
        originals = (row for reply in self.start(epoch, READY, calls)() for row in reply)
        return [(index, row) for index, row in zip(order, originals) if row]

    def _names(self, prefix: bytes, key: bytes, row: bytes, shifts: Sequence[int]) -> list[bytes]:
        """The names of a key's head, and of buckets around the row's time."""
        bucket = 0 if self.window_ms == FOREVER else _TIME(row)[0] // self.window_ms
        return [prefix + HEAD + key, *(b"%s%s%d:%s" % (prefix, BUCKET, bucket + shift, key) for shift in shifts)]


def deleting_heads(store: RedisStore, keys: Sequence[bytes]) -> list[Call]:
    """The other stores do this as they load, since after a switch from this one the heads may never expire."""
    return [
        Call(shard, _DELETE, [prefix + HEAD + key for key in pick(keys, indexes)])
        for shard, prefix, indexes in store.pieces(keys)
    ]


def _stamped(epoch: int, rows: Sequence[bytes]) -> bytes:
    stamp = stamp_of(epoch)
    return stamp + stamp.join(rows)
