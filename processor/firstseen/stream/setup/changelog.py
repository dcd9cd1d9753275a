"""Finding the barriers among records that are published already. See `firstseen.rules.barriers`.

They were not always published by a worker's rules: another consumer, another key or release 0.1.0 may have let a copy
through. Whatever the cause, a change that came out again has undone the later ones of its row.
"""

from array import array
from collections.abc import Mapping, Sequence

from firstseen.model.claims import UNKNOWN_PARTITION, Claim, source_and_offset, source_of, split_source
from firstseen.model.records import Identities, Records
from firstseen.rules.barriers import barrier_name, barrier_of
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.lookback import Lookbacks
from firstseen.stream.ports import Cluster, Limits


def changelogs_among(settings: Settings, catalog: Catalog, limits: Mapping[str, Limits]) -> set[str]:
    """The inputs whose readers are known to fold them, or their outputs, into a table by Kafka key."""
    compacted = {name for name, each in limits.items() if each.compacted}
    return {
        name
        for name in catalog.inputs
        if settings.preset == "debezium" or compacted & {name, settings.output_for(name)}
    }


class PastBarriers:
    """Give it each partition's records in order."""

    def __init__(self, settings: Settings, cluster: Cluster, catalog: Catalog, now_ms: int) -> None:
        self._settings, self._catalog, self._now_ms = settings, catalog, now_ms
        self._changelogs = changelogs_among(settings, catalog, cluster.limits({*catalog.inputs, *catalog.outputs}))
        self.lookbacks = Lookbacks({})
        self._barred: set[bytes] = set()
        self._keys: set[int] = set()
        self._passed_over: dict[tuple[int, bytes], dict[bytes, bytes]] = {}
        self._superseded: list[tuple[bytes, bytes]] = []
        self._unsorted_keys = array("q")  # far smaller than a set, which a stream with no barriers never needs

    def key_tombstones(self, records: Records, found: Identities) -> Identities:
        if not (found.event_times and self._settings.mode.claims_keys):
            return found
        checksums, places = self._catalog.checksums, set(zip(records.topics, records.partitions))
        return self.lookbacks.key_tombstones(records, found, {at: source_of(checksums[at[0]], at[1]) for at in places})

    def entry(
        self, records: Records, found: Identities, rows: list[bytes], published: Sequence[bool], sources: Sequence[int]
    ) -> Entry | None:
        """The barriers among one partition's records. `sources` are those that unplaced ones may be from."""
        if self._settings.mode.compares_readings:
            chosen = [i for i, value in enumerate(records.values) if value is None and published[i]]
            chosen *= self._settings.key != ("record:key",)  # under that key, a tombstone clears its own entity
        else:
            chosen = self._undoing(records, found, rows, published)
        barriers: list[tuple[bytes, bytes]] = []
        for index in chosen:
            if (kafka_key := records.keys[index]) is None:
                continue
            own = [barrier_of(rows[index], found.keys[index])]
            if records.partitions[index] == UNKNOWN_PARTITION:  # it lay before all that is left of the input
                own = [barrier_of(Claim(*split_source(source), 0, 0, 0).row, None) for source in sources]
            for barrier in own:
                source, offset = source_and_offset(barrier)
                barriers.append((barrier_name(source, kafka_key), barrier))
                last = max(offset, self.lookbacks.of(source).barrier)
                self.lookbacks.update(source, barrier=last, barrier_at=self._now_ms)
        if not barriers:
            return None
        names, stored = map(list, zip(*barriers))
        return Entry(kind="barriers", epoch=0, at=0, keys=names, rows=stored)

    def take_superseded(self) -> list[tuple[bytes, bytes]]:
        """Claims for the changes that were never published, though a later one of their row was.

        That one is a barrier, and these lie before it. So a replay of one comes out, and then all the later ones do.
        """
        claims, self._superseded = self._superseded, []
        return claims

    def _supersedes(self, row: tuple[int, bytes], key: bytes | None) -> bool:
        earlier = [claim for claim in self._passed_over.pop(row, {}).items() if claim[0] != key]
        self._superseded += earlier
        return bool(earlier)

    def _undoing(self, records: Records, found: Identities, rows: list[bytes], published: Sequence[bool]) -> list[int]:
        """The indexes of the tombstones, of the copies, and of the changes that may be older than their claims."""
        source = source_and_offset(rows[0])[0]
        is_changelog, lookback = records.topics[0] in self._changelogs, self.lookbacks.of(source)
        if not (is_changelog or self._barred) and None not in records.values:
            self._unsorted_keys.extend(hash(key) for key, out in zip(found.keys, published) if out)
            return []
        self._keys.update(self._unsorted_keys)
        del self._unsorted_keys[:]
        latest, after_copy, chosen = lookback.latest, lookback.after_copy, []
        is_placed = records.partitions[0] != UNKNOWN_PARTITION  # all of the output was published
        made_at = found.event_times or found.times
        for index, (key, kafka_key, value) in enumerate(zip(found.keys, records.keys, records.values)):
            latest = max(latest, min(records.timestamps[index], self._now_ms))
            if published[index] and kafka_key is not None:
                if key is None:
                    undoes = value is None or is_changelog
                elif is_changelog:
                    old = made_at[index] <= max(latest, records.timestamps[index]) - self._settings.window
                    undoes = old or hash(key) in self._keys or (value is None and after_copy)
                else:
                    undoes = kafka_key in self._barred and hash(key) in self._keys
                if self._supersedes((source, kafka_key), key) or undoes:
                    chosen.append(index)
                    if not is_changelog:
                        self._barred.add(kafka_key)
            if published[index]:
                self._keys.add(hash(key))
            elif is_changelog and is_placed and key and kafka_key is not None and hash(key) not in self._keys:
                unplaced = Claim.of(rows[index])._replace(partition=UNKNOWN_PARTITION)
                self._passed_over.setdefault((source, kafka_key), {})[key] = unplaced.row
            after_copy = key is not None and not published[index]
        if is_changelog:
            self.lookbacks.update(source, latest=latest, after_copy=after_copy)
        return chosen
