"""The `exact` store: one Redis key for each claim."""

import struct
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import count

from firstseen.model.claims import CLAIM_BYTES, Candidates, Verdicts, stamped, time_of, times_of
from firstseen.rules.window import is_own, within_window
from firstseen.settings import FOREVER, Settings
from firstseen.stream.entries import Entry
from firstseen.stream.redis.epoch_keys import READY, RESTORING
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import MOST_KEYS, Call, Session, pick
from firstseen.stream.stores.base import KeyStore, deleting
from firstseen.stream.stores.digests import verdicts_of

HEAD, BUCKET = b"k", b"b"
_BYTES_PER_CLAIM = 150  # besides the key's name
_MANY = 0.3  # of a batch; about here, declaring every record's buckets costs what the second call does

_CLAIM = Script("claim")
_CLAIM_LATER = Script("claim_later")
_LOAD_LATER = Script("load_later")


class ExactStore(KeyStore):
    """A key's first claim is its head. Its claims in other windows go to buckets, which are named by `time // window`.

    A head is made with `SET key claim NX GET PXAT …`, which is the only command that a new key needs. A live claim is
    never replaced by another record's. A bucket counts only under the head that it was made under.

    There are three routes to a verdict, and all give the same one. Each saves over a tenth of the CPU time on some
    common input:

    - One call claims a batch's heads. That settles new keys and their copies.
    - The other records go to a second call, which declares their buckets. While there are many of those, as where
      keys come again in every window, that is the only call.
    - Within it, a head carries a copy of its key's latest claim, so that records which come in order read no bucket.
    """

    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__(session, settings)
        self._keys_recur = False
        self._begun: deque[Callable[[], Verdicts]] = deque()  # batches that may need a second call

    def judge(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        while len(self._begun) > self._session.batches_in_flight:
            self._begun.popleft()
        if not self._keys_recur:
            self._begun.append(verdicts := cache(self._heads_first(epoch, candidates, ranges)))
            return verdicts
        while self._begun:  # or this batch's records would take buckets ahead of theirs
            self._begun.popleft()()
        return self._in_one_call(epoch, candidates, ranges)

    def _in_one_call(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        # Rule *in-order* cannot see that Redis refused a part of a batch. Numbered calls can, and others need no parts.
        most = MOST_KEYS if self._session.identified else MOST_KEYS // 4
        calls, groups = self._with_buckets(epoch, candidates.keys, candidates.claims, most)
        receive = self._session.start_judging(epoch, calls, ranges)

        def verdicts() -> Verdicts:
            replies = receive()
            self._keys_recur = sum(recurring for *_, recurring in replies) > _MANY * len(candidates.keys)
            return verdicts_of(groups, replies)

        return verdicts

    def _heads_first(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        keys, claims, times, window = candidates.keys, candidates.claims, candidates.times, self._window_ms
        calls, groups = self._claiming(epoch, keys, claims)
        receive = self._session.start_judging(epoch, calls, ranges)

        def verdicts() -> Verdicts:
            taken = verdicts_of(groups, receive())
            originals, later = {}, []
            for index, head in taken.originals.items():
                if is_own(claims[index], head):
                    continue
                if len(head) == CLAIM_BYTES and within_window(time_of(head), times[index], window):
                    originals[index] = head
                else:  # far from the head, or the head is flagged as having buckets
                    later.append(index)
            self._keys_recur = len(later) > _MANY * len(keys)
            if later:
                found = self._claim_later(epoch, pick(keys, later), pick(claims, later), ranges)
                originals.update((later[index], claim) for index, claim in found)
            return Verdicts(originals, at=taken.at)

        return verdicts

    def load(self, epoch: int, state: bytes, entry: Entry) -> Iterator[None]:
        heads, groups = self._claiming(epoch, entry.keys, entry.values, b"", b"")  # with no ranges
        replies = yield from self._session.overlapped(epoch, state, heads)
        taken = verdicts_of(groups, replies).originals
        later = [index for index, head in taken.items() if head[:CLAIM_BYTES] != entry.values[index]]
        keys, claims, calls = pick(entry.keys, later), pick(entry.values, later), []
        for shard, prefix, indexes in self._session.pieces(keys, MOST_KEYS // 2):
            names = _names(prefix, self._places(pick(keys, indexes), pick(claims, indexes)), (0,))
            arguments = (stamped(self._session.stamp(epoch, shard), pick(claims, indexes)), int(entry.borrowed))
            calls.append(Call(shard, _LOAD_LATER, names, arguments))
        if calls:
            yield from self._session.overlapped(epoch, state, calls)

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        """Delete these keys' heads, which voids their buckets too."""
        self._session.start(epoch, state, deleting(self._session, HEAD, keys))()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * (_BYTES_PER_CLAIM + len(self._session.namespace)) + key_bytes

    def _claiming(
        self, epoch: int, keys: Sequence[bytes], packed_claims: Sequence[bytes], *ranges: bytes
    ) -> tuple[list[Call], list[Sequence[int]]]:
        """Returns the calls that claim these keys' heads, and the indexes of each one's keys."""
        calls, groups = [], []
        for shard, prefix, indexes in self._session.pieces(keys):
            claims = stamped(self._session.stamp(epoch, shard), pick(packed_claims, indexes))
            calls.append(Call(shard, _CLAIM, pick(keys, indexes), (*ranges, claims), prefix + HEAD))
            groups.append(indexes)
        return calls, groups

    def _claim_later(
        self, epoch: int, keys: Sequence[bytes], claims: Sequence[bytes], ranges: bytes
    ) -> list[tuple[int, bytes]]:
        calls, groups = self._with_buckets(epoch, keys, claims, MOST_KEYS // 4, ranges, b"")
        return list(verdicts_of(groups, self._session.start(epoch, READY, calls)()).originals.items())

    def _with_buckets(
        self, epoch: int, keys: Sequence[bytes], packed_claims: Sequence[bytes], most: int, *ranges: bytes
    ) -> tuple[list[Call], list[Sequence[int]]]:
        """Returns the calls that judge these records by heads and buckets, and the indexes of each one's records."""
        calls, groups, places = [], [], self._places(keys, packed_claims)
        for shard, prefix, indexes in self._session.pieces(keys, most):
            own = pick(places, indexes)
            numbers = dict(zip(dict.fromkeys(own), count()))
            group_numbers = struct.pack(f"<{len(own)}H", *map(numbers.__getitem__, own))
            claims = stamped(self._session.stamp(epoch, shard), pick(packed_claims, indexes))
            names = _names(prefix, numbers, (0, -1, 1))
            calls.append(Call(shard, _CLAIM_LATER, names, [*ranges, claims, self._window_ms, group_numbers]))
            groups.append(indexes)
        return calls, groups

    def _places(self, keys: Sequence[bytes], claims: Sequence[bytes]) -> list[tuple[bytes, int]]:
        """Each key, with the number of its claim's bucket."""
        window = self._window_ms
        return [(key, 0 if window == FOREVER else time // window) for key, time in zip(keys, times_of(claims))]


def _names(prefix: bytes, places: Collection[tuple[bytes, int]], shifts: Sequence[int]) -> list[bytes]:
    """For each place, the names of its key's head and of buckets around its own."""
    fronts = {
        bucket: [prefix + HEAD, *(b"%s%s%d:" % (prefix, BUCKET, bucket + shift) for shift in shifts)]
        for bucket in {bucket for _, bucket in places}
    }
    return [front + key for key, bucket in places for front in fronts[bucket]]


def stale_heads(session: Session, state: bytes, keys: Sequence[bytes]) -> list[Call]:
    """The other stores delete heads as they restore, since after a switch from this one those may never expire."""
    return deleting(session, HEAD, keys) if state == RESTORING else []
