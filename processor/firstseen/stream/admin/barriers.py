"""What the journal's barriers say of single records, for `explain`. See `firstseen.rules.changelog`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import repeat

from firstseen.model.claims import Claim, source_and_offset
from firstseen.model.records import Identities, Records
from firstseen.rules.barriers import barrier_name, has_key, offset_of
from firstseen.rules.changelog import key_tombstones
from firstseen.rules.lookback import Delete
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.entries import Entry
from firstseen.stream.journal.histories import key_histories
from firstseen.stream.journal.originals import read_originals
from firstseen.stream.journal.reading import read_remaining

LATE_READING = "a late reading"
_MARKERS_MAX = 64  # offsets between a delete and its tombstone that transactions may have taken up


class Barriers:
    """Collects the barriers that `wanted(name, barrier)` picks."""

    def __init__(self, settings: Settings, wanted: Callable[[bytes, bytes], bool]) -> None:
        self._wanted, self._of_changes = wanted, settings.preset == "debezium" and settings.mode.claims_keys
        self.by_name: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self.any_exist = False

    def add(self, entry: Entry) -> None:
        self.any_exist = True
        for name, barrier in zip(entry.keys, entry.values):
            if self._wanted(name, barrier):
                self.by_name[name].add(barrier)

    def last(self, source: int, kafka_key: bytes | None, below: int = 2**63) -> bytes | None:
        """The last barrier below that offset that bears on a record with this Kafka key."""
        if kafka_key is None and self._of_changes:  # rule *any-row*
            names: Iterable[bytes] = self.by_name
        else:
            names = barrier_name(source, kafka_key), barrier_name(source, None)
        barriers = (barrier for name in names for barrier in self.by_name.get(name, ()))
        before = (each for each in barriers if source_and_offset(each)[0] == source and offset_of(each) < below)
        return max(before, key=offset_of, default=None)

    def undoing(self, pipeline: StoredPipeline, claim: Claim, key: bytes, kafka_key: bytes | None) -> str | None:
        """The place of the barrier that lets this kept record's next copy through, if there is one."""
        last = self.last(claim.source, kafka_key)
        if (
            last is None
            or offset_of(last) <= claim.offset
            or (pipeline.settings.mode.claims_keys and has_key(last, key))
        ):
            return None
        return pipeline.describe(Claim.of(last)).place


def undoing_barriers(pipeline: StoredPipeline, kept: Iterable[tuple[bytes, Claim]]) -> dict[Claim, str | None]:
    """Look up `Barriers.undoing` for these keys' claims. Only the input knows their Kafka keys."""
    keys = {claim: key for key, claim in kept}
    read = read_originals(pipeline.cluster, pipeline.catalog, keys)
    kafka_keys = {(source, at): own for source, records in read for at, own in zip(records.offsets, records.keys)}
    names = {barrier_name(source, own) for (source, _), kafka_key in kafka_keys.items() for own in (kafka_key, None)}
    barriers = Barriers(pipeline.settings, lambda name, _: name in names or None in kafka_keys.values())
    if names:
        key_histories(pipeline.ledger, lambda _: (), 0, barriers.add)
    return {
        claim: barriers.undoing(pipeline, claim, key, kafka_keys.get(source_and_offset(claim.packed)))
        for claim, key in keys.items()
    }


def identify_in_place(pipeline: StoredPipeline, record: Records) -> Identities:
    """Identify one input record as a worker did, which knew whether a tombstone follows its delete."""
    settings, identity = pipeline.settings, pipeline.identity
    if record.values[0] or settings.preset != "debezium" or not settings.mode.claims_keys or pipeline.awaits_upgrade:
        return identity.identify(record)
    partition, offset = (record.topics[0], record.partitions[0]), record.offsets[0]
    deletes: dict[int, Delete | None] = {}
    for records in (*read_remaining(pipeline.cluster, partition, max(offset - _MARKERS_MAX, 0), offset), record):
        sources = repeat(pipeline.catalog.sources[partition])
        found = key_tombstones(records, identity.identify(records), sources, deletes)
    return found
