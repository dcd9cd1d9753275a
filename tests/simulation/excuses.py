"""The exceptions to the promise. Each function is one that docs/guarantees.md lists, and the checker has no others.

Only these know of partitions. Never widen one to make a failure pass: first ask whether a user would accept it.
"""

import math
from itertools import pairwise

SKEW_MS = 300
"""How far Redis's clock may be ahead."""


def vanished_input(record, records):
    """The records that were never published, and that this one may have been dropped for.

    One that vanishes before it is decided may take along the copies that were dropped against it, but not those that
    come once the pipeline has noticed.
    """
    return [] if record.in_calm else [other for other in records if other.withdrawn]


def skipped_input(records):
    """After a gap in the input, a chain of copies starts afresh, and a table lacks changes."""
    return any(record.withdrawn for record in records)


def deleted_reading(earlier, later, promise):
    """Its own worker published it, and it was gone from the input before another worker had got that far."""
    return promise.workers > 1 and earlier.log is not later.log and earlier.deleted


def old_tombstone(tombstone, record, records, kept, promise):
    """Copies in another partition can keep a claim alive for longer than a barrier lasts. So can the key's records of
    other windows, which have brought the row back by then."""
    is_old = record.arrived - tombstone.arrived >= promise.narrowest()
    return is_old and any(
        other.log is not record.log or (other in kept and tombstone.offset < other.offset < record.offset)
        for other in records
    )


def late_copy(earlier, later, promise):
    return later.arrived - earlier.arrived >= promise.narrowest(earlier.arrived)


def forgotten_key(earlier, later, promise):
    return any(
        later not in forget.decided or earlier not in forget.decided
        for forget in promise.forgets
        if forget.key == earlier.key and earlier.arrived <= (forget.done or math.inf)
    )


def behind_a_barrier(records, kept, promise):
    """The copies that a changelog needs again, of one key's records or of one table's changes."""
    out = [record for record in records if record in kept or record.withdrawn]
    return _changes_behind_barriers(out, promise) if records[0].change else _events_behind_barriers(out, promise)


def _events_behind_barriers(out, promise):
    again, barriers = set(), {}
    for record in (record for record in out if record.message.key is not None):
        barrier = barriers.get(record.log)
        if not record.is_unjudged and barrier is not None:
            near = [a for a in out if a is not record and not a.is_unjudged]
            near = [a for a in near if promise.sliding or abs(a.time - record.time) < promise.widest()]
            if any(a.log is not record.log or a.offset < barrier or promise.bloom for a in near):
                again.add(record)
        old = promise.compacted and max(record.behind, record.arrived + SKEW_MS) - record.time >= promise.narrowest()
        if record.is_unjudged or record in again or (old and record.behind > record.time):
            barriers[record.log] = record.offset
    return again


def _changes_behind_barriers(out, promise):
    """A change with no Kafka key may touch every row."""
    again, barriers = set(), set()
    for record in out:
        change, row = record.change, record.message.key
        is_old = record.arrived + SKEW_MS - change.made >= promise.narrowest()
        is_nameless = change.shares_position or (row is None and change.row is not None)
        if (
            is_old
            or is_nameless
            or record.is_unjudged
            or row in barriers
            or None in barriers
            or (row is None and barriers)
        ):
            again.add(record)
            barriers.add(row)
    return again


def rebuilt_window(promise, published=None):
    """A rebuild finds a record that the input no longer holds in the output, which does not say where in the input it
    was. It is then taken to lie before every barrier, and an entity's next reading is published whatever its value.

    A rebuild may also set a barrier to be safe, which lets through the copies of claims from other partitions, and
    with `bloom` of all. `published` narrows this to one key, by those of its records that came out.
    """
    only_in_output = promise.input_was_cut and (published is None or any(record.deleted for record in published))
    in_several_partitions = len({record.log for record in published or ()}) > 1
    return promise.rebuilt and (only_in_output or in_several_partitions or promise.bloom)


def same_millisecond(record, records):
    """Records of different partitions with one timestamp have no order, so the other one may count as the later."""
    return any(other.time == record.time and other.log is not record.log for other in records)


def other_partition(earlier, later, sent, promise):
    """Whether workers cannot tell that one record directly follows the other, which two modes need to know."""
    if promise.sliding:
        is_in_order = all(a.time <= b.time for a, b in pairwise(sent))
        lead = max(promise.narrowest() / 10, 1000)
        times = [record.time for record in sent if record.key == later.key and record.serial <= later.serial]
        is_close = all(b - a < promise.narrowest() - lead for a, b in pairwise(times) if b >= later.time - lead)
        return earlier.log is not later.log and not (is_in_order and (is_close or promise.workers == 1))
    return any(record.key == later.key and record.log is not later.log for record in sent)
