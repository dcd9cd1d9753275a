"""What a worker remembers of the last records of a changelog's partitions. It is committed with their marks."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from firstseen.model.records import Identities, Records
from firstseen.rules.barriers import barrier_name, tombstone_key
from firstseen.stream.journal.formats import Delete, Lookback, Mark
from firstseen.stream.ports import Partition

_NONE = Lookback()


def with_barriers_of(lookback: Lookback | None, other: Lookback | None) -> Lookback | None:
    """The first lookback, knowing of the other's barriers too."""
    if not (lookback and other):
        return lookback or other
    barrier, at = max(lookback.barrier, other.barrier), max(lookback.barrier_at, other.barrier_at)
    return msgspec.structs.replace(lookback, barrier=barrier, barrier_at=at)


def as_rebuilt(mark: Mark, rebuilt: Mark | None) -> Mark:
    """A rebuild cannot write marks, so its epoch has their lookbacks until a worker moves them on."""
    if rebuilt is None or rebuilt.offset != mark.offset:
        return mark
    return msgspec.structs.replace(mark, lookback=with_barriers_of(rebuilt.lookback, mark.lookback))


def expired(lookback: Lookback | None, before: int) -> Lookback | None:
    """The lookback as a mark stores it. A barrier from before that time is left out: the older claims are gone."""
    if lookback and lookback.barrier >= 0 and lookback.barrier_at < before:
        lookback = msgspec.structs.replace(lookback, barrier=-1, barrier_at=0)
    return None if lookback == _NONE else lookback


class Lookbacks:
    """The lookback of each source, as one pass over its records moves it on from the marks."""

    def __init__(self, marks: Mapping[int, Mark]) -> None:
        self._lookbacks = {source: mark.lookback for source, mark in marks.items() if mark.lookback}

    def of(self, source: int) -> Lookback:
        return self._lookbacks.get(source, _NONE)

    def update(self, source: int, **changes: Any) -> None:
        self._lookbacks[source] = msgspec.structs.replace(self.of(source), **changes)

    def added_to(self, marks: Iterable[tuple[int, Mark]]) -> dict[int, Mark]:
        """Those of these marks whose source has a lookback, with it."""
        return {
            source: msgspec.structs.replace(mark, lookback=self.of(source))
            for source, mark in marks
            if self.of(source) != _NONE
        }

    def last_barriers(self) -> dict[int, int]:
        """The offset of the last barrier of each source that has any. Other sources cost no look-up."""
        return {source: lookback.barrier for source, lookback in self._lookbacks.items() if lookback.barrier >= 0}

    def of_each(self, sources: Iterable[int]) -> dict[int, Lookback]:
        """A copy of these sources' lookbacks, which later updates leave alone."""
        return {source: self._lookbacks[source] for source in sources if source in self._lookbacks}

    def key_tombstones(self, records: Records, found: Identities, sources: Mapping[Partition, int]) -> Identities:
        """Key the tombstone that follows a Debezium delete by that event, so that a replay repeats neither."""
        keys, event_times = list(found.keys), list(found.event_times)
        deletes: dict[int, Delete | None] = {}
        for index, (topic, partition, kafka_key) in enumerate(zip(records.topics, records.partitions, records.keys)):
            source, key = sources[topic, partition], keys[index]
            delete, deletes[source] = deletes.get(source, self.of(source).delete), None
            if kafka_key is None:
                continue
            if key and index in found.deletes:
                deletes[source] = Delete(barrier_name(source, kafka_key), key, event_times[index])
            elif delete and records.values[index] is None and delete.row == barrier_name(source, kafka_key):
                keys[index], event_times[index] = tombstone_key(delete.key), delete.event_time
        for source, delete in deletes.items():
            self.update(source, delete=delete)
        return replace(found, keys=keys, event_times=event_times)
