"""The `bloom` store: exact claims until their commit, and from then on bits in a filter.

A generation holds the keys kept in one window of record time. A record is looked up in its own generation and in both
neighbours. So a copy less than one window away is always dropped, and one that is two or more windows away never is,
in a backlog as in live traffic.

A generation expires a window and the grace period after it was last written or met. Punctual traffic keeps two or
three alive, and each further window of a backlog adds one until the backlog is worked off. If a stuck clock keeps
feeding one generation, its filter is closed after twice that lifetime and left to expire, and a second one takes
over.

A filter is a very sparse Bloom filter with one bit for each key, stored as lists of the set bits' places. At the
default rate a place takes 4 bytes. Memory is taken only as keys arrive, so a stray timestamp costs a few hundred
bytes and not a whole filter.

- `--expected-keys` too low: The filter adds layers, each four times as large as the last. The rate holds. Lookups
  take longer, and places grow by a byte.
- `--expected-keys` too high: A key costs more, but the filter stays below its full size.
- `--error-rate`: Bounds the share of unique records that are dropped, over all the filters and layers of a lookup.
  Each factor of 256 costs or saves a byte a key, so the true rate is often far lower.

Keys that were forgotten under another store stay forgotten after a switch to `bloom`. Clearing such a key's bit also
lets a copy of any key through that shares it, which is as rare as a false drop.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain, compress

from firstseen.model.claims import Candidates, Deferred, Verdicts, times_of
from firstseen.settings import FOREVER, Settings
from firstseen.stream.entries import Entry
from firstseen.stream.redis.epoch_keys import RESTORING
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import MOST_KEYS, Call, Session, pick
from firstseen.stream.redis.shards import GENERATION
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.stores.bloom_layout import filter_bytes, layers_for
from firstseen.stream.stores.digests import digests_of, verdicts_of
from firstseen.stream.stores.exact import stale_heads

_JUDGE = Script("bloom_judge")
_WRITE = Script("bloom_write")
_FORGET = Script("bloom_forget")


class BloomStore(KeyStore):
    def __init__(self, session: Session, settings: Settings) -> None:
        super().__init__(session, settings)
        self._expected_keys, self._error_rate = settings.expected_keys or 1, settings.error_rate
        self._loaded: dict[int, set[int]] = {}  # the generations that the last restore has loaded, under its epoch

    def judge(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        generations, reach = self._generations(candidates.times), 0 if self._window_ms == FOREVER else 1
        parts = list(self._calls(_JUDGE, candidates.keys, generations, candidates.claims, reach=reach))
        receive = self._session.start_judging(epoch, [call for call, _ in parts], ranges)

        def verdicts() -> Verdicts:
            judged = verdicts_of([indexes for _, indexes in parts], receive())
            kept = judged.kept_among(candidates)
            judged.deferred = Deferred(list(compress(candidates.keys, kept)), list(compress(candidates.claims, kept)))
            return judged

        return verdicts

    def after_commit(self, epoch: int, settling: list[Call], ranges: bytes, deferred: Sequence[Deferred]) -> list[Call]:
        """If these never run, the exact claims stay and go on suppressing their copies."""
        keys = list(chain.from_iterable(batch.keys for batch in deferred))
        claims = list(chain.from_iterable(batch.values for batch in deferred))
        return settling + [call for call, _ in self._calls(_WRITE, keys, self._generations(times_of(claims)), claims)]

    def load(self, epoch: int, state: bytes, entry: Entry) -> Iterator[None]:
        generations = self._generations(times_of(entry.values))
        if state == RESTORING:
            self._loaded = {epoch: self._loaded.get(epoch, set()).union(generations)}
        calls = [
            call for call, _ in self._calls(_WRITE, entry.keys, generations, entry.values, borrowed=entry.borrowed)
        ]
        yield from self._session.overlapped(epoch, state, stale_heads(self._session, state, entry.keys) + calls)

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        """Honour a `forget` that was made under another store. A key that shares a bit with one of these passes too."""
        for generation in sorted(self._loaded.get(epoch, ())):
            parts = self._calls(_FORGET, keys, [generation] * len(keys))
            self._session.start(epoch, state, [call for call, _ in parts])()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        """Counts on the claims filling one generation after another, each as far as expected."""
        layers = layers_for(self._expected_keys, self._error_rate)
        full, rest = divmod(claims, self._expected_keys)
        return full * filter_bytes(layers, self._expected_keys) + filter_bytes(layers, rest)

    def _generations(self, times: Sequence[int]) -> list[int]:
        window = self._window_ms
        return [0] * len(times) if window == FOREVER else [time // window for time in times]

    def _calls(
        self,
        script: Script,
        keys: Sequence[bytes],
        generations: Sequence[int],
        claims: Sequence[bytes] | None = None,
        *,
        borrowed: bool = False,
        reach: int = 0,
    ) -> Iterator[tuple[Call, Sequence[int]]]:
        """Yield calls, each with the indexes of its keys. They declare the generations within `reach` of their own."""
        shifts = range(-reach, reach + 1)
        most = MOST_KEYS // (len(shifts) * len(GENERATION))
        layout = _layout(self._expected_keys / len(self._session.shards), self._error_rate)
        for shard, prefix, indexes in self._session.pieces(keys, MOST_KEYS if len(set(generations)) <= most else most):
            own = pick(generations, indexes)
            near = sorted({generation + shift for generation in set(own) for shift in shifts})
            numbers = {generation: number for number, generation in enumerate(near, 1)}
            suffixes = [b""] if self._window_ms == FOREVER else [b"%d" % generation for generation in near]
            arguments = (
                layout,
                digests_of(self._session.namespace, pick(keys, indexes)),
                struct.pack(f"<{len(own)}H", *map(numbers.__getitem__, own)),
                b"".join(pick(claims, indexes)) if claims else b"",
                int(borrowed),
            )
            names = [prefix + kind + suffix for suffix in suffixes for kind in GENERATION]
            yield Call(shard, script, names, arguments), indexes


@cache
def _layout(expected_keys: float, error_rate: float) -> bytes:
    return b" ".join(b"%d %d %d %d" % layer for layer in layers_for(expected_keys, error_rate))
