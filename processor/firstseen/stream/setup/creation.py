"""What happens once, before any worker starts: create the pipeline, or check that it is the same one."""

import difflib
import logging
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.migrations.pipeline_v1 import upgrade
from firstseen.settings import FOREVER, Settings, format_duration
from firstseen.stream.journal.agreement import Agreement, awaits_upgrade
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import START_OVER, Creation, Mark
from firstseen.stream.journal.horizon import believed
from firstseen.stream.journal.ledger import Ledger, mark_source
from firstseen.stream.journal.lookback import with_lookbacks
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Clock, Cluster, Partition, Status, Store, Topic, now_ms
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.setup.sampling import objection_to_key
from firstseen.stream.setup.starting import obstacle_to_starting, start_group, start_offsets, warm_up_offsets

log = logging.getLogger("firstseen")

_LEAVE_PATIENCE_S = 15  # longer than a killed worker stays in the group


@dataclass
class Setup:
    settings: Settings
    identity: Identity
    cluster: Cluster
    open_store: Callable[[Catalog], Store]
    clock: Clock

    def __post_init__(self) -> None:
        self._ledger = Ledger(self.cluster, self.settings.pipeline)
        self._agreement = Agreement.of(self.settings, self.identity.key_settings)

    def prepare(self) -> tuple[Catalog, Status]:
        """Leave Kafka with the pipeline's topics and an epoch that has these settings."""
        catalog = Catalog.fetch(self.settings, self.cluster)
        require_inputs(self.settings, self.cluster, catalog)
        if self._ledger.names.epochs in catalog.internal and self._ledger.newest_epoch() >= 0:
            check_intact(self._ledger, catalog.internal)
        elif objection := objection_to_key(self.settings, self.identity, self.cluster, catalog.sources):
            raise SettingsError(objection)
        if not catalog.complete:
            self.cluster.provide(catalog.inputs)
            catalog = Catalog.fetch(self.settings, self.cluster)
        check_internal(self._ledger, self.cluster, catalog)
        store = self.open_store(catalog)
        try:
            status = store.status()
        finally:
            store.close()
        if self._ledger.newest_epoch() < 0:
            self._create(catalog, status)
        self._agree(status)
        return catalog, status

    def _create(self, catalog: Catalog, status: Status) -> None:
        obstacle = obstacle_to_creating(self.settings, self.cluster, catalog)
        if self._ledger.newest_epoch() >= 0:
            return  # another machine has just created it, and the obstacle is its work
        if obstacle:
            raise SettingsError(obstacle)
        offsets = start_offsets(self.settings, self.cluster, catalog)
        ends = self.cluster.ends([(it.name, n) for it in catalog.outputs.values() for n in range(it.partitions)])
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
            outputs={it.id: [ends[it.name, n] for n in range(it.partitions)] for it in catalog.outputs.values()},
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
                    kind = "warm-up" if entry.kind == "claims" else entry.kind
                    own = msgspec.structs.replace(entry, kind=kind, at=creation.horizon, attempt=creation.attempt)
                    self._ledger.append_entry(own)
        marks = {mark_source(mark): mark for mark in creation.starts}
        creation.starts = list((marks | with_lookbacks(marks, claimer.lookbacks)).values())
        log.info("Warmed up on %s records from the window before the start.", f"{read:,}")

    def _agree(self, status: Status) -> None:
        deadline = self.clock.monotonic() + _LEAVE_PATIENCE_S
        while True:
            epoch = self._ledger.current()
            self._agreement.check_key_settings(epoch)
            changes = self._agreement.shared_changes(epoch)
            if not (changes or awaits_upgrade(epoch)):
                return
            if not (changes and self.cluster.members()):
                if changes:
                    self._announce(changes, epoch.shared_settings["window"])
                if awaits_upgrade(epoch):
                    upgrade(self.settings, self.identity, self.cluster, self._ledger, status.now)
                else:
                    self._ledger.append_epoch(self._agreement.epoch("new-settings", status))
            elif self.clock.monotonic() > deadline:
                self._agreement.check(epoch)
            else:
                self.clock.sleep(0.5)

    def _announce(self, changes: str, window_before: int) -> None:
        log.info("Taking on new settings: %s.", changes.replace(" there and ", ", now ").replace(" here", ""))
        if self.settings.window > window_before:
            log.warning(
                "The wider window %s: the pipeline remembers only the last %s, so copies of earlier records still "
                "pass. To fill it now from the output, stop the pipeline and run `firstseen rekey --name %s --yes`.",
                "starts now" if self.settings.window == FOREVER else "takes a window to fill",
                format_duration(window_before),
                self.settings.pipeline,
            )


def obstacle_to_creating(settings: Settings, cluster: Cluster, catalog: Catalog) -> str:
    """Why a new pipeline may not start with these settings, or nothing."""
    name = settings.pipeline
    if start_group(settings) != name and (cluster.members() or cluster.group_offsets()):
        return (
            f"The consumer group {name} is in use by something else, and the pipeline would take it over. "
            f"Choose another --name or, to go on from where that group stands, add --start group:{name}."
        )
    return obstacle_to_keys(settings, cluster, catalog) or obstacle_to_starting(settings, cluster, catalog)


def obstacle_to_keys(settings: Settings, cluster: Cluster, catalog: Catalog) -> str:
    """Why these key settings do not suit the input, or nothing."""
    by_kafka_key = set(settings.key) - {"record:topic"} == {"record:key"} and not settings.preset
    if by_kafka_key and settings.mode.claims_keys and not settings.expects_conflicts:
        for name, limits in cluster.limits(catalog.inputs).items():
            if limits.compacted:
                return (
                    f"{name} is compacted, so its records update their Kafka keys, and --key record:key would hold "
                    "back every update within a window. Add --mode changes to drop only unchanged values. If the "
                    "Kafka key does name one event, add --on-conflict set-aside."
                )
    return ""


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
    """Refuse internal topics that were made, or changed, so that they would not keep the truth."""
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
