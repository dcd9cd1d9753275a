"""The store of mode `changes`: each entity's last kept record.

Redis holds only committed states, because a state written before its commit would drop that very record when it is
read again. The open transaction holds its own states, and passes them in with each batch.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse

from firstseen.model.claims import STAMP_BYTES, Candidates, Deferred, Verdicts
from firstseen.rules.changes import judge_changes
from firstseen.settings import Settings
from firstseen.stream.entries import Entry
from firstseen.stream.redis.epoch_keys import READY
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import Call, Session, pick
from firstseen.stream.stores.base import KeyStore

STATE = b"s"
_SIZE = struct.Struct("<I").pack
_BYTES_PER_STATE = 190  # besides the key's name

_READ = Script("read_states")
_WRITE = Script("write_states")


class StateStore(KeyStore):
    def __init__(self, session: Session, settings: Settings, unchanged: Callable[[bytes, bytes], bool]) -> None:
        super().__init__(session, settings)
        self._unchanged = unchanged

    def judge(self, epoch: int, candidates: Candidates, ranges: bytes) -> Callable[[], Verdicts]:
        states = candidates.known
        unread = list(dict.fromkeys(filterfalse(states.__contains__, candidates.keys)))
        calls = []
        asked: list[tuple[Sequence[bytes], bytes]] = []  # each call's keys, and their stamp
        for shard, prefix, indexes in self._session.pieces(unread):
            keys = pick(unread, indexes)
            calls.append(Call(shard, _READ, keys, (ranges,), prefix + STATE))
            asked.append((keys, self._session.stamp(epoch, shard)))
        receive = self._session.start(epoch, READY, calls or [Call(0, _READ, (), (ranges,))])

        def verdicts() -> Verdicts:
            replies = receive()
            missing = []
            for (keys, stamp), (_, stored) in zip(asked, replies):
                for key, state in zip(keys, stored):  # an earlier batch may have changed it since Redis was asked
                    if state and state.startswith(stamp):
                        states.setdefault(key, state[STAMP_BYTES:])
                    elif key not in states:
                        states[key] = b""
                        missing.append(key)
            if missing and candidates.shed_states:
                states.update(candidates.shed_states(missing))
            judged = judge_changes(candidates, states, self._window_ms, self._unchanged)
            judged.at = min(now for now, _ in replies)
            judged.deferred = Deferred(list(judged.states), list(judged.states.values()))
            return judged

        return verdicts

    def after_commit(self, epoch: int, settling: list[Call], ranges: bytes, deferred: Sequence[Deferred]) -> list[Call]:
        """A shard's marks move only with its last states, so a write that fails leaves them behind, and that shows."""
        changed = {key: state for batch in deferred for key, state in zip(batch.keys, batch.values)}
        writes = self._writing(epoch, list(changed), list(changed.values()), ranges)
        last = {call.shard: call for call in writes}
        if earlier := [call for call in writes if call is not last[call.shard]]:
            self._session.start(epoch, READY, earlier)()
        return [
            write._replace(arguments=(*write.arguments, *call.arguments))
            if (write := last.get(call.shard))
            else call._replace(arguments=(*call.arguments, ranges))
            for call in settling
        ]

    def load(self, epoch: int, state: bytes, entry: Entry) -> Iterator[None]:
        yield from self._session.overlapped(epoch, state, self._writing(epoch, entry.keys, entry.values))

    def delete(self, epoch: int, state: bytes, keys: Sequence[bytes]) -> None:
        self._session.start(epoch, state, self._writing(epoch, keys, [b""] * len(keys)))()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return claims * (_BYTES_PER_STATE + len(self._session.namespace)) + key_bytes

    def _writing(self, epoch: int, keys: Sequence[bytes], states: Sequence[bytes], ranges: bytes = b"") -> list[Call]:
        calls = []
        for shard, prefix, indexes in self._session.pieces(keys):
            packed = b"".join([_SIZE(len(state)) + state for state in pick(states, indexes)])
            arguments = (ranges, self._session.stamp(epoch, shard), packed)
            calls.append(Call(shard, _WRITE, pick(keys, indexes), arguments, prefix + STATE))
        return calls
