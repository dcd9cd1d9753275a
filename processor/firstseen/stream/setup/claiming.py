"""The journal entries for records that are published already: in a warm-up, a rebuild, an upgrade or a recovery."""

from collections.abc import Iterator, Sequence

from firstseen.model.claims import pack_rows
from firstseen.model.records import Identities, Records
from firstseen.rules.changes import state_of
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Entry
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.changelog import PastBarriers


class Claimer:
    """Give it each partition's records in order. Whoever writes the entries sets their epoch and time."""

    def __init__(self, settings: Settings, cluster: Cluster, catalog: Catalog, now_ms: int) -> None:
        self._changes, self._catalog = settings.mode.compares_readings, catalog
        self._latest: dict[bytes, tuple[int, tuple[str, int]]] = {}
        """For each entity, the Kafka timestamp and the partition of the record that gave it its state."""
        self._barriers = PastBarriers(settings, cluster, catalog, now_ms)
        self.lookbacks = self._barriers.lookbacks
        """A worker looks for a partition's barriers only if its mark tells of them, so these must reach the marks."""

    def entries(
        self, records: Records, found: Identities, published: Sequence[bool], sources: Sequence[int] = ()
    ) -> Iterator[Entry]:
        """For records of unknown place, `sources` are those that they may have come from."""
        found = self._barriers.key_tombstones(records, found)
        rows = pack_rows(records, found, self._catalog.checksums, of_bytes=False)
        if barriers := self._barriers.entry(records, found, rows, published, sources):
            yield barriers
        claims = [(index, key) for index, key in enumerate(found.keys) if key and published[index]]
        if self._changes:  # an entity's state is what its readers saw last
            if states := {
                key: state_of(rows[i], records.timestamps[i], found.readings[i])
                for i, key in claims
                if self._is_latest(key, records, i)
            }:
                yield Entry(kind="states", epoch=0, at=0, keys=list(states), rows=list(states.values()))
        elif made := [*self._barriers.take_superseded(), *((key, rows[index]) for index, key in claims)]:
            yield Entry(kind="claims", epoch=0, at=0, keys=[key for key, _ in made], rows=[row for _, row in made])

    def _is_latest(self, key: bytes, records: Records, index: int) -> bool:
        """Partitions are read in no order, so an entity's later record may have come already from another one."""
        own = records.timestamps[index], (records.topics[index], records.partitions[index])
        timestamp, partition = self._latest.get(key, own)
        if partition != own[1] and timestamp > own[0]:
            return False
        self._latest[key] = own
        return True
