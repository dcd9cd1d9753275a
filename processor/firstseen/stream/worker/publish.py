"""Writing a judged batch to the output and the side topics."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import filterfalse

import msgspec

from firstseen.model import headers, tokens
from firstseen.model.claims import Claim, Verdicts
from firstseen.model.counts import Counts
from firstseen.model.records import Headers, Records
from firstseen.settings import Settings, format_duration
from firstseen.stream.ports import Clock, Writer, now_ms
from firstseen.stream.signals import TopicError
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.conflicts import ConflictWarnings
from firstseen.stream.worker.contents import Contents
from firstseen.stream.worker.held_topics import require_few_conflicts
from firstseen.stream.worker.mode import WorkerMode
from firstseen.stream.worker.notices import Warnings
from firstseen.stream.worker.outputs import Outputs


class Publisher:
    def __init__(
        self,
        settings: Settings,
        mode: WorkerMode,
        writer: Writer,
        clock: Clock,
        warnings: Warnings,
        contents: Contents,
        conflict_warnings: ConflictWarnings,
    ) -> None:
        self._mode, self._contents, self._conflict_warnings = mode, contents, conflict_warnings
        self._settings, self._writer, self._clock, self._warnings = settings, writer, clock, warnings

    def publish(self, assignment: Assignment, batch: Batch, verdicts: Verdicts) -> Counts:
        """Write each record where its verdict sends it, and count it."""
        if not batch.records:
            return Counts()
        settings, records = self._settings, batch.records
        dropped = verdicts.originals
        if len(batch.judged) < len(records):
            dropped = {batch.judged[index]: claim for index, claim in dropped.items()}
        conflicts = self._conflicts(assignment, batch, dropped) if self._mode.finds_conflicts else set()

        chosen = [True] * len(records)
        for index in batch.dead_letters:
            chosen[index] = False
        if settings.on_duplicate == "drop":
            for index in dropped:
                chosen[index] = False
        else:
            records = self._with_stand_ins(assignment, records, dropped, conflicts)
        self._write(assignment.outputs, assignment.outputs.route(records), chosen)

        if settings.dead_letters and batch.dead_letters:
            self._dead_letter(assignment, batch.records, batch.dead_letters, settings.dead_letters)
        if settings.conflicts_topic and conflicts:
            explained = self._explained(assignment, batch.records, dropped, conflicts, conflicts)
            self._set_aside(assignment, self._with_present_timestamp(explained), settings.conflicts_topic)
        if settings.duplicates and (copies := dropped.keys() - conflicts):
            explained = self._explained(assignment, batch.records, dropped, copies, conflicts)
            self._set_aside(assignment, explained, settings.duplicates)

        counts = Counts()
        counts.add(batch.counts)
        counts.verdicts["duplicate"] = len(dropped)
        counts.verdicts["kept"] = len(records) - counts.verdicts.total()
        late = self._too_late(assignment, batch, dropped)
        for total, indexes in (("read", None), ("duplicate", dropped), ("conflict", conflicts), ("too_late", late)):
            counts.by_partition.update({(*at, total): n for at, n in _by_partition(records, indexes).items()})
        moved = [index for index in verdicts.moved if index < len(batch.judged)]
        counts.oddities.update(conflict=len(conflicts), moved_entity=len(moved), too_late=len(late))
        if moved:
            self._warnings.once(
                "moved",
                f"The entity of {records.place(batch.judged[moved[0]])} last came through another partition. "
                "Such a record is kept even if its value is unchanged, and every worker has to read every partition. "
                "Have producers use the entity as the Kafka key.",
            )
        return counts

    def _too_late(self, assignment: Assignment, batch: Batch, dropped: Collection[int]) -> list[int]:
        """The kept records that reached Kafka after a claim with their timestamp would have expired."""
        records, life_ms = batch.records, self._settings.window + self._settings.grace
        limits = {source: assignment.arrived_after(source) - life_ms for source in batch.positions}
        if batch.candidates.readings or not batch.judged or min(records.timestamps) >= max(limits.values(), default=0):
            return []
        sources = assignment.catalog.sources
        late = [
            index
            for index in filterfalse(dropped.__contains__, batch.judged)
            if 1 < records.timestamps[index] < limits[sources[records.topics[index], records.partitions[index]]]
        ]
        if late:
            self._warnings.once(
                "too-late",
                f"The record at {records.place(late[0])} reached Kafka over {format_duration(life_ms)} after its "
                "timestamp, which is the window and the grace. Such records are published, but too late to be checked "
                "against their originals. If a mirror lags this much, add its lag to --window.",
            )
        return late

    def _conflicts(self, assignment: Assignment, batch: Batch, dropped: Mapping[int, bytes]) -> set[int]:
        conflicts = self._contents.conflicts(assignment, batch.records, batch.claims, dropped)
        if conflicts:
            self._conflict_warnings.note(assignment, batch.records, min(conflicts), Claim.of(dropped[min(conflicts)]))
            require_few_conflicts(self._settings, assignment, batch.records, conflicts)
        return conflicts

    def _explained(
        self,
        assignment: Assignment,
        records: Records,
        dropped: Mapping[int, bytes],
        which: set[int],
        conflicts: set[int],
    ) -> Records:
        return _extended(records, {at: self._explain(assignment, records, at, dropped[at], conflicts) for at in which})

    def _explain(
        self, assignment: Assignment, records: Records, index: int, claim: bytes, conflicts: set[int]
    ) -> Headers:
        added: Headers = [(headers.DUPLICATE, b"conflict" if index in conflicts else b"true")]
        added += headers.place(records.topics[index], records.partitions[index], records.offsets[index])
        if claim:
            original = Claim.of(claim)
            added += headers.original_place(assignment.topic_of(original)[0], original.partition, original.offset)
        return added

    def _with_stand_ins(
        self, assignment: Assignment, records: Records, dropped: Mapping[int, bytes], conflicts: set[int]
    ) -> Records:
        """The batch with each duplicate tagged, or turned into a token."""
        records = replace(records, values=list(records.values), headers=list(records.headers))
        for index, claim in dropped.items():
            if self._settings.on_duplicate == "tag":
                added = self._explain(assignment, records, index, claim, conflicts)
            else:
                original = Claim.of(claim)
                token = tokens.Token(*assignment.topic_of(original), original.partition, original.offset)
                records.values[index] = msgspec.json.encode(token)
                added = [(tokens.HEADER, tokens.VERSION)]
            records.headers[index] = [*(records.headers[index] or ()), *added]
        return records

    def _dead_letter(self, assignment: Assignment, records: Records, reasons: Mapping[int, str], topic: str) -> None:
        added = {
            index: [
                (headers.REASON, reason.encode()[:400]),
                *headers.place(records.topics[index], records.partitions[index], records.offsets[index]),
            ]
            for index, reason in reasons.items()
        }
        self._set_aside(assignment, self._with_present_timestamp(_extended(records, added)), topic)

    def _with_present_timestamp(self, records: Records) -> Records:
        """Retention counts from a record's timestamp, and its own may be long past, or be what was refused."""
        added: dict[int, Headers] = {
            at: [(headers.TIMESTAMP, b"%d" % own)] for at, own in enumerate(records.timestamps)
        }
        return replace(_extended(records, added), timestamps=[now_ms(self._clock)] * len(records))

    def _set_aside(self, assignment: Assignment, records: Records, topic: str) -> None:
        for index in range(len(records)):
            if refusal := assignment.outputs.refusal(records, index, topic):
                raise TopicError(
                    records.topics[index],
                    f"Cannot keep {records.place(index)} in {topic}: {refusal}. "
                    "Change that topic setting. Nothing is lost.",
                )
        self._write(assignment.outputs, assignment.outputs.route(records, topic))

    def _write(self, outputs: Outputs, routed: Records, chosen: Sequence[bool] | None = None) -> None:
        if outputs.fit_only_compressed(routed, chosen):
            self._writer.compress_harder()
        self._writer.write(routed, chosen)


def _by_partition(records: Records, indexes: Collection[int] | None) -> Mapping[tuple[str, int], int]:
    """Count these records, or all."""
    topics, numbers = records.topics, records.partitions
    if indexes is not None:
        topics, numbers = list(map(topics.__getitem__, indexes)), list(map(numbers.__getitem__, indexes))
    if topics and len(records.topic_names) == 1:  # much quicker than making a pair for each record
        return {(topics[0], number): count for number, count in Counter(numbers).items()}
    return Counter(zip(topics, numbers))


def _extended(records: Records, added: Mapping[int, Headers]) -> Records:
    """These records, in their order, with more headers."""
    indexes = sorted(added)
    taken = records.take(indexes)
    taken.headers = [[*(own or ()), *added[index]] for index, own in zip(indexes, taken.headers)]
    return taken
