"""Loading the journal into Redis so that the time of a round trip hardly matters."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator

import msgspec

from firstseen.rules.barriers import offset_of
from firstseen.stream.journal.formats import Entry
from firstseen.stream.redis import shards
from firstseen.stream.redis.epoch_keys import RESTORING
from firstseen.stream.redis.scripts import Script
from firstseen.stream.redis.session import Call, Session, pick
from firstseen.stream.stores import barriers
from firstseen.stream.stores.base import KeyStore

LEAST_KEYS = 2000  # in one load; a quiet pipeline journals a few in each entry
_MOST_UNDER_WAY = 3  # loads that Redis works on while the next entries are read

_NOTE_BORROWED = Script("note_borrowed")


def load(session: Session, store: KeyStore, epoch: int, entries: Iterable[Entry]) -> int:
    """Apply these entries to an epoch that is being restored, and count their rows."""
    under_way: deque[Iterator[None]] = deque()
    loaded = 0

    def advance(job: Iterator[None]) -> None:
        for _ in job:
            under_way.append(job)
            break

    def wait(most_left: int) -> None:
        while len(under_way) > most_left:
            advance(under_way.popleft())

    for entry in _joined(entries):
        loaded += len(entry.rows)
        if entry.kind == "forget" or entry.borrowed:  # these act on all that came before them
            wait(0)
        advance(_applying(session, store, epoch, entry))
        wait(_MOST_UNDER_WAY)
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


def _applying(session: Session, store: KeyStore, epoch: int, entry: Entry) -> Iterator[None]:
    if entry.kind == "forget":
        store.delete(epoch, RESTORING, entry.keys)
    elif entry.kind == "barriers":
        latest = dict(sorted(zip(entry.keys, entry.rows), key=lambda pair: offset_of(pair[1])))
        yield from session.overlapped(epoch, RESTORING, barriers.adding(session, epoch, latest, {}))
    else:
        if entry.borrowed and entry.kind == "claims":
            pieces = session.pieces(entry.keys)
            notes = [Call(shard, _NOTE_BORROWED, (), [b"".join(pick(entry.rows, some))]) for shard, _, some in pieces]
            session.start(epoch, RESTORING, notes)()
        yield from store.load(epoch, RESTORING, entry)


def _joined(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Join small entries of one kind, in their order. None is moved past a `forget` or a borrowed entry."""
    pending: dict[str, Entry] = {}
    for entry in entries:
        if entry.kind == "forget" or entry.borrowed:
            yield from pending.values()
            pending.clear()
            yield entry
            continue
        joined = pending.setdefault(entry.kind, msgspec.structs.replace(entry, keys=[], rows=[]))
        joined.keys += entry.keys
        joined.rows += entry.rows
        if len(joined.keys) >= LEAST_KEYS:
            yield pending.pop(entry.kind)
    yield from pending.values()
