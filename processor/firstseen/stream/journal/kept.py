"""The places in the input of the records that the journal has as kept."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from firstseen.model.claims import source_and_offset
from firstseen.model.copies import original_of
from firstseen.stream.journal.formats import Entry
from firstseen.stream.journal.journal import forgotten_keys, key_histories
from firstseen.stream.journal.ledger import Ledger


@dataclass
class KeptOffsets:
    """Both are by source."""

    kept: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    forgotten: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """These were published too, but their copies are to be let through."""


def kept_offsets(
    ledger: Ledger, since_ms: int, choose: Callable[[Entry], Iterable[bytes]] = lambda entry: entry.rows
) -> KeptOffsets:
    """Find the records of the rows that `choose` picks from each entry."""
    found, any_forgotten = KeptOffsets(), False
    for entry in ledger.entries(since_ms):
        any_forgotten = any_forgotten or entry.kind == "forget"
        if not entry.borrowed:
            rows = map(original_of, entry.rows) if entry.kind == "copies" else filter(None, choose(entry))
            for source, offset in map(source_and_offset, rows):
                found.kept[source].add(offset)
    if any_forgotten:
        keys = set(forgotten_keys(ledger))
        for events in key_histories(ledger, lambda entry: keys.intersection(entry.keys), since_ms).values():
            for event in events:
                if event.forgotten_at is not None and event.kind != "borrowed":
                    source, offset = source_and_offset(event.row)
                    found.kept[source].discard(offset)
                    found.forgotten[source].add(offset)
    return found
