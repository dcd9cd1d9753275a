"""Publishing recovered records. The steps, and the reasons for their order, are those of a worker's transaction."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

import msgspec

from firstseen.errors import FirstseenError, Unavailable
from firstseen.model.claims import UNKNOWN_PARTITION
from firstseen.model.records import Records
from firstseen.rules.lookback import NO_LOOKBACK
from firstseen.stream.admin.pipeline import StoredPipeline
from firstseen.stream.admin.recover.aside import Aside, Spool
from firstseen.stream.journal.formats import Mark, Recovered
from firstseen.stream.journal.ledger import PREFIX, Waiting
from firstseen.stream.journal.lookback import with_barriers_of
from firstseen.stream.journal.pauses import Pause
from firstseen.stream.kafka.writer import KafkaWriter
from firstseen.stream.ports import now_ms
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.signals import Redo
from firstseen.stream.worker.outputs import Outputs

MOST_RECORDS = 2000
_MOST_BYTES = 16 * 2**20
_AGAIN = "Run this again: what was published stays, and does not come out twice."


class Publishing:
    def __init__(self, pipeline: StoredPipeline) -> None:
        settings, cluster, catalog = pipeline.settings, pipeline.cluster, pipeline.catalog
        self._pipeline, self._ledger = pipeline, pipeline.ledger
        self._writer = KafkaWriter(cluster.clients, f"{PREFIX}{settings.pipeline}.recover")
        self._outputs = Outputs(settings, catalog, cluster, self._writer, time)
        self._claimer = Claimer(settings, cluster, catalog, now_ms(time))
        self._epoch = self._at = -1

    def close(self) -> None:
        self._writer.close()

    def begin(self, pause: Pause) -> None:
        """This also ends the transaction of a `recover` that was killed."""
        self._epoch, self._at = pause.epoch, pause.at
        if not self._ledger.epochs(pause.epoch, pause.epoch)[0].has_settings_of(self._pipeline.epoch):
            raise FirstseenError("The pipeline's settings have just changed. Run this again.")
        self._ready()

    def refusals(self, records: Records) -> dict[int, str]:
        return self._outputs.refusals(records)

    def publish(self, aside: Sequence[Aside], spool: Spool, waiting: Waiting) -> None:
        for batch in _batches(aside):
            waiting()
            records = spool.records(batch)
            try:
                self._transact(records)
            except Redo as failure:
                raise Unavailable(f"Publishing was cut short: {failure}. {_AGAIN}") from None

    def _ready(self) -> None:
        catalog = self._pipeline.catalog
        self._writer.ready([*catalog.outputs, *catalog.internal], self._outputs.smallest_bytes)

    def _transact(self, records: Records) -> None:
        writer, ledger, topic, partition = self._writer, self._ledger, records.topics[0], records.partitions[0]
        routed = self._outputs.route(replace(records, timestamps=[at or 1 for at in records.timestamps]))
        if self._outputs.fit_only_compressed(routed, None):
            with suppress(Redo):  # no transaction is open, so the new producer costs nothing
                writer.compress_harder()
        self._ready()
        writer.write(routed)
        found = self._pipeline.identity.identify(records)
        source = self._pipeline.catalog.sources.get((topic, partition), -1)
        sources = [source] if source in ledger.marks else []
        for entry in self._claimer.entries(self._placed(records), found, [True] * len(records), sources):
            ledger.write_entry(writer, msgspec.structs.replace(entry, epoch=self._epoch, at=self._at))
        # The output may delete these records sooner than the side topic does, so it cannot be the only witness.
        receipt = Recovered(topic=topic, partition=partition, offsets=records.offsets, timestamps=records.timestamps)
        ledger.write_marks(writer, [receipt, *self._marks_with_barriers(source)], self._at)
        writer.flush()
        if ledger.newest_epoch() != self._epoch:  # rule *confirm*
            raise FirstseenError(f"A worker or another command has ended the pause. {_AGAIN}")
        writer.commit()

    def _marks_with_barriers(self, source: int) -> list[Mark]:
        """A worker looks for a partition's barriers only if its mark tells of them."""
        found, mark = self._claimer.lookbacks.get(source, NO_LOOKBACK), self._ledger.marks.get(source)
        if mark is None or found.barrier < 0:
            return []
        return [msgspec.structs.replace(mark, lookback=with_barriers_of(mark.lookback or NO_LOOKBACK, found))]

    def _placed(self, records: Records) -> Records:
        """If the input was recreated, a record's old offset may be that of one still to be read."""
        source = self._pipeline.catalog.sources.get((records.topics[0], records.partitions[0]), -1)
        mark = self._ledger.marks.get(source)
        if mark and records.offsets[-1] < mark.offset:
            return records
        return replace(records, partitions=[UNKNOWN_PARTITION] * len(records))


def _batches(aside: Sequence[Aside]) -> Iterator[list[Aside]]:
    for _, group in groupby(aside, attrgetter("partition")):
        batch: list[Aside] = []
        size = 0
        for each in group:
            if batch and (len(batch) == MOST_RECORDS or size + each.size > _MOST_BYTES):
                yield batch
                batch, size = [], 0
            batch.append(each)
            size += each.size
        yield batch
