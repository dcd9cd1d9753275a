"""The store of mode `changes`: each entity's last kept record.

Redis holds only committed states, because a state written before its commit would drop that very record when it is
read again. The open transaction holds its own states, and passes them in with each batch.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from firstseen.model.claims import STAMP_BYTES, Candidates, Deferred, Verdicts
from firstseen.rules.changes import judge_changes
from firstseen.settings import Settings
from firstseen.stream.journal.formats import Entry
from firstseen.stream.ports import Progress, Span
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.scripts import Script
from firstseen.stream.stores.base import READY, RESTORING, Call, Loader, RedisStore, pack_spans, pick

STATE = b"s"
_SIZE = struct.Struct("<I").pack
_BYTES_PER_STATE = 190  # besides the key's name

_READ = Script("read_states")
_WRITE = Script("write_states")


class StateStore(RedisStore):
    def __init__(
        self, link: Link, namespace: bytes, settings: Settings, unchanged: Callable[[bytes, bytes], bool]
    ) -> None:
        super().__init__(link, namespace, settings)
        self._unchanged = unchanged

    def judge(self, epoch: int, candidates: Candidates, spans: Sequence[Span]) -> Callable[[], Verdicts]:
        entities, known = dict.fromkeys(candidates.keys), candidates.known
        unread = [key for key in entities if key not in known]
        packed_spans, calls = pack_spans(spans), []
        asked: list[tuple[Sequence[bytes], bytes]] = []  # each call's keys, and their stamp
        for shard, prefix, indexes in self.pieces(unread):
            keys = pick(unread, indexes)
            calls.append(Call(shard, _READ, keys, (packed_spans,), prefix + STATE))
            asked.append((keys, self.stamp(epoch, shard)))
        receive = self.start(epoch, READY, calls or [Call(0, _READ, (), (packed_spans,))])

        def verdicts() -> Verdicts:
            replies = receive()
            states = {
                key: state[STAMP_BYTES:] if state and state.startswith(stamp) else b""
                for (keys, stamp), (_, stored) in zip(asked, replies)
                for key, state in zip(keys, stored)
            }
            # An earlier batch may have changed an entity since Redis was asked for it.
            states |= {key: known[key] for key in entities if key in known}
            judged = judge_changes(candidates, states, self.window_ms, self._unchanged)
            judged.at, judged.known = min(now for now, _ in replies), states
            judged.deferred = Deferred(list(judged.states), list(judged.states.values()))
            return judged

        return verdicts

    def settle(
        self,
        epoch: int,
        spans: Sequence[Span],
        progress: Mapping[int, Progress],
        lease: int,
        journal_end: int = 0,
        deferred: Sequence[Deferred] = (),
    ) -> None:
        changed = {key: state for batch in deferred for key, state in zip(batch.keys, batch.rows)}
        packed_spans = pack_spans(spans)
        # The marks move only once every state is written, so a write that fails leaves them behind, and that shows.
        if changed:
            self.start(epoch, READY, self._writing(epoch, list(changed), list(changed.values()), packed_spans))()
        self.start(epoch, READY, self.settling(progress, lease, journal_end, packed_spans))()

    def loader(self, epoch: int, state: bytes = RESTORING) -> Loader:
        return Loader(partial(self._start_loading, epoch, state), partial(self.delete, epoch, state))

    def _start_loading(self, epoch: int, state: bytes, entry: Entry) -> Callable[[], object]:
        return self.start(epoch, state, self._writing(epoch, entry.keys, entry.rows))

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        self.start(epoch, state, self._writing(epoch, keys, [b""] * len(keys)))()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * (_BYTES_PER_STATE + len(self.namespace)) + key_bytes

    def _writing(self, epoch: int, keys: Sequence[bytes], states: Sequence[bytes], spans: bytes = b"") -> list[Call]:
        calls = []
        for shard, prefix, indexes in self.pieces(keys):
            packed = b"".join([_SIZE(len(state)) + state for state in pick(states, indexes)])
            arguments = (spans, self.stamp(epoch, shard), packed)
            calls.append(Call(shard, _WRITE, pick(keys, indexes), arguments, prefix + STATE))
        return calls
