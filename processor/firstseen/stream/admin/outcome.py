"""What became of one input record.

The journal holds the kept records, and the marks say which records are decided. A decided record that the journal
lacks was not kept, provided that the journal still reaches back to it. Where it does not, or the key has changed since,
the input and the output are searched.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity, describe_key
from firstseen.identity.comparison import fingerprints_of_bytes
from firstseen.model import headers
from firstseen.model.claims import Candidates, Claim, pack_claims, source_and_offset, split_source
from firstseen.model.fingerprints import matches, may_be_of_bytes
from firstseen.model.records import Records
from firstseen.model.stores import STORES
from firstseen.rules.barriers import follows, has_key, offset_of
from firstseen.rules.changes import is_overtaken, judge_changes
from firstseen.rules.window import within_window
from firstseen.settings import FOREVER, Settings
from firstseen.stream.admin.barriers import LATE_READING, Barriers, identify_in_place
from firstseen.stream.admin.eras import eras_of
from firstseen.stream.admin.explain import journal_reach
from firstseen.stream.admin.pipeline import Kept, StoredPipeline
from firstseen.stream.admin.search import Search
from firstseen.stream.entries import Entry, WarmUp
from firstseen.stream.journal.formats import SKIPS_REMEMBERED, Mark
from firstseen.stream.journal.histories import Event, latest_time
from firstseen.stream.journal.ledger import mark_source
from firstseen.stream.journal.originals import read_originals
from firstseen.stream.journal.reading import read_ranges
from firstseen.stream.modes import mode_of
from firstseen.stream.ports import Partition

Outcome = Literal[
    "kept", "duplicate", "not_yet_processed", "before_start", "dead_lettered", "keyless", "tombstone", "late",
    "excluded", "skipped", "set_aside", "recovered", "republished", "not_kept", "too_old", "unknown",
]  # fmt: skip

_BATCH_OFFSETS = 20_000  # ten times the records of a worker's largest batch, which leaves room for transaction markers


@dataclass
class Explanation:
    place: str
    outcome: Outcome = "unknown"
    detail: str = ""
    key: str | None = None
    time: int | None = None
    kept: list[Kept] = field(default_factory=list)
    """The record itself if it was kept. For a duplicate, its original, or each of several that may have been."""

    forgotten_at: int | None = None
    """When those were forgotten, if they all were."""

    conflict: bool = False
    set_aside_in: str | None = None
    """The topic that holds it, for a duplicate that is a conflict."""

    undone_by: str | None = None
    """The place of a barrier, or a late reading, after which the next copy is published."""


def parse_place(text: str) -> tuple[Partition, int]:
    if match := re.fullmatch(r"([\w.-]+):([0-9]{1,9}):([0-9]{1,18})", text.strip(), re.ASCII):
        return (match[1], int(match[2])), int(match[3])
    raise SettingsError(f"--at takes TOPIC:PARTITION:OFFSET, as in orders.raw:0:8412, not {text[:100]!r}.")


def explain_record(
    pipeline: StoredPipeline, partition: Partition, offset: int, advance: Callable[[int], None] = lambda records: None
) -> Explanation:
    if partition not in pipeline.catalog.sources:
        inputs = ", ".join(
            f"{name} (partitions 0 to {topic.partitions - 1})" for name, topic in pipeline.catalog.inputs.items()
        )
        raise SettingsError(f"--at needs a place in the pipeline's input, which is {inputs[:500] or 'empty'}.")
    if offset >= (end := pipeline.cluster.ends([partition])[partition]):
        raise FirstseenError(f"{partition[0]}:{partition[1]} has no offset {offset} yet. Its next one is {end}.")
    return _Inquiry(pipeline, partition, offset, advance).run()


class _Inquiry:
    def __init__(
        self, pipeline: StoredPipeline, partition: Partition, offset: int, advance: Callable[[int], None]
    ) -> None:
        self._advance = advance
        self._pipeline, self._partition, self._offset = pipeline, partition, offset
        self._source = pipeline.catalog.sources[partition]
        self._position = Claim(*split_source(self._source), offset, 0, 0).position
        self._explanation = Explanation(f"{partition[0]}:{partition[1]}:{offset}")
        self._first_journalled: int | None = None  # an early offset of this partition that is still in the journal
        self._events: list[Event] = []  # of the record's key
        self._barriers = Barriers(pipeline.settings, lambda _, each: source_and_offset(each)[0] == self._source)
        self._key: bytes | None = None
        self._kafka_key: bytes | None = None
        self._pipeline_start = pipeline.ledger.began_at(self._source)
        self._log_start = pipeline.cluster.starts([partition])[partition]

    def run(self) -> Explanation:
        pipeline, explanation = self._pipeline, self._explanation
        mark = pipeline.ledger.read_marks().get(self._source)
        if self._offset < self._pipeline_start:
            return self._answer("before_start", f"The pipeline started at offset {self._pipeline_start}.")
        if mark is None or self._offset >= mark.offset:
            return self._answer("not_yet_processed", f"The workers are at offset {mark.offset}." if mark else "")

        for first, end in mark.skipped:
            if first <= self._offset < end:
                return self._answer("skipped", f"The workers went from offset {first} straight to {end}.")

        record = next(filter(None, self._read(self._offset)), None)
        if record is None or pipeline.cannot_identify:
            return self._by_place_alone(record)
        if (*self._partition, self._offset, record.timestamps[0]) not in (recovered := pipeline.ledger.recovered()):
            eras = eras_of(pipeline.ledger.epochs(0, pipeline.ledger.newest_epoch()), pipeline.settings)
            for era in eras[:-1]:
                if era.holds((mark.topic_id, mark.partition), self._offset) and (
                    own := era.settings(pipeline.settings)
                ):
                    return self._from_topics(record, own, Identity(own), "It was judged by earlier settings.")
        found = identify_in_place(pipeline, record)
        key, explanation.time = found.keys[0], found.times[0]
        self._key, self._kafka_key = key, record.keys[0]
        events = []
        if key is not None:
            explanation.key = describe_key(key)
            events = pipeline.histories(lambda entry: self._select(entry, key), 0, self._barriers.add).get(key, [])
        self._events = events
        if kept := [
            event for event in events if event.kind in ("kept", "copy") and event.value.startswith(self._position)
        ]:
            return self._answer("kept", events=kept[-1:])
        if (*self._partition, self._offset, record.timestamps[0]) in recovered:
            return self._answer("recovered")
        if key and pipeline.settings.mode.claims_keys and self._came_again(key):
            return self._republished(events)
        if reason := self._dead_letter():
            return self._answer("dead_lettered", f"It is in {pipeline.settings.dead_letters}, because {reason}.")
        # One that has a key is judged like any record, unless it passed before keys were given to such.
        if record.values[0] is None and not (pipeline.settings.mode.claims_keys and self._has_original(events)):
            return self._answer("tombstone", self._caveats(mark))
        if key is None:
            return self._answer("excluded" if found.excluded else "keyless", self._caveats(mark))
        if not self._journal_reaches():
            answer = self._answer("too_old")
        elif pipeline.settings.mode.compares_readings:
            answer = self._among_states(key, events, mark)
        else:
            answer = self._among_claims(events, record, found.times[0], mark)
        if answer.outcome in ("too_old", "unknown"):
            return self._from_topics(record, pipeline.settings, pipeline.identity, "The journal no longer tells.")
        return answer

    def _from_topics(self, record: Records, settings: Settings, identity: Identity, why: str) -> Explanation:
        explanation, found = self._explanation, identity.identify(record)
        if reason := self._dead_letter():
            return self._answer("dead_lettered", f"It is in {settings.dead_letters}, because {reason}.")
        if (key := found.keys[0]) is None:
            if found.excluded:
                return self._answer("excluded", why)
            return self._answer("tombstone" if record.values[0] is None else "keyless", why)
        explanation.key, explanation.time = describe_key(key), found.times[0]
        anywhere = settings.time or mode_of(settings, identity).copies_prolong  # where its original may lie
        since_ms = 0 if anywhere else record.timestamps[0] - settings.window
        sightings = Search(self._pipeline, since_ms, self._advance).sightings({key}, settings, identity)
        own = next((each for each in sightings if each.input == explanation.place), None)
        if own is None or own.fate not in ("published", "duplicate"):
            if self._is_conflict():
                return self._answer("set_aside")
            if own is None or own.fate != "conflict":
                return self._answer("too_old", f"{why} The output has neither it nor a record that accounts for it.")
        kept = own.original or own
        self._answer("duplicate" if own.original else "kept", f"{why} The output has the kept record at {kept.output}.")
        until = None if settings.window == FOREVER else kept.time + settings.window
        explanation.kept = [Kept(kept.input or "a place that the input has deleted", kept.time, until)]
        explanation.conflict = own.fate == "conflict"
        return explanation

    def _answer(self, outcome: Outcome, detail: str = "", events: list[Event] | None = None) -> Explanation:
        explanation, events = self._explanation, events or []
        explanation.outcome, explanation.detail = outcome, detail
        explanation.kept = [
            self._pipeline.describe(event.claim, latest_time(self._events, event.value)) for event in events
        ]
        if events and all(event.forgotten_at for event in events):
            explanation.forgotten_at = events[-1].forgotten_at
        if events and self._key:
            last = events[-1]
            explanation.undone_by = self._barriers.undoing(self._pipeline, last.claim, self._key, self._kafka_key)
            if any(each.value.startswith(last.claim.position) and is_overtaken(each.value) for each in self._events):
                explanation.undone_by = LATE_READING
        return explanation

    def _has_original(self, events: list[Event]) -> bool:
        return any(event.value and not self._is_later(event) for event in events)

    def _came_again(self, key: bytes) -> bool:
        own = self._barriers.last(self._source, self._kafka_key, self._offset + 1)
        return own is not None and offset_of(own) == self._offset and has_key(own, key)

    def _republished(self, events: list[Event]) -> Explanation:
        originals = [event for event in events if event.kind in ("kept", "warm-up") and not self._is_later(event)]
        barrier = self._barriers.last(self._source, self._kafka_key, self._offset)
        if barrier and all(follows(offset_of(barrier), event.value, self._position) for event in originals[-1:]):
            place = self._pipeline.describe(Claim.of(barrier)).place
            why = f"A tombstone or a repeated record at {place} had undone the earlier one."
        else:
            why = "It has the earlier one's log position, but the database may have made the same change again."
        return self._answer("republished", why, originals[-1:])

    def _read(self, first: int) -> list[Records]:
        """The input from this offset through the record."""
        return list(self._pipeline.cluster.read(self._partition, max(first, self._log_start), self._offset + 1))

    def _select(self, entry: Entry, key: bytes) -> list[bytes]:
        if self._first_journalled is None and not (isinstance(entry, WarmUp) or entry.borrowed or entry.snapshot):
            claims = map(Claim.of, filter(None, entry.values))
            self._first_journalled = next((claim.offset for claim in claims if claim.source == self._source), None)
        return [key] if key in entry.keys else []

    def _by_place_alone(self, record: Records | None) -> Explanation:
        """With no key to go by, only the record's own claim can tell."""
        keys: set[bytes] = set()

        def select(entry: Entry) -> list[bytes]:
            keys.update(key for key, value in zip(entry.keys, entry.values) if value.startswith(self._position))
            return list(keys.intersection(entry.keys))

        for key, events in self._pipeline.histories(select).items():
            if own := [event for event in events if event.kind == "kept" and event.value.startswith(self._position)]:
                self._explanation.key, self._explanation.time = describe_key(key), own[-1].claim.time
                return self._answer("kept", events=own[-1:])
        if reason := self._dead_letter():
            return self._answer("dead_lettered", f"It is in {self._pipeline.settings.dead_letters}, because {reason}.")
        if record:
            return self._answer(
                "unknown", f"The journal does not list it as kept, and {self._pipeline.cannot_identify}."
            )
        if self._offset < self._log_start:
            return self._answer("too_old", "Kafka has deleted the record, and the journal does not list it as kept.")
        return self._answer("unknown", "That offset holds a transaction's marker, or an aborted or compacted record.")

    def _among_claims(self, events: list[Event], record: Records, time: int, mark: Mark) -> Explanation:
        ledger = self._pipeline.ledger
        shared = [epoch.shared_settings for epoch in ledger.epochs(0, ledger.newest_epoch())]
        window, held = max(each["window"] for each in shared), any(each.get("hold") for each in shared)
        near: dict[bytes, Event] = {}
        for event in events:
            if event.value and within_window(event.time, time, window) and (held or not self._is_later(event)):
                place = event.claim.position  # a record that was read twice may have had both kinds of fingerprint
                near[place] = event if event.kind != "borrowed" else near.get(place, event)
        # A claim that was forgotten before the partition's next one was made cannot have been met after that.
        earlier = [event for event in near.values() if event.claim.source == self._source]
        made = max((event.made[1] for event in earlier), default=0)
        originals = [event for event in near.values() if event in earlier[-1:] or (event.forgotten_at or made) >= made]
        if not originals:
            return self._not_kept(mark)
        settings, why = self._pipeline.settings, ""
        reach = max(latest_time(events, event.value) for event in originals) + settings.window
        barrier = self._barriers.last(self._source, self._kafka_key, self._offset)
        again = (
            barrier
            and has_key(barrier, self._key or b"")
            and all(
                event.claim.source != self._source or event.claim.offset < offset_of(barrier) for event in originals
            )
        )
        if barrier and again:
            originals = [Event("kept", (0, 0), Claim.of(barrier).packed)]
        if STORES[settings.store].knows_originals and not settings.copies_differ:
            self._explanation.conflict = self._differs(record, [event.claim for event in originals])
            if self._explanation.conflict and self._is_conflict():
                self._explanation.set_aside_in = settings.conflicts_topic
        if not any(within_window(event.claim.time, time, window) for event in originals):
            why = "The key had not been silent for a window since that record."
        elif held and all(map(self._is_later, originals)):
            why = "That record came within the hold, and was the better copy."
        answer = self._answer("duplicate", f"{why} {self._skips(mark)}".strip(), originals)
        if again and answer.kept[0].until:  # a record that came out again holds no claim of its own
            answer.kept = [replace(answer.kept[0], until=reach)]
        return answer

    def _differs(self, record: Records, originals: list[Claim]) -> bool:
        """Whether the record's content is that of none of these, as the worker found it."""
        pipeline, identity = self._pipeline, self._pipeline.identity
        (of_value,), (of_bytes,) = identity.identify(record).fingerprints, fingerprints_of_bytes(record.values)
        if any(matches(claim.fingerprint, of_value, of_bytes) for claim in originals):
            return False
        unsure = [claim for claim in originals if may_be_of_bytes(claim.fingerprint)]
        read = read_originals(pipeline.cluster, pipeline.catalog, unsure)
        found = [each for _, records in read for each in identity.identify(records).fingerprints]
        if len(found) < len(unsure) and pipeline.settings.conflicts_topic:  # the worker may still have found it
            return of_value not in found and self._is_conflict()
        return of_value not in found

    def _is_later(self, event: Event) -> bool:
        return event.claim.source == self._source and event.claim.offset >= self._offset

    def _among_states(self, key: bytes, events: list[Event], mark: Mark) -> Explanation:
        """The journal has only an entity's last state of each batch, so the record's batch is judged again."""
        pipeline = self._pipeline
        own = [i for i, event in enumerate(events) if event.value and event.claim.source == self._source]
        before = max((index for index in own if not self._is_later(events[index])), default=-1)
        after = min((index for index in own if index > before), default=len(events))
        base, between = events[before] if before >= 0 else None, events[before + 1 : after]
        if base is None and journal_reach(pipeline) is not None:
            return self._answer("too_old")

        first, cleared = self._offset, [event.kind == "cleared" for event in between]
        overtaken = base and is_overtaken(base.value)  # it has lost its reading, and does not say to which record
        if overtaken or after < len(events) or any(cleared):  # the record's own batch may have changed the state
            whole = base.claim.offset + 1 if base else self._pipeline_start
            first, base = (whole - 1, None) if overtaken else (max(whole, self._offset - _BATCH_OFFSETS), base)
            is_gone = first < self._log_start or pipeline.cluster.limits([mark.topic])[mark.topic].compacted
            if is_gone or not all(cleared) or (between and first > whole):
                return self._answer("unknown")
        elif base is None:
            return self._not_kept(mark)

        states, original = {key: base.value if base else b""}, None
        for records in filter(None, self._read(first)):
            found = pipeline.identity.identify(records)
            claims = pack_claims(records, found, pipeline.catalog.checksums)
            for i in (index for index, other in enumerate(found.keys) if other == key):
                one = Candidates([key], [claims[i]], [found.times[i]], [records.timestamps[i]], [found.readings[i]])
                if barrier := self._barriers.last(self._source, records.keys[i], records.offsets[i]):
                    one.barriers = [offset_of(barrier)]
                verdicts = judge_changes(one, states, pipeline.settings.window, pipeline.identity.unchanged)
                original = verdicts.originals.get(0)
        if original:
            met = base if base and base.value.startswith(original) else Event("kept", (0, 0), original)
            return self._answer("duplicate", self._skips(mark), [met])
        if not states[key].startswith(self._position):
            return self._answer("late", self._caveats(mark))
        if after == len(events) and not between:
            return self._not_kept(mark)  # it would have become the state
        return self._answer("kept", self._caveats(mark), [Event("kept", (0, 0), states[key])])

    def _not_kept(self, mark: Mark) -> Explanation:
        if self._is_conflict():
            return self._answer("set_aside")
        causes = ["was dead-lettered"]
        if self._pipeline.ledger.generation().since is not None:
            causes.append("was dropped under the key that the pipeline had before `rekey`")
        if self._skips(mark):
            causes.append("lay among offsets that were skipped")
        if journal_reach(self._pipeline) is not None:
            causes.append("was a duplicate of a record that the journal no longer holds")
        if STORES[self._pipeline.settings.store].approximate:
            causes.append("was taken for a duplicate by --store bloom")
        return self._answer("not_kept", f"No kept record accounts for that. It {', or '.join(causes)}.")

    def _caveats(self, mark: Mark) -> str:
        """What could have kept a record that is never dropped out of the output."""
        settings, cluster = self._pipeline.settings, self._pipeline.cluster
        if any(cluster.starts(self._partitions(settings.dead_letters)).values()):
            caveat = f"It is not in {settings.dead_letters}, whose oldest records have been deleted."
        else:
            caveat = ""
        return f"{caveat} {self._skips(mark)}".strip()

    def _skips(self, mark: Mark) -> str:
        """A mark remembers only its latest skips, and none of them held the record."""
        unsure = len(mark.skipped) >= SKIPS_REMEMBERED and self._offset < mark.skipped[0][0]
        return "Many offsets of its partition were skipped, and it may be among them." if unsure else ""

    def _partitions(self, side_topic: str | None) -> list[Partition]:
        topic = self._pipeline.catalog.outputs.get(side_topic or "")
        return [(topic.name, number) for number in range(topic.partitions)] if topic else []

    def _set_aside_with(self, side_topic: str | None) -> dict[str, bytes | None]:
        """The record's headers in a side topic. Empty if it is not there."""
        pipeline, place = self._pipeline, (*self._partition, self._offset)
        ends = pipeline.cluster.ends(self._partitions(side_topic))
        # What lies below the first one is from before a reset.
        for records in read_ranges(
            pipeline.cluster, {at: (pipeline.first_written(at), end) for at, end in ends.items()}
        ):
            for own in filter(None, records.headers):
                if headers.named_place(own) == place:
                    return dict(own)
        return {}

    def _dead_letter(self) -> str:
        """Why the record is in the dead-letter topic. Empty if it is not."""
        found = self._set_aside_with(self._pipeline.settings.dead_letters)
        return (found.get(headers.REASON) or b"of a reason not given").decode(errors="replace") if found else ""

    def _is_conflict(self) -> bool:
        return self._set_aside_with(self._pipeline.settings.conflicts_topic).get(headers.DUPLICATE) == b"conflict"

    def _journal_reaches(self) -> bool:
        """Whether the record's own entry would still be in the journal, had it been kept."""
        if self._first_journalled is not None and self._first_journalled < self._offset:
            return True
        reach = journal_reach(self._pipeline)
        if reach is None:
            return True
        # An old mark that was caught up short of the record shows that the record arrived later.
        for mark in self._pipeline.ledger.mark_records():
            if isinstance(mark, Mark) and mark_source(mark) == self._source:
                if mark.offset > self._offset:
                    return False
                if mark.caught_up >= reach:
                    return True
        return False
