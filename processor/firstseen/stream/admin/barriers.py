"""What the journal's barriers say of single records, for `explain`. See `firstseen.rules.barriers`."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from firstseen.model.claims import Claim, source_and_offset
from firstseen.model.records import Identities, Records
from firstseen.rules.barriers import barrier_name, has_key, offset_of
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.lookback import Lookbacks
from firstseen.stream.journal.originals import read_originals
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.setup.transactions import InputIdentifier

LATE_READING = "a late reading"
_MARKERS_MAX = 64  # offsets between a delete and its tombstone that transactions may have taken up


class Barriers:
    """Collects the barriers that `wanted(name, barrier)` picks."""

    def __init__(self, wanted: Callable[[bytes, bytes], bool]) -> None:
        self._wanted = wanted
        self.by_name: defaultdict[bytes, set[bytes]] = defaultdict(set)
        self.any_exist = False

    def add(self, entry: Entry) -> None:
        self.any_exist = True
        for name, barrier in zip(entry.keys, entry.rows):
            if self._wanted(name, barrier):
                self.by_name[name].add(barrier)

    def last(self, source: int, kafka_key: bytes | None, below: int = 2**63) -> bytes | None:
        own = () if kafka_key is None else self.by_name.get(barrier_name(source, kafka_key), ())
        return max((barrier for barrier in own if offset_of(barrier) < below), key=offset_of, default=None)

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
    names = {barrier_name(source, own) for (source, _), own in kafka_keys.items() if own is not None}
    barriers = Barriers(lambda name, _: name in names)
    for entry in pipeline.ledger.entries(0) if names else ():
        if entry.kind == "barriers":
            barriers.add(entry)
    return {
        claim: barriers.undoing(pipeline, claim, key, kafka_keys.get(source_and_offset(claim.row)))
        for claim, key in keys.items()
    }


def identify_in_place(pipeline: StoredPipeline, record: Records) -> Identities:
    """Identify one input record as a worker did, which knew the records in front of it."""
    settings, cluster = pipeline.settings, pipeline.cluster
    identifier = InputIdentifier(settings, pipeline.identity, cluster)
    if record.values[0] or settings.preset != "debezium" or not settings.mode.claims_keys or pipeline.awaits_upgrade:
        return identifier.identify(record)
    partition, offset = (record.topics[0], record.partitions[0]), record.offsets[0]
    earlier = list(read_remaining(cluster, partition, max(offset - _MARKERS_MAX, 0), offset))
    lookbacks = Lookbacks({})
    for records in (*earlier, record):
        found = lookbacks.key_tombstones(records, identifier.identify(records), pipeline.catalog.sources)
    return found
