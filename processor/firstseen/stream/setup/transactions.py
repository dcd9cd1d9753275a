"""Identifying a topic's records from the middle of a MySQL transaction, whose identical changes are numbered."""

from firstseen.identity import Identity
from firstseen.identity.debezium import gtid_of
from firstseen.model.claims import UNKNOWN_PARTITION
from firstseen.model.records import Identities, Records
from firstseen.settings import Settings
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Cluster, Partition

_FIRST_STEP = 16


class InputIdentifier:
    """Give it each partition's records in order, and make a new one to go on from another offset."""

    def __init__(self, settings: Settings, identity: Identity, cluster: Cluster) -> None:
        self._identity, self._lead_ins = identity, LeadIns(settings, cluster)

    def identify(self, records: Records) -> Identities:
        self._lead_ins.read(self._identity, records)
        return self._identity.identify(records)


class LeadIns:
    """The part of a transaction that lies in front of the first record read from each partition."""

    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._cluster, self._numbers = cluster, settings.preset == "debezium"
        self._begun: set[Partition] = set()

    def read(self, identity: Identity, records: Records) -> None:
        """Get the identity ready for these records."""
        for index, partition in enumerate(zip(records.topics, records.partitions)) if self._numbers else ():
            if partition not in self._begun and records.values[index] and partition[1] != UNKNOWN_PARTITION:
                (gtid,) = _gtids(identity, records.take([index]))
                if gtid:
                    self._read_earlier(identity, partition, records.offsets[index], gtid)
                self._begun.add(partition)

    def _read_earlier(self, identity: Identity, partition: Partition, end: int, gtid: str) -> None:
        """Show the identity this transaction's changes from its first on."""
        cluster, start, step = self._cluster, end, _FIRST_STEP
        lowest = cluster.starts([partition])[partition]
        while start > lowest:
            start, stop, step = max(start - step, lowest), start, step * 2
            if any(_gtids(identity, records) - {gtid} for records in read_remaining(cluster, partition, start, stop)):
                break
        for records in read_remaining(cluster, partition, start, end) if start < end else ():
            identity.identify(records)


def _gtids(identity: Identity, records: Records) -> set[str]:
    return {gtid_of(event) for event, value in zip(identity.documents(records), records.values) if value}
