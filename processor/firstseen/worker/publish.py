"""Writing a judged batch to the output and the side topics."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model import headers, tokens
from firstseen.model.claims import Claim, Verdicts, fingerprint_of
from firstseen.model.counts import Counts
from firstseen.model.records import Headers, Records
from firstseen.ports import Clock, Writer, now_ms
from firstseen.settings import Settings
from firstseen.worker.assignment import Assignment
from firstseen.worker.batch import Batch
from firstseen.worker.notices import Warnings


class Publisher:
    def __init__(self, settings: Settings, writer: Writer, clock: Clock, warnings: Warnings) -> None:
        self._settings, self._writer, self._clock, self._warnings = settings, writer, clock, warnings

    def publish(self, assignment: Assignment, batch: Batch, verdicts: Verdicts) -> Counts:
        """Write each record where its verdict sends it, and count it."""
        if not batch.records:
            return Counts()
        settings, records, fingerprints = self._settings, batch.records, batch.fingerprints
        dropped = verdicts.originals
        if len(batch.judged) < len(records):
            dropped = {batch.judged[index]: row for index, row in dropped.items()}
        conflicts = self._conflicts(assignment, records, fingerprints, dropped) if settings.mode == "first" else set()

        chosen = [True] * len(records)
        for index in batch.dead_letters:
            chosen[index] = False
        if settings.on_duplicate == "drop":
            for index in dropped:
                chosen[index] = False
        else:
            records = self._with_stand_ins(assignment, records, dropped, conflicts)
        self._writer.write(assignment.outputs.route(records), chosen)

        if settings.dead_letters and batch.dead_letters:
            self._dead_letter(assignment, batch.records, batch.dead_letters, settings.dead_letters)
        apart = conflicts if settings.conflicts else set()
        for topic, indexes in ((settings.conflicts, apart), (settings.duplicates, dropped.keys() - apart)):
            if topic and indexes:
                added = {
                    index: self._explain(assignment, batch.records, index, dropped[index], conflicts)
                    for index in indexes
                }
                self._set_aside(assignment, _extended(batch.records, added), topic)

        counts = Counts()
        counts.add(batch.counts)
        counts.verdicts["duplicate"] = len(dropped)
        counts.verdicts["kept"] = len(records) - counts.verdicts.total()
        counts.oddities.update(conflict=len(conflicts), moved_entity=len(verdicts.moved))
        if verdicts.moved:
            self._warnings.once(
                "moved",
                f"The entity of {records.place(batch.judged[verdicts.moved[0]])} last came through another partition. "
                "Partitions have no order between them, so such a record is kept even if its value is unchanged. "
                "Have producers use the entity as the Kafka key.",
            )
        return counts

    def _conflicts(
        self, assignment: Assignment, records: Records, fingerprints: list[int], dropped: Mapping[int, bytes]
    ) -> set[int]:
        conflicts = {index for index, row in dropped.items() if row and fingerprint_of(row) != fingerprints[index]}
        if conflicts:
            original = Claim.of(dropped[min(conflicts)])
            self._warnings.once(
                "conflict",
                f"The record at {records.place(min(conflicts))} has the key of the one at "
                f"{assignment.topic_of(original)[0]}:{original.partition}:{original.offset} but another payload. "
                "It counts as "
                "a duplicate. Check that --key tells events apart; name the fields that differ between true copies "
                "with --ignore; keep such records with --conflicts TOPIC.",
            )
        return conflicts

    def _explain(
        self, assignment: Assignment, records: Records, index: int, row: bytes, conflicts: set[int]
    ) -> Headers:
        added: Headers = [(headers.DUPLICATE, b"conflict" if index in conflicts else b"true")]
        added += headers.place(records.topics[index], records.partitions[index], records.offsets[index])
        if row:
            original = Claim.of(row)
            added += headers.original_place(assignment.topic_of(original)[0], original.partition, original.offset)
        return added

    def _with_stand_ins(
        self, assignment: Assignment, records: Records, dropped: Mapping[int, bytes], conflicts: set[int]
    ) -> Records:
        """The batch with each duplicate tagged, or turned into a token."""
        records = replace(records, values=list(records.values), headers=list(records.headers))
        for index, row in dropped.items():
            if self._settings.on_duplicate == "tag":
                added = self._explain(assignment, records, index, row, conflicts)
            else:
                original = Claim.of(row)
                token = tokens.Token(*assignment.topic_of(original), original.partition, original.offset)
                records.values[index] = msgspec.json.encode(token)
                added = [(tokens.HEADER, tokens.VERSION)]
            records.headers[index] = [*(records.headers[index] or ()), *added]
        return records

    def _dead_letter(self, assignment: Assignment, records: Records, reasons: Mapping[int, str], topic: str) -> None:
        added = {
            index: [
                (headers.REASON, reason.encode()[:400]),
                (headers.TIMESTAMP, b"%d" % records.timestamps[index]),
                *headers.place(records.topics[index], records.partitions[index], records.offsets[index]),
            ]
            for index, reason in reasons.items()
        }
        letters = _extended(records, added)
        letters.timestamps = [now_ms(self._clock)] * len(letters)  # its own may be what was refused
        self._set_aside(assignment, letters, topic)

    def _set_aside(self, assignment: Assignment, records: Records, topic: str) -> None:
        for index in range(len(records)):
            if refusal := assignment.outputs.refusal(records, index, topic):
                raise FirstseenError(
                    f"Cannot keep {records.place(index)} in {topic}: {refusal}. "
                    "Change that topic setting. Nothing is lost."
                )
        self._writer.write(assignment.outputs.route(records, topic))


def _extended(records: Records, added: Mapping[int, Headers]) -> Records:
    """These records, in their order, with more headers."""
    indexes = sorted(added)
    taken = records.take(indexes)
    taken.headers = [[*(own or ()), *added[index]] for index, own in zip(indexes, taken.headers)]
    return taken
