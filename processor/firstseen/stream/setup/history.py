"""What Kafka holds of a pipeline that has run."""

from dataclasses import dataclass

from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.ports import Cluster, Partition


@dataclass
class PipelineHistory:
    """The settings and the catalog name the topics that the pipeline has been reading and writing."""

    settings: Settings
    cluster: Cluster
    ledger: Ledger
    catalog: Catalog

    def horizon(self) -> int:
        """The time before which all input is decided, by the marks as last read."""
        return self.ledger.horizon(self.catalog.partitions)

    def first_written(self, partition: Partition) -> int:
        """Where a partition of an output or side topic ended when the pipeline was created."""
        topic = self.catalog.outputs.get(partition[0])
        ends = self.ledger.creation().outputs.get(topic.id if topic else "", [])
        return ends[partition[1]] if partition[1] < len(ends) else 0
