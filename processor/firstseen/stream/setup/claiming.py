"""The journal entries for records that are published already: in a warm-up, a rebuild, an upgrade or a recovery."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from firstseen.model.claims import UNKNOWN_PARTITION, Claim, pack_claims, same_source
from firstseen.model.records import Identities, Records
from firstseen.rules.changes import overtaken, state_of
from firstseen.settings import Settings
from firstseen.stream.entries import Claims, Entry, States
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.changelog import PastBarriers


class _Reading(NamedTuple):
    timestamp: int
    claim: bytes
    in_several_partitions: bool

    def is_followed_by(self, claim: bytes, timestamp: int) -> bool:
        was_deleted = Claim.of(self.claim).partition == UNKNOWN_PARTITION and self.timestamp < timestamp
        return not self.in_several_partitions and (same_source(self.claim, claim) or was_deleted)


class Claimer:
    """Turns each partition's records, given in order, into journal entries. The caller sets their epoch and time."""

    def __init__(self, settings: Settings, cluster: Cluster, catalog: Catalog, now_ms: int) -> None:
        self._catalog = catalog
        self._barriers = PastBarriers(settings, cluster, catalog, now_ms)
        self._latest: dict[bytes, _Reading] = {}  # by entity
        self.lookbacks = self._barriers.lookbacks
        """The caller must add these to the marks, since workers look up barriers only for a mark that mentions some."""

    def entries(
        self, records: Records, found: Identities, published: Sequence[bool], sources: Sequence[int] = ()
    ) -> Iterator[Entry]:
        """If the records were read from the output, `sources` are the input partitions that they may have come from."""
        found = self._barriers.key_tombstones(records, found)
        packed_claims = pack_claims(records, found, self._catalog.checksums, of_bytes=False)
        if barriers := self._barriers.entry(records, found, packed_claims, published, sources):
            yield barriers
        claims = [(index, key) for index, key in enumerate(found.keys) if key and published[index]]
        if found.readings:  # an entity's state is what its readers saw last
            if states := {
                key: self._state(key, packed_claims[i], records.timestamps[i], found.readings[i]) for i, key in claims
            }:
                yield States(epoch=0, at=0, keys=list(states), values=list(states.values()))
        elif made := [*self._barriers.take_superseded(), *((key, packed_claims[index]) for index, key in claims)]:
            yield Claims(epoch=0, at=0, keys=[key for key, _ in made], values=[claim for _, claim in made])

    def _state(self, entity: bytes, claim: bytes, timestamp: int, reading: bytes | None) -> bytes:
        """Partitions are read in no order. So for an entity that has used several, it is not known what readers saw
        last, and its next reading must be published whatever its value."""
        last = self._latest.get(entity)
        if last is None or last.is_followed_by(claim, timestamp):
            self._latest[entity] = _Reading(timestamp, claim, False)
            return state_of(claim, timestamp, reading)
        latest = self._latest[entity] = max(last._replace(in_several_partitions=True), _Reading(timestamp, claim, True))
        return overtaken(state_of(latest.claim, latest.timestamp, b""))
