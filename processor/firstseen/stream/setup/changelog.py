"""Finding the barriers among records that are published already. See `firstseen.rules.changelog`.

They were not always published by a worker's rules: another consumer, another key or an earlier release may have let a
copy through. Whatever the cause, a change that came out again has undone the later ones of its table row.
"""

from array import array
from collections.abc import Container, Mapping, Sequence
from itertools import compress, repeat

import msgspec

from firstseen.model.claims import UNKNOWN_PARTITION, Claim, source_and_offset, source_of, split_source
from firstseen.model.records import Identities, Records
from firstseen.rules.barriers import barrier_name, barrier_of
from firstseen.rules.changelog import Changelog, Claimed, Policy, key_tombstones
from firstseen.rules.lookback import NO_LOOKBACK, Delete, Lookback
from firstseen.rules.window import within_window
from firstseen.settings import Settings
from firstseen.stream.entries import Barriers, Entry
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.ports import Cluster, Limits


def changelogs_among(settings: Settings, catalog: Catalog, limits: Mapping[str, Limits]) -> set[str]:
    """The inputs whose readers are known to fold them, or their outputs, into a table by Kafka key."""
    compacted = {name for name, each in limits.items() if each.compacted}
    return {
        name
        for name in catalog.inputs
        if settings.preset == "debezium" or compacted & {name, settings.output_for(name)}
    }


def barriers_among_readings(
    settings: Settings, changelogs: Container[str], records: Records, keys: Sequence[bytes | None]
) -> list[int]:
    """Mode `changes`: the records that, once published, make the next reading of their Kafka key news.

    A tombstone does, and on a changelog so does any record that passes unjudged, since it takes its row's place.
    """
    if None not in records.values and (not changelogs or all(keys)):
        return []
    clears_its_entity = settings.key == ("record:key",)  # under that key, a tombstone needs no barrier
    columns = zip(keys, records.keys, records.values, records.topics)
    return [
        index
        for index, (key, kafka_key, value, topic) in enumerate(columns)
        if kafka_key is not None and (not clears_its_entity if value is None else not key and topic in changelogs)
    ]


class PastBarriers:
    """Give it batches of one partition each, and each partition's records in order."""

    def __init__(self, settings: Settings, cluster: Cluster, catalog: Catalog, now_ms: int) -> None:
        self._settings, self._catalog, self._now_ms = settings, catalog, now_ms
        self._changelogs = changelogs_among(settings, catalog, cluster.limits({*catalog.inputs, *catalog.outputs}))
        self.lookbacks: dict[int, Lookback] = {}
        self._deletes: dict[int, Delete | None] = {}
        self._deleted: set[bytes] = set()  # outside changelogs, the Kafka keys that have had a tombstone
        self._published: dict[int, tuple[int, ...]] = {}  # by a key's hash, the times of its claims
        self._before_any_barrier = array("q"), array("q")  # the same, far smaller; most streams never need more
        self._unpublished: dict[tuple[int, bytes], dict[bytes, bytes]] = {}  # by source and Kafka key
        self._superseded: list[tuple[bytes, bytes]] = []

    def key_tombstones(self, records: Records, found: Identities) -> Identities:
        if not (found.changes and self._settings.mode.claims_keys):
            return found
        source = source_of(self._catalog.checksums[records.topics[0]], records.partitions[0])
        return key_tombstones(records, found, repeat(source), self._deletes)

    def entry(
        self,
        records: Records,
        found: Identities,
        claims: list[bytes],
        published: Sequence[bool],
        sources: Sequence[int],
    ) -> Entry | None:
        """The barriers among these records. If their place in the input is unknown, it was in one of `sources`."""
        if self._settings.mode.claims_keys:
            barriers = self._among_claims(records, found, claims, published)
        else:
            indexes = barriers_among_readings(self._settings, self._changelogs, records, found.keys)
            barriers = [(records.keys[at], barrier_of(claims[at], None)) for at in indexes if published[at]]
        if barriers and records.partitions[0] == UNKNOWN_PARTITION:  # they lay before all that is left of the input
            firsts = [barrier_of(Claim(*split_source(source), 0, 0, 0).packed, None) for source in sources]
            barriers = [(kafka_key, first) for kafka_key, _ in barriers for first in firsts]
        if not barriers:
            return None
        for source, offset in dict(source_and_offset(barrier) for _, barrier in barriers).items():
            lookback = self.lookbacks.get(source, NO_LOOKBACK)
            last = max(offset, lookback.barrier)
            self.lookbacks[source] = msgspec.structs.replace(lookback, barrier=last, barrier_at=self._now_ms)
        names = [barrier_name(source_and_offset(barrier)[0], kafka_key) for kafka_key, barrier in barriers]
        return Barriers(epoch=0, at=0, keys=names, values=[barrier for _, barrier in barriers])

    def take_superseded(self) -> list[tuple[bytes, bytes]]:
        """Claims for the changes that were never published, though a later one of their table row was.

        That one is a barrier, and these lie before it. So a replay of one comes out, and then all the later ones do.
        """
        superseded, self._superseded = self._superseded, []
        return superseded

    def _among_claims(
        self, records: Records, found: Identities, claims: list[bytes], published: Sequence[bool]
    ) -> list[tuple[bytes | None, bytes]]:
        is_table = records.topics[0] in self._changelogs or bool(found.changes)
        hashes, times = self._before_any_barrier
        if not (is_table or self._deleted) and None not in records.values:
            hashes.extend(map(hash, compress(found.keys, published)))
            times.extend(compress(found.times, published))
            return []
        for earlier in zip(hashes, times):
            self._note_published(*earlier)
        del hashes[:], times[:]
        source, indexes = source_and_offset(claims[0])[0], range(len(records))
        is_input = records.partitions[0] != UNKNOWN_PARTITION  # or else it is of the output, all of it published
        republished, dropped = set(), set()
        for index, key, kafka_key in zip(indexes, found.keys, records.keys):
            if published[index]:
                is_copy = bool(key) and self._note_published(hash(key), found.times[index])
                if self._supersedes(source, kafka_key, key) or (is_copy and (is_table or kafka_key in self._deleted)):
                    republished.add(index)
                if not is_table and not key and kafka_key is not None and records.values[index] is None:
                    self._deleted.add(kafka_key)
            elif key and hash(key) in self._published:
                dropped.add(index)
            elif is_table and is_input and key and kafka_key is not None:
                unplaced = Claim.of(claims[index])._replace(partition=UNKNOWN_PARTITION)
                self._unpublished.setdefault((source, kafka_key), {})[key] = unplaced.packed
        withheld = {index for index in indexes if not published[index]} - dropped
        batch = Claimed(records, found.keys, claims, found.changes, self._now_ms, {}, withheld, republished, dropped)
        policy = Policy(self._settings.window, self._settings.sliding, is_table)
        changelog = Changelog(policy, source, self.lookbacks.get(source, NO_LOOKBACK), {})
        step = changelog.advance(batch, indexes)
        self.lookbacks[source] = changelog.lookback()
        return step.barriers

    def _note_published(self, key_hash: int, time: int) -> bool:
        """Return whether the record is a copy of one that was published before."""
        claimed, settings = self._published.get(key_hash, ()), self._settings
        if any(settings.sliding or within_window(time, other, settings.window) for other in claimed):
            return True
        self._published[key_hash] = (*claimed, time)
        return False

    def _supersedes(self, source: int, kafka_key: bytes | None, key: bytes | None) -> bool:
        unpublished = {} if kafka_key is None else self._unpublished.pop((source, kafka_key), {})
        earlier = [claim for claim in unpublished.items() if claim[0] != key]
        self._superseded += earlier
        return bool(earlier)
