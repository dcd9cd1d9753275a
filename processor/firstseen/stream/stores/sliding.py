"""The `exact` store under --sliding, where a claim lasts for as long as copies keep coming."""

from collections.abc import Callable, Iterator, Sequence

from firstseen.model.claims import Candidates, Verdicts
from firstseen.model.copies import prolonging
from firstseen.stream.entries import Copies, Entry
from firstseen.stream.redis.epoch_keys import READY
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import Call, pick
from firstseen.stream.stores.base import KeyStore, deleting
from firstseen.stream.stores.digests import verdicts_of

_KIND = b"l"
_BYTES_PER_KEY = 250  # besides its name

_JUDGE = Script("sliding_judge")
_LOAD = Script("sliding_load")


class SlidingStore(KeyStore):
    """One hash for each key, laid out as `lua/modules/periods.lua` says, so that one call judges a batch."""

    def judge(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        calls, groups = self._calls(_JUDGE, epoch, candidates.keys, candidates.claims)
        receive = self._session.start_judging(epoch, calls, ranges)

        def verdicts() -> Verdicts:
            found = verdicts_of(groups, receive())
            found.copies = prolonging(candidates, found.originals, self._window_ms)
            return found

        return verdicts

    def load(self, epoch: int, state: bytes, entry: Entry) -> Iterator[None]:
        """A claim is loaded as a copy of itself."""
        are_copies = isinstance(entry, Copies)
        copies = entry.values if are_copies else [claim + claim for claim in entry.values]
        # In a ready epoch, Redis has claims that are not committed yet, and their records must find them.
        keeps_all, needs_original = entry.borrowed or state == READY, entry.borrowed and are_copies
        calls, _ = self._calls(_LOAD, epoch, entry.keys, copies, int(keeps_all), int(needs_original))
        yield from self._session.overlapped(epoch, state, calls)

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        self._session.start(epoch, state, deleting(self._session, _KIND, keys))()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * (_BYTES_PER_KEY + len(self._session.namespace)) + key_bytes

    def _calls(
        self, script: Script, epoch: int, keys: Sequence[bytes], claims: Sequence[bytes], *more: int
    ) -> tuple[list[Call], list[Sequence[int]]]:
        """Returns the calls, and the indexes of each one's keys."""
        calls, groups = [], []
        for shard, prefix, indexes in self._session.pieces(keys):
            arguments: tuple[bytes | int, ...] = (
                self._session.stamp(epoch, shard),
                self._window_ms,
                b"".join(pick(claims, indexes)),
                *more,
            )
            calls.append(Call(shard, script, pick(keys, indexes), arguments, prefix + _KIND))
            groups.append(indexes)
        return calls, groups
