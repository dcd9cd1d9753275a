"""The `exact` store under --sliding, where a claim lasts for as long as copies keep coming."""

from collections.abc import Callable, Sequence

from firstseen.model.claims import Candidates, Verdicts
from firstseen.model.copies import Outermost, original_of
from firstseen.ports import Span
from firstseen.state.formats import Entry
from firstseen.stores.base import MOST_KEYS, Call, pack_spans, pick
from firstseen.stores.digests import verdicts_of
from firstseen.stores.exact import ExactStore, bucket_names, is_own
from firstseen.stores.scripts import Script

_SLIDE = Script("slide")
_LOAD = Script("slide_load")


class SlidingStore(ExactStore):
    """Heads are as in `exact`. A bucket holds, for each original, the times of its earliest and latest copy there."""

    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]:
        keys, rows, times, packed_spans = candidates.keys, candidates.rows, candidates.times, pack_spans(spans)
        calls, groups = self._claiming(epoch, keys, rows)
        receive = self.start_judging(epoch, calls, packed_spans)

        def verdicts() -> Verdicts:
            taken = verdicts_of(groups, receive())
            later = [index for index, head in taken.originals.items() if not is_own(rows[index], head)]
            found = (
                self._claim_later(epoch, pick(keys, later), pick(rows, later), packed_spans, _SLIDE) if later else []
            )
            originals, outermost = {later[index]: row for index, row in found}, Outermost(self.window_ms)
            outermost.add((keys[index], rows[index], times[index], row) for index, row in originals.items())
            return Verdicts(originals, copies=outermost.stored(), at=taken.at)

        return verdicts

    def _start_loading(self, epoch: int, state: bytes, entry: Entry) -> Callable[[], object]:
        """A claim is loaded as a copy of itself."""
        are_copies, calls = entry.kind == "copies", []
        for shard, prefix, indexes in self.pieces(entry.keys, MOST_KEYS // 4):
            keys, rows = pick(entry.keys, indexes), pick(entry.rows, indexes)
            copies = rows if are_copies else [row + row for row in rows]
            places = self._places(keys, copies)
            if anchored := are_copies and entry.borrowed:
                originals = self._places(keys, list(map(original_of, copies)))
                places = [place for pair in zip(places, originals) for place in pair]
            arguments = (self.stamp(epoch, shard), b"".join(copies), int(entry.borrowed), int(anchored))
            calls.append(Call(shard, _LOAD, bucket_names(prefix, places, (0,)), arguments))
        return self.start(epoch, state, calls)
