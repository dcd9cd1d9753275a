"""The judge of a run. It knows what was sent and what came out, and shares no code with the product."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import combinations

from tests.simulation.broker import Message

SKEW_MS = 300
"""How far Redis's clock may be ahead."""


@dataclass(eq=False, repr=False)
class Sent:
    serial: int
    key: str | None
    message: Message
    log: object
    """Stands for its partition. A recreated topic has other logs."""

    offset: int
    arrived: int
    roams: bool = True
    """Mode `changes`: whether its entity also comes through other partitions."""

    withdrawn: bool = False
    """It was skipped, deleted or compacted away before it was decided, so it need not come out."""

    behind: int = 0
    """The latest timestamp in front of it in its partition."""

    in_calm: bool = False
    """It was sent after the pipeline had got over the last fault."""

    leads: bool = False
    """It is the first of its key, or the best, in the only partition that has the key, so it must come out."""

    @property
    def time(self):
        return self.message.timestamp

    def __repr__(self):
        return f"<#{self.serial} {self.key}={self.message.value} at {self.time % 10**6}, sent {self.arrived % 10**6}>"


@dataclass
class Forget:
    key: str
    decided: list[Sent]
    """The records of that key that were decided before the command began."""

    done: int | None = None
    """When it succeeded, if it did."""


@dataclass(frozen=True)
class Promise:
    mode: str
    windows: list[tuple[int, int | None]]
    """From when each window was in force. None is `forever`."""

    reach: int = 1
    """For how many windows a kept record may suppress its copies."""

    compacted: bool = False
    forgets: Sequence["Forget"] = ()
    set_aside: Container[int] | None = None
    """The serials in the conflicts topic, where a dropped record's content must be there or in the output."""

    sliding: bool = False
    tolerant: bool = False
    """Whether values are readings, which are the same within 0.01 `volts` and 0.5 `temp`."""

    def windows_since(self, time):
        ends = [start for start, _ in self.windows[1:]] + [math.inf]
        return [window or math.inf for (_, window), end in zip(self.windows, ends) if end > time]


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

    kept, by_key = set(published), defaultdict(list)
    for record in sent:
        always_passes = record.key is None or record.message.value is None
        if always_passes and record not in kept and not record.withdrawn:
            yield "lost", f"{record} has no key or no value, and did not pass"
        if record.leads and record not in kept:
            yield "overtaken", f"{record} was the one to keep of its key, and did not come out"
        if record.key:
            by_key[record.key].append(record)
    # Once records have been passed over, a sliding window may start afresh.
    is_whole = not any(record.withdrawn for record in sent)
    for records in by_key.values():
        if promise.sliding and is_whole:
            yield from _silences(records, kept, promise)
        yield from (_first if promise.mode == "first" else _changes)(records, kept, promise)


def _first(with_tombstones, kept, promise):
    records = [record for record in with_tombstones if record.message.value is not None]
    forgets = [forget for forget in promise.forgets if forget.key == with_tombstones[0].key]
    tombstones = [record for record in with_tombstones if record.message.value is None and record in kept]
    keepers, again = [record for record in records if record in kept], _may_come_again(with_tombstones, kept, promise)
    for a, b in combinations([record for record in keepers if record not in again], 2):
        window = min(promise.windows_since(a.arrived))
        forgotten = any(
            b not in forget.decided or a not in forget.decided
            for forget in forgets
            if a.arrived <= (forget.done or math.inf)
        )
        if abs(a.time - b.time) < window and b.arrived - a.arrived < window and not forgotten:
            yield "repeated", f"{a} and {b} both came out"
    # The promise assumes that the input keeps a record until it is processed. One that is withdrawn may take along
    # the copies that were dropped against it, but not those that come once the pipeline has noticed.
    withdrawn = [record for record in records if record.withdrawn]
    for record in (record for record in records if not (record.withdrawn and record.in_calm)):  # a late dead letter
        # A chain's older links were made under the window of their time.
        window = max(promise.windows_since(0 if promise.sliding else record.arrived)) * promise.reach
        excuses = keepers if record.in_calm else keepers + withdrawn
        for forget in forgets:
            if forget.done and record.arrived > forget.done:
                excuses = [other for other in excuses if other not in forget.decided]
        if not _leads_to(record, excuses, records if promise.sliding else (), window):
            yield "lost", f"{record} was dropped, and of its key only {keepers} came out"
        elif (
            promise.set_aside is not None
            and record.serial not in promise.set_aside
            and not record.withdrawn
            and not _leads_to(
                record, [other for other in excuses if other.message.value == record.message.value], (), window
            )
        ):
            yield "lost", f"{record} was dropped, and its content is neither in the output nor set aside"
        elif record not in kept and not record.withdrawn and (deleted := _last_tombstone(record, tombstones, promise)):
            after = [other for other in excuses if other.log is record.log and other.offset > deleted.offset]
            if not _leads_to(record, after, (), math.inf if promise.sliding else window):
                yield "lost", f"{record} was dropped, and its key had not come out since {deleted}"


def _leads_to(record, originals, links, window):
    """Whether an original is near the record, or near a chain of links that are each near the next."""
    earliest = latest = record.time
    for time in sorted(link.time for link in links):
        latest = time if 0 < time - latest < window else latest
    for time in sorted((link.time for link in links), reverse=True):
        earliest = time if 0 < earliest - time < window else earliest
    return any(earliest - window < original.time < latest + window for original in originals)


def _silences(records, kept, promise):
    """A sliding window publishes no record that is near a copy in front of it, unless a barrier lies between."""
    forgotten = any(forget.key == records[0].key for forget in promise.forgets)
    if forgotten or promise.compacted or any(record.message.value is None for record in records):
        return
    for a, b in combinations(records, 2):
        window = min(promise.windows_since(a.arrived))
        if b in kept and a.log is b.log and abs(a.time - b.time) < window and b.arrived - a.arrived < window:
            yield "repeated", f"{b} came out with no window of silence since {a}"


def _last_tombstone(record, tombstones, promise):
    """The latest published one in front of the record, unless it is older than a window."""
    window = min(promise.windows_since(0))
    before = [other for other in tombstones if other.log is record.log and other.offset < record.offset]
    return before[-1] if before and record.arrived - before[-1].arrived < window else None


def _may_come_again(records, kept, promise):
    """The records that a changelog needs although they are copies: their original lies before a barrier."""
    again, barriers = set(), {}
    narrowest, widest = min(promise.windows_since(0)), max(promise.windows_since(0)) * promise.reach
    out = [record for record in records if record in kept or record.withdrawn]
    for record in out:
        barrier = barriers.get(record.log)
        if record.message.value is not None and barrier is not None:
            near = [a for a in out if a is not record and a.message.value]
            near = [a for a in near if promise.sliding or abs(a.time - record.time) < widest]
            if any(a.log is not record.log or a.offset < barrier or promise.reach > 1 for a in near):
                again.add(record)
        old = promise.compacted and max(record.behind, record.arrived + SKEW_MS) - record.time >= narrowest
        if record.message.value is None or record in again or (old and record.behind > record.time):
            barriers[record.log] = record.offset
    return again


def _same(one, other, promise):
    if not (promise.tolerant and one and other):
        return one == other is not None
    one, other = json.loads(one), json.loads(other)
    return abs(one["volts"] - other["volts"]) <= 0.01 and abs(one["temp"] - other["temp"]) <= 0.5


def _changes(records, kept, promise):
    last_kept = {}
    for record in records:
        last, windows = last_kept.get(record.log), promise.windows_since(record.arrived)
        same = last is not None and _same(last.message.value, record.message.value, promise)
        if record in kept:
            if same and not record.roams and record.time - last.time < min(promise.windows_since(last.arrived)):
                yield "repeated", f"{record} came out after {last}"
            last_kept[record.log] = record
        elif not record.withdrawn and not (same and record.time - last.time < max(windows)):
            yield "lost", f"{record} was dropped, and the last kept was {last}"
