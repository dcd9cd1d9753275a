"""The `exact` store under --sliding, where a claim lasts for as long as copies keep coming."""

from collections.abc import Callable, Sequence
from functools import partial

from firstseen.model.claims import Candidates, Verdicts
from firstseen.model.copies import Outermost
from firstseen.stream.journal.formats import Entry
from firstseen.stream.ports import Span
from firstseen.stream.redis.scripts import Script
from firstseen.stream.stores.base import RESTORING, Call, Loader, RedisStore, pack_spans, pick
from firstseen.stream.stores.digests import verdicts_of

_KIND = b"l"
_BYTES_PER_KEY = 250  # besides its name

_JUDGE = Script("spans_judge")
_LOAD = Script("spans_load")
_DELETE = Script("delete", "allow-oom")


class SpanStore(RedisStore):
    """One hash for each key, laid out as `lua/modules/spans.lua` says, so that one call judges a batch."""

    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]:
        keys, rows, times = candidates.keys, candidates.rows, candidates.times
        calls, groups = self._calls(_JUDGE, epoch, keys, rows)
        receive = self.start_judging(epoch, calls, pack_spans(spans))

        def verdicts() -> Verdicts:
            found, outermost = verdicts_of(groups, receive()), Outermost(self.window_ms)
            outermost.add((keys[index], rows[index], times[index], row) for index, row in found.originals.items())
            found.copies = outermost.stored()
            return found

        return verdicts

    def loader(self, epoch: int, state: bytes = RESTORING) -> Loader:
        return Loader(partial(self._start_loading, epoch, state), partial(self.delete, epoch, state))

    def _start_loading(self, epoch: int, state: bytes, entry: Entry) -> Callable[[], object]:
        """A claim is loaded as a copy of itself."""
        are_copies = entry.kind == "copies"
        copies = entry.rows if are_copies else [row + row for row in entry.rows]
        calls, _ = self._calls(_LOAD, epoch, entry.keys, copies, int(entry.borrowed), int(are_copies))
        return self.start(epoch, state, calls)

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        calls = [
            Call(shard, _DELETE, pick(keys, some), (), prefix + _KIND) for shard, prefix, some in self.pieces(keys)
        ]
        self.start(epoch, state, calls)()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * (_BYTES_PER_KEY + len(self.namespace)) + key_bytes

    def _calls(
        self, script: Script, epoch: int, keys: Sequence[bytes], rows: Sequence[bytes], *more: int
    ) -> tuple[list[Call], list[Sequence[int]]]:
        """Returns the calls, and the indexes of each one's keys."""
        calls, groups = [], []
        for shard, prefix, indexes in self.pieces(keys):
            arguments: tuple[bytes | int, ...] = (
                self.stamp(epoch, shard),
                self.window_ms,
                b"".join(pick(rows, indexes)),
                *more,
            )
            calls.append(Call(shard, script, pick(keys, indexes), arguments, prefix + _KIND))
            groups.append(indexes)
        return calls, groups
