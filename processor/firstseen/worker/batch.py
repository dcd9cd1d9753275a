"""Getting a batch ready to be judged."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

from firstseen.errors import FirstseenError
from firstseen.model.claims import Candidates, pack_rows
from firstseen.model.counts import Counts
from firstseen.model.records import Identities, Records
from firstseen.ports import Fetched, Partition
from firstseen.state.catalog import Catalog
from firstseen.worker.context import Context
from firstseen.worker.outputs import Outputs


@dataclass(slots=True)
class Batch:
    records: Records
    positions: dict[Partition, int]
    candidates: Candidates
    judged: Sequence[int]
    """The index of each candidate's record."""

    fingerprints: list[int]
    refused: dict[int, str] = field(default_factory=dict)
    """Why the output would not take these records, by index."""

    dead_letters: dict[int, str] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    error: FirstseenError | None = None
    """Why the worker must stop once this batch is committed. The batch ends in front of the record at fault."""


def make_batch(context: Context, catalog: Catalog, outputs: Outputs, fetched: Fetched) -> Batch:
    settings, records = context.settings, fetched.records
    found = context.identity.identify(records)
    refused = outputs.refusals(records)
    keyless = []
    if not all(found.keys):
        keyless = [index for index, key in enumerate(found.keys) if key is None and records.values[index] is not None]

    stops = {}
    if settings.on_missing_key == "stop" and keyless:
        stops[keyless[0]] = (
            f"it has no usable key at {context.identity.key_names}. Check --key, or let such records through with "
            "--on-missing-key pass or dead-letter"
        )
    if refused and not settings.dead_letters:
        stops[min(refused)] = f"{refused[min(refused)]}. Change that topic setting, or add --dead-letters TOPIC"
    if stops:
        index = min(stops)
        batch = make_batch(context, catalog, outputs, before(fetched, index))
        batch.error = FirstseenError(f"Stopped at {records.place(index)}: {stops[index]}. Nothing is lost.")
        return batch

    dead_letters = dict(refused)
    if keyless:
        passes = settings.on_missing_key == "pass"
        context.warn_once(
            "keyless",
            f"The record at {records.place(keyless[0])} has no usable key at {context.identity.key_names}. "
            f"Such records {'pass without being deduplicated' if passes else 'are dead-lettered'}. "
            "If that is a surprise, check --key.",
        )
        if not passes:
            dead_letters |= dict.fromkeys(keyless, f"it has no usable key at {context.identity.key_names}")

    judged, candidates = _candidates(records, found, catalog, dead_letters)
    counts = Counts(oddities=fetched.oddities + found.oddities)
    counts.verdicts += Counter(dead_letter=len(dead_letters), keyless=sum(i not in dead_letters for i in keyless))
    if not all(records.values):
        tombstones = (value is None and index not in dead_letters for index, value in enumerate(records.values))
        counts.verdicts["tombstone"] = sum(tombstones)
    if records.timestamps and min(records.timestamps) <= 0:
        counts.oddities += Counter(
            no_timestamp=records.timestamps.count(-1), timestamp_zero=records.timestamps.count(0)
        )
        records.timestamps = [timestamp or 1 for timestamp in records.timestamps]
    return Batch(records, fetched.positions, candidates, judged, found.fingerprints, refused, dead_letters, counts)


def before(fetched: Fetched, index: int) -> Fetched:
    """The part of what was fetched that lies in front of this record."""
    records = fetched.records.take(range(index))
    places = zip(records.topics, records.partitions)
    return Fetched(records, {place: offset + 1 for place, offset in zip(places, records.offsets)})


def _candidates(
    records: Records, found: Identities, catalog: Catalog, dead_letters: dict[int, str]
) -> tuple[Sequence[int], Candidates]:
    rows = pack_rows(records, found, catalog.checksums)
    timestamps = records.timestamps if found.readings else []
    if all(found.keys) and not dead_letters:
        return range(len(rows)), Candidates(found.keys, rows, found.times, timestamps, found.readings)  # type: ignore[arg-type]
    chosen = [key is not None and index not in dead_letters for index, key in enumerate(found.keys)]
    return list(compress(range(len(rows)), chosen)), Candidates(
        list(filter(None, compress(found.keys, chosen))),
        list(compress(rows, chosen)),
        list(compress(found.times, chosen)),
        list(compress(timestamps, chosen)),
        list(compress(found.readings, chosen)),
    )
