"""Loading the journal into Redis so that the time of a round trip hardly matters."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence

import msgspec

from firstseen.model.memory import LOADS_UNDER_WAY
from firstseen.rules.barriers import offset_of
from firstseen.stream.entries import Entry
from firstseen.stream.redis import shards
from firstseen.stream.redis.epoch_keys import RESTORING
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import Call, Session, pick
from firstseen.stream.stores import barriers
from firstseen.stream.stores.base import KeyStore

LEAST_KEYS = 2000  # in one load; a quiet pipeline journals a few in each entry

_NOTE_BORROWED = Script("note_borrowed")


def load(session: Session, store: KeyStore, epoch: int, entries: Iterable[Entry]) -> int:
    """Apply these entries to an epoch that is being restored, and count their keys."""
    under_way: deque[Iterator[None]] = deque()
    index, loaded = _RestoredRedis(session, store, epoch), 0

    def advance(job: Iterator[None]) -> None:
        for _ in job:
            under_way.append(job)
            break

    def wait(most_left: int) -> None:
        while len(under_way) > most_left:
            advance(under_way.popleft())

    for entry in _joined(entries):
        loaded += len(entry.values)
        if entry.depends_on_earlier:
            wait(0)
        advance(entry.apply_to(index))
        wait(LOADS_UNDER_WAY)
    wait(0)
    return loaded


def within(session: Session, chosen: Collection[int], entries: Iterable[Entry]) -> Iterator[Entry]:
    """The parts of the entries that belong to these shards."""
    count = len(session.shards)
    for entry in entries:
        if len(chosen) < count:
            spread = shards.spread(entry.keys, count)
            entry = entry.only([index for shard in chosen for index in spread[shard]])
        if entry.keys:
            yield entry


class _RestoredRedis:
    """An `Index` whose methods return iterators, which pause wherever Redis is at work."""

    def __init__(self, session: Session, store: KeyStore, epoch: int) -> None:
        self._session, self._store, self._epoch = session, store, epoch

    def add_claims(self, entry: Entry) -> Iterator[None]:
        if entry.borrowed:
            pieces = self._session.pieces(entry.keys)
            notes = [Call(shard, _NOTE_BORROWED, (), [b"".join(pick(entry.values, some))]) for shard, _, some in pieces]
            self._session.start(self._epoch, RESTORING, notes)()
        return self._load(entry)

    def _load(self, entry: Entry) -> Iterator[None]:
        return self._store.load(self._epoch, RESTORING, entry)

    add_copies = add_states = _load

    def add_barriers(self, entry: Entry) -> Iterator[None]:
        latest = dict(sorted(zip(entry.keys, entry.values), key=lambda pair: offset_of(pair[1])))
        return self._session.overlapped(self._epoch, RESTORING, barriers.adding(self._session, self._epoch, latest, {}))

    def delete(self, keys: Sequence[bytes]) -> Iterator[None]:
        self._store.delete(self._epoch, RESTORING, keys)
        return iter(())


def _joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Join small entries of one kind, in their order. None is moved past a `forget` or a borrowed entry."""
    pending: dict[type[Entry], Entry] = {}
    for entry in entries:
        if entry.depends_on_earlier:
            yield from pending.values()
            pending.clear()
            yield entry
            continue
        joined = pending.setdefault(type(entry), msgspec.structs.replace(entry, keys=[], values=[]))
        joined.keys += entry.keys
        joined.values += entry.values
        if len(joined.keys) >= LEAST_KEYS:
            yield pending.pop(type(entry))
    yield from pending.values()
