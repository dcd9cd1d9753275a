"""What a worker remembers of the last records of a changelog's partitions. It is committed with their marks."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from firstseen.model.barriers import barrier_name, tombstone_key
from firstseen.model.records import Identities, Records
from firstseen.ports import Partition
from firstseen.state.formats import Delete, Lookback, Mark

_NONE = Lookback()


class Lookbacks:
    def __init__(self, marks: Mapping[int, Mark], lifetime_ms: int) -> None:
        self._lookbacks = {source: mark.lookback for source, mark in marks.items() if mark.lookback}
        self._lifetime_ms = lifetime_ms

    def of(self, source: int) -> Lookback:
        return self._lookbacks.get(source, _NONE)

    def update(self, source: int, **changes: Any) -> None:
        self._lookbacks[source] = msgspec.structs.replace(self.of(source), **changes)

    def last_barriers(self) -> dict[int, int]:
        """The offset of the last barrier of each source that has any. Other sources cost no look-up."""
        return {source: lookback.barrier for source, lookback in self._lookbacks.items() if lookback.barrier >= 0}

    def close(self, source: int, caught_up: int) -> Lookback | None:
        """The lookback for a source's next mark. Barriers go once the claims from before them have."""
        lookback = self.of(source)
        if lookback.barrier >= 0 and caught_up - lookback.barrier_at > self._lifetime_ms:
            self.update(source, barrier=-1, barrier_at=0)
        return None if self.of(source) == _NONE else self.of(source)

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
