"""What happens once, before any worker starts: create the pipeline, or check that these settings would work on it."""

import difflib
import logging
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

import msgspec

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import START_OVER, Creation, Mark
from firstseen.stream.journal.horizon import believed
from firstseen.stream.journal.ledger import Ledger, mark_source
from firstseen.stream.journal.lookback import with_lookbacks
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Clock, Cluster, Partition, Status, Store, Topic, now_ms
from firstseen.stream.setup.change import SettingsChange, agreement_of
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.setup.obstacles import obstacle_to_creating
from firstseen.stream.setup.starting import (
    output_ends,
    start_offsets,
    warm_up_offsets,
)

log = logging.getLogger("firstseen")


@dataclass
class Setup:
    settings: Settings
    identity: Identity
    cluster: Cluster
    open_store: Callable[[Catalog], Store]
    clock: Clock

    def __post_init__(self) -> None:
        self._ledger = Ledger(self.cluster, self.settings.pipeline)
        self._agreement = agreement_of(self.settings, self.identity)

    def prepare(self) -> tuple[Catalog, Status]:
        """Leave Kafka with the topics that these settings need, and an epoch. Refused settings create nothing."""
        catalog = Catalog.fetch(self.settings, self.cluster)
        require_inputs(self.settings, self.cluster, catalog)
        obstacle = "" if self._exists() else obstacle_to_creating(self.settings, self.identity, self.cluster, catalog)
        if self._exists():  # another instance may have just created it, and so caused that obstacle
            obstacle = self._obstacle_to_joining()
        if obstacle:
            raise SettingsError(obstacle)
        if not catalog.complete:
            self.cluster.provide(catalog.inputs)
            catalog = Catalog.fetch(self.settings, self.cluster)
        check_internal(self._ledger, self.cluster, catalog)
        with closing(self.open_store(catalog)) as store:
            status = store.status()
        if self._ledger.newest_epoch() < 0:
            self._create(catalog, status)
        return catalog, status

    def _exists(self) -> bool:
        return bool(self.cluster.topics([self._ledger.names.epochs])) and self._ledger.newest_epoch() >= 0

    def _obstacle_to_joining(self) -> str:
        check_intact(self._ledger, self.cluster.topics(self._ledger.names))
        if self.settings.start is not None:
            log.info(
                "--start has no effect, since pipeline %s exists and goes on from where it stands. To replay, run "
                "another pipeline with its own --name, --output and --start.",
                self.settings.pipeline,
            )
        if not self._agreement.changes_from(self._ledger.current()):
            return ""
        self._ledger.read_marks()
        return SettingsChange(self.settings, self.identity, self.cluster, self._ledger).obstacle()

    def _create(self, catalog: Catalog, status: Status) -> None:
        offsets = start_offsets(self.settings, self.cluster, catalog)
        now = believed(self.settings, status.now, now_ms(self.clock))
        creation = Creation(
            starts=[
                Mark(topic=name, topic_id=catalog.inputs[name].id, partition=number, offset=at, caught_up=now)
                for (name, number), at in offsets.items()
            ],
            horizon=now,
            journal_id=catalog.internal[self._ledger.names.journal].id,
            marks_id=catalog.internal[self._ledger.names.marks].id,
            attempt=uuid.uuid4().hex,
            warmed_up=self.settings.warm_up,
            outputs=output_ends(self.cluster, catalog.outputs.values()),
        )
        if self.settings.warm_up:
            self._warm_up(catalog, offsets, creation)
        self._ledger.append_epoch(self._agreement.epoch("origin", status, creation))

    def _warm_up(self, catalog: Catalog, starts: dict[Partition, int], creation: Creation) -> None:
        """Journal the window before the start as if it had been published. The first restore loads it."""
        claimer, read = Claimer(self.settings, self.cluster, catalog, creation.horizon), 0
        for partition, first in warm_up_offsets(self.settings, self.cluster, starts, now_ms(self.clock)).items():
            for records in read_remaining(self.cluster, partition, first, starts[partition]):
                read += len(records)
                for entry in claimer.entries(records, self.identity.identify(records), [True] * len(records)):
                    own = msgspec.structs.replace(entry.as_warm_up(), at=creation.horizon, attempt=creation.attempt)
                    self._ledger.append_entry(own)
        marks = {mark_source(mark): mark for mark in creation.starts}
        creation.starts = list((marks | with_lookbacks(marks, claimer.lookbacks)).values())
        log.info("Warmed up on %s records from the window before the start.", f"{read:,}")


def require_inputs(settings: Settings, cluster: Cluster, catalog: Catalog) -> None:
    for name in settings.input:
        if name not in catalog.inputs:
            close = difflib.get_close_matches(name, cluster.topic_names(), n=1, cutoff=0.8)
            hint = f"Did you mean {close[0]}?" if close else "Create it, or check the name in --input."
            raise SettingsError(f"The input topic {name} does not exist. {hint}")


def check_intact(ledger: Ledger, internal: Mapping[str, Topic]) -> None:
    """Refuse a pipeline whose journal or marks were deleted under it."""
    creation = ledger.creation()
    for name, topic_id in ((ledger.names.journal, creation.journal_id), (ledger.names.marks, creation.marks_id)):
        if name not in internal or internal[name].id != topic_id:
            raise FirstseenError(f"{name} was deleted, and the pipeline's state with it. {START_OVER}")


def check_internal(ledger: Ledger, cluster: Cluster, catalog: Catalog) -> None:
    """Refuse internal topics whose settings would let Kafka delete or reorder the pipeline's state."""
    for name, limits in cluster.limits(ledger.names).items():
        if catalog.internal[name].partitions != 1:
            raise FirstseenError(f"{name} must have exactly one partition. `firstseen plan` shows how to create it.")
        if limits.expires:
            raise FirstseenError(
                f"{name} deletes records by age or size, which would let duplicates through. "
                "Set retention.ms=-1 and retention.bytes=-1 on it."
            )
        if limits.compacted and name != ledger.names.marks:
            raise FirstseenError(
                f"{name} is compacted, which would let duplicates through. Set cleanup.policy=delete on it."
            )
