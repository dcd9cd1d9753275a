"""The places in the input of the records that the journal has as kept."""

from collections import defaultdict
from dataclasses import dataclass, field

from firstseen.model.claims import source_and_offset
from firstseen.stream.entries import Forget
from firstseen.stream.journal.histories import forgotten_keys, key_histories
from firstseen.stream.journal.ledger import Ledger


@dataclass
class KeptOffsets:
    """For each source, the offsets of its kept records."""

    kept: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    forgotten: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """These were published too, but their copies are to be let through."""


def kept_offsets(ledger: Ledger, since_ms: int) -> KeptOffsets:
    found, any_forgotten = KeptOffsets(), False
    for entry in ledger.entries(since_ms):
        any_forgotten = any_forgotten or isinstance(entry, Forget)
        for source, offset in map(source_and_offset, entry.published()):
            found.kept[source].add(offset)
    if any_forgotten:
        keys = set(forgotten_keys(ledger))
        for events in key_histories(ledger, lambda entry: keys.intersection(entry.keys), since_ms).values():
            for event in events:
                if event.forgotten_at is not None and event.kind != "borrowed":
                    source, offset = source_and_offset(event.value)
                    found.kept[source].discard(offset)
                    found.forgotten[source].add(offset)
    return found
