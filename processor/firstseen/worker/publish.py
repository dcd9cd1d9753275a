"""Writing a judged batch to the output and the side topics."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from firstseen.errors import FirstseenError
from firstseen.model import headers, tokens
from firstseen.model.claims import Claim, Verdicts, fingerprint_of
from firstseen.model.records import Headers, Records
from firstseen.ports import topic_checksum
from firstseen.signals import Redo
from firstseen.state.catalog import Catalog
from firstseen.worker.batch import Batch
from firstseen.worker.context import Context
from firstseen.worker.outputs import Outputs


class Publisher:
    def __init__(self, context: Context, catalog: Catalog, outputs: Outputs) -> None:
        self._context, self._settings, self._outputs = context, context.settings, outputs
        known = {(mark.topic, mark.topic_id) for mark in context.ledger.marks.values()}
        known.update((topic.name, topic.id) for topic in catalog.inputs.values())
        self._topics = {topic_checksum(topic_id): (name, topic_id) for name, topic_id in known}

    def publish(self, batch: Batch, verdicts: Verdicts) -> None:
        """Write each record where its verdict sends it, and count it."""
        settings, records, fingerprints = self._settings, batch.records, batch.fingerprints
        dropped = verdicts.originals
        if len(batch.judged) < len(records):
            dropped = {batch.judged[index]: row for index, row in dropped.items()}
        conflicts = self._conflicts(records, fingerprints, dropped) if settings.mode == "first" else set()

        chosen = [True] * len(records)
        for index in batch.dead_letters:
            chosen[index] = False
        if settings.on_duplicate == "drop":
            for index in dropped:
                chosen[index] = False
        else:
            records = self._with_stand_ins(records, dropped, conflicts)
        self._context.writer.write(self._outputs.route(records), chosen)

        if settings.dead_letters and batch.dead_letters:
            self._dead_letter(batch.records, batch.dead_letters, settings.dead_letters)
        apart = conflicts if settings.conflicts else set()
        for topic, indexes in ((settings.conflicts, apart), (settings.duplicates, dropped.keys() - apart)):
            if topic and indexes:
                added = {index: self._explain(batch.records, index, dropped[index], conflicts) for index in indexes}
                self._set_aside(_extended(batch.records, added), topic)

        counts = batch.counts
        counts.verdicts["duplicate"] = len(dropped)
        counts.verdicts["kept"] = len(records) - counts.verdicts.total()
        counts.oddities.update(conflict=len(conflicts), moved_entity=len(verdicts.moved))
        if verdicts.moved:
            self._context.warn_once(
                "moved",
                f"The entity of {records.place(batch.judged[verdicts.moved[0]])} last came through another partition. "
                "Partitions have no order between them, so such a record is kept even if its value is unchanged. "
                "Have producers use the entity as the Kafka key.",
            )

    def _conflicts(self, records: Records, fingerprints: list[int], dropped: Mapping[int, bytes]) -> set[int]:
        conflicts = {index for index, row in dropped.items() if row and fingerprint_of(row) != fingerprints[index]}
        if conflicts:
            original = Claim.of(dropped[min(conflicts)])
            self._context.warn_once(
                "conflict",
                f"The record at {records.place(min(conflicts))} has the key of the one at "
                f"{self._topic(original)[0]}:{original.partition}:{original.offset} but another payload. It counts as "
                "a duplicate. Check that --key tells events apart; name the fields that differ between true copies "
                "with --ignore; keep such records with --conflicts TOPIC.",
            )
        return conflicts

    def _topic(self, original: Claim) -> tuple[str, str]:
        if original.topic_checksum not in self._topics:
            # Another worker has seen a new topic first. If it is gone again, resuming starts an epoch without it.
            raise Redo("an original is in a topic that this worker has not seen yet")
        return self._topics[original.topic_checksum]

    def _explain(self, records: Records, index: int, row: bytes, conflicts: set[int]) -> Headers:
        added: Headers = [(headers.DUPLICATE, b"conflict" if index in conflicts else b"true")]
        added += headers.place(records.topics[index], records.partitions[index], records.offsets[index])
        if row:
            original = Claim.of(row)
            added += headers.original_place(self._topic(original)[0], original.partition, original.offset)
        return added

    def _with_stand_ins(self, records: Records, dropped: Mapping[int, bytes], conflicts: set[int]) -> Records:
        """The batch with each duplicate tagged, or turned into a token."""
        records = replace(records, values=list(records.values), headers=list(records.headers))
        for index, row in dropped.items():
            if self._settings.on_duplicate == "tag":
                added = self._explain(records, index, row, conflicts)
            else:
                original = Claim.of(row)
                token = tokens.Token(*self._topic(original), original.partition, original.offset)
                records.values[index] = msgspec.json.encode(token)
                added = [(tokens.HEADER, tokens.VERSION)]
            records.headers[index] = [*(records.headers[index] or ()), *added]
        return records

    def _dead_letter(self, records: Records, reasons: Mapping[int, str], topic: str) -> None:
        added = {
            index: [
                (headers.REASON, reason.encode()[:400]),
                (headers.TIMESTAMP, b"%d" % records.timestamps[index]),
                *headers.place(records.topics[index], records.partitions[index], records.offsets[index]),
            ]
            for index, reason in reasons.items()
        }
        letters = _extended(records, added)
        letters.timestamps = [self._context.now_ms()] * len(letters)  # its own may be what was refused
        self._set_aside(letters, topic)

    def _set_aside(self, records: Records, topic: str) -> None:
        for index in range(len(records)):
            if refusal := self._outputs.refusal(records, index, topic):
                raise FirstseenError(
                    f"Cannot keep {records.place(index)} in {topic}: {refusal}. "
                    "Change that topic setting. Nothing is lost."
                )
        self._context.writer.write(self._outputs.route(records, topic))


def _extended(records: Records, added: Mapping[int, Headers]) -> Records:
    """These records, in their order, with more headers."""
    indexes = sorted(added)
    taken = records.take(indexes)
    taken.headers = [[*(own or ()), *added[index]] for index, own in zip(indexes, taken.headers)]
    return taken
