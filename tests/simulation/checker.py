"""The judge of a run. It knows what was sent and what came out, and shares no code with the product.

It judges as a user would. It applies the plain definition of the mode to each key's records, from whatever partition,
or folds a changelog into its table. All that it allows beyond that is in `excuses.py`.
"""

import json
from collections import Counter, defaultdict
from itertools import combinations, pairwise

from tests.simulation import excuses


def violations(sent, outputs, promise):
    """Yield the kind and the particulars of each breach. `outputs` is each output partition's committed messages."""
    published = []
    for messages in outputs:
        last = {}
        for message in messages:
            serial = dict(message.headers or ()).get("serial")
            if serial is None or sent[int(serial)].message != message:
                yield "altered", f"{message} was never sent"
                continue
            record = sent[int(serial)]
            if record.offset < last.get(record.log, 0) and record not in published:
                yield "reordered", f"{record} came out after a later record of its partition"
            last[record.log] = record.offset
            published.append(record)
    yield from (("repeated", f"{record} came out {n} times") for record, n in Counter(published).items() if n > 1)

    kept, by_key, by_table = set(published), defaultdict(list), defaultdict(list)
    for record in sent:
        if record.change:
            by_table[record.log].append(record)
        elif record.key and (promise.compacted or not record.excluded):  # in a table, any record replaces its row
            by_key[record.key].append(record)
        if record.is_unjudged and record not in kept and not record.withdrawn:
            yield "lost", f"{record} is not to be judged, and did not pass"
        if record.leads and record not in kept and not record.withdrawn:
            yield "overtaken", f"{record} was the one to keep of its key, and did not come out"
    if promise.stand_ins is not None:
        yield from _stand_ins(sent, kept, promise)
    for records in by_table.values():
        yield from _changelog(records, kept, promise)
    for records in by_key.values():
        if promise.mode == "changes":
            yield from _changes(records, sent, kept, promise)
            continue
        yield from _losses(records, kept, promise)
        yield from _repeats(records, kept, promise)
        if promise.sliding:
            yield from _chains(records, sent, kept, promise)


def _stand_ins(sent, kept, promise):
    """With tags or tokens, every record shows once: as itself, as a duplicate or as a conflict."""
    shown = Counter(promise.stand_ins) + Counter(record.serial for record in kept)
    for record in sent:
        if shown[record.serial] > 1:
            yield "repeated", f"{record} shows {shown[record.serial]} times"
        elif not (shown[record.serial] or record.withdrawn or record.serial in (promise.set_aside or ())):
            yield "lost", f"{record} has no tag or token"


def _repeats(records, kept, promise):
    """No two published records of a key are less than a window apart."""
    again = excuses.behind_a_barrier(records, kept, promise)
    keepers = [record for record in records if record in kept and record not in again and not record.is_unjudged]
    for a, b in combinations(keepers, 2):
        is_excused = excuses.late_copy(a, b, promise) or excuses.forgotten_key(a, b, promise)
        before = [record for record in records if record in kept and record.serial <= b.serial]
        has_barriers = promise.compacted or any(record.message.value is None for record in before)
        is_excused |= has_barriers and excuses.rebuilt_window(promise, before)
        if abs(a.time - b.time) < promise.narrowest(a.arrived) and not is_excused:
            yield "repeated", f"{a} and {b} both came out"


def _losses(with_barriers, kept, promise):
    """A dropped record has a published one within a window, with its content and since its Kafka key's tombstone."""
    records = [record for record in with_barriers if not record.is_unjudged]
    barriers = [record for record in with_barriers if record.is_unjudged and record.message.key and record in kept]
    keepers = [record for record in records if record in kept]
    for record in (record for record in records if record not in kept and not record.withdrawn):
        # A chain's older links were made under the window of their time.
        window, links = (promise.widest(), records) if promise.sliding else (promise.widest(record.arrived), ())
        originals = keepers + excuses.vanished_input(record, records)
        for forget in promise.forgets:
            if forget.done and record.arrived > forget.done:
                originals = [other for other in originals if other not in forget.decided]
        alike = [other for other in originals if other.message.value == record.message.value]
        deleted = _last_barrier(record, barriers)
        deleted = deleted and not excuses.old_tombstone(deleted, record, records, kept, promise) and deleted
        since = [other for other in originals if deleted and other.log is record.log and other.offset > deleted.offset]
        if not _leads_to(record, originals, links, window):
            yield "lost", f"{record} was dropped, and of its key only {keepers} came out"
        elif not (
            promise.set_aside is None or record.serial in promise.set_aside or _leads_to(record, alike, (), window)
        ):
            yield "lost", f"{record} was dropped, and its content is neither in the output nor set aside"
        elif deleted and not (since if promise.sliding else _leads_to(record, since, (), window)):
            yield "lost", f"{record} was dropped, and its key had not come out since {deleted}"


def _leads_to(record, originals, links, window):
    """Whether an original is near the record, or near a chain of links that are each near the next."""
    earliest = latest = record.time
    for time in sorted(link.time for link in links):
        latest = time if 0 < time - latest < window else latest
    for time in sorted((link.time for link in links), reverse=True):
        earliest = time if 0 < earliest - time < window else earliest
    return any(earliest - window < original.time < latest + window for original in originals)


def _last_barrier(record, barriers):
    """The latest one that Kafka put in front of the record."""
    return next(
        (other for other in reversed(barriers) if other.log is record.log and other.offset < record.offset), None
    )


def _chains(records, sent, kept, promise):
    """--sliding: of a chain of copies, each under a window from the next, only one is published."""
    if excuses.skipped_input(sent) or excuses.behind_a_barrier(records, kept, promise):
        return
    records = [record for record in records if not record.is_unjudged]
    first = records[0] if records and records[0] in kept else None
    for a, b in pairwise(records):
        is_linked = abs(a.time - b.time) < promise.narrowest(a.arrived) and not (
            excuses.late_copy(a, b, promise)
            or excuses.forgotten_key(a, b, promise)
            or excuses.other_partition(a, b, sent, promise)
        )
        if is_linked and first and b in kept:
            yield "repeated", f"{b} came out with no window of silence since {first}"
        first = b if b in kept else first if is_linked else None


def _same(one, other, promise):
    if not promise.tolerant:
        return one == other
    one, other = json.loads(one), json.loads(other)
    return abs(one["volts"] - other["volts"]) <= 0.01 and abs(one["temp"] - other["temp"]) <= 0.5


def _changes(records, sent, kept, promise):
    """A record is dropped if, and only if, the last published one has its value and is less than a window older.

    The records are in the order of their arrival, which is that of their times but for late readings.
    """
    last, latest_time, replaced_in = None, 0, set()
    for record in records:
        if record.excluded:  # it is no reading, but it takes the place of the last one in its partition's table
            replaced_in |= {record.log} if record in kept else set()
            continue
        same = last is not None and not (last.is_unjudged or record.is_unjudged or record.log in replaced_in)
        same = same and _same(last.message.value, record.message.value, promise)
        if record in kept:
            is_news = not same or not latest_time <= last.time <= record.time < last.time + promise.narrowest(
                last.arrived
            )
            if not (
                is_news
                or excuses.late_copy(last, record, promise)
                or excuses.other_partition(last, record, sent, promise)
                or excuses.rebuilt_window(promise)
            ):
                yield "repeated", f"{record} came out after {last}"
            last, latest_time, replaced_in = record, max(latest_time, record.time), set()
        elif not (
            record.withdrawn
            or excuses.same_millisecond(record, records)
            or (last and (excuses.same_millisecond(last, records) or excuses.deleted_reading(last, record, promise)))
            or (same and record.time - last.time < promise.widest(record.arrived))
        ):
            yield "lost", f"{record} was dropped, and the last kept was {last}"


def _changelog(records, kept, promise):
    """Each of a table's changes is published once, and the output folds to the table that the input does."""
    unread = {other.change.position for record in records for other in excuses.vanished_input(record, records)}
    out = [record for record in records if record in kept]
    published = {record.key for record in out}
    for record in records:
        if not (record.key in published or record.change.position in unread or record.withdrawn):
            yield "lost", f"{record} never came out"
    if excuses.skipped_input(records):
        return
    again, first = excuses.behind_a_barrier(records, kept, promise), {}
    for record in out:
        if first.setdefault(record.key, record) is not record and not (
            record in again or excuses.rebuilt_window(promise)
        ):
            yield "repeated", f"{first[record.key]} and {record} both came out"
    if _table(out) != _table(records):
        yield "lost", f"the table ends as {_table(out)}, and not as {_table(records)}"


def _table(records):
    rows = {}
    for record in records:
        rows = {} if record.change.row is None else rows | {record.change.row: record.change.state}
    return {row: state for row, state in rows.items() if state}
