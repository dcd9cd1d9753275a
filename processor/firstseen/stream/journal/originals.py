"""Reading the records that claims name back from the input."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from firstseen.model.claims import Claim
from firstseen.model.records import Records
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.reading import read_remaining, stretches
from firstseen.stream.ports import Cluster


def read_originals(cluster: Cluster, catalog: Catalog, claims: Iterable[Claim]) -> Iterator[tuple[int, Records]]:
    """Yield those that the input still has, with their source. Each fetch yields, though it may hold none of them."""
    wanted: defaultdict[int, set[int]] = defaultdict(set)
    for claim in claims:
        if claim.source in catalog.partitions:
            wanted[claim.source].add(claim.offset)
    ends = cluster.ends([catalog.partitions[source] for source in wanted]) if wanted else {}
    for source, offsets in wanted.items():
        partition = catalog.partitions[source]
        for start, end in stretches(sorted(offset for offset in offsets if offset < ends[partition])):
            for records in read_remaining(cluster, partition, start, end):
                yield source, records.take([at for at, offset in enumerate(records.offsets) if offset in offsets])
