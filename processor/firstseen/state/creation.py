"""What happens once, before any worker starts: create the pipeline, or check that it is the same one."""

import difflib
import logging
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity import Identity
from firstseen.model.claims import pack_rows
from firstseen.ports import Clock, Cluster, Partition, Status, Store
from firstseen.settings import Settings
from firstseen.state.agreement import Agreement
from firstseen.state.catalog import Catalog
from firstseen.state.formats import START_OVER, Creation, Entry, Mark
from firstseen.state.ledger import Ledger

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
            check_intact(self._ledger, catalog)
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
        start, partitions = self.settings.start, catalog.sources.keys()
        if isinstance(start, int):
            offsets = self.cluster.offsets_at(partitions, start)
        else:
            offsets = self.cluster.ends(partitions) if start == "latest" else self.cluster.starts(partitions)
        ends = self.cluster.ends([(it.name, n) for it in catalog.outputs.values() for n in range(it.partitions)])
        creation = Creation(
            starts=[
                Mark(topic=name, topic_id=catalog.inputs[name].id, partition=number, offset=at, caught_up=status.now)
                for (name, number), at in offsets.items()
            ],
            horizon=status.now,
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
        start = self.settings.start if isinstance(self.settings.start, int) else int(self.clock.time() * 1000)
        claimed = 0
        for partition, first in self.cluster.offsets_at(starts, max(start - self.settings.window, 0)).items():
            for records in self.cluster.read(partition, first, starts[partition]):
                found = self.identity.identify(records)
                rows = list(compress(pack_rows(records, found, catalog.checksums), found.keys))
                if keys := [key for key in found.keys if key]:
                    entry = Entry(
                        kind="warm-up", epoch=0, at=creation.horizon, keys=keys, rows=rows, attempt=creation.attempt
                    )
                    self._ledger.append_entry(entry)
                    claimed += len(keys)
        log.info("Warmed up on %s records from the window before the start.", f"{claimed:,}")

    def _agree(self, status: Status) -> None:
        self._agreement.check_key_settings(self._ledger.epochs(0, 0)[0])
        deadline = self.clock.monotonic() + _LEAVE_PATIENCE_S
        while True:
            newest = self._ledger.newest_epoch()
            epoch = self._ledger.epochs(newest, newest)[0]
            changes = self._agreement.shared_changes(epoch)
            if not changes:
                return
            if not self.cluster.members():
                log.info("Taking on new settings: %s.", changes.replace(" there and ", ", now ").replace(" here", ""))
                self._ledger.append_epoch(self._agreement.epoch("new-settings", status))
            elif self.clock.monotonic() > deadline:
                self._agreement.check(epoch)
            else:
                self.clock.sleep(0.5)


def obstacle_to_creating(settings: Settings, cluster: Cluster, catalog: Catalog) -> str:
    """Why a new pipeline may not start with these settings, or nothing."""
    name = settings.pipeline
    if cluster.members() or cluster.group_offsets():
        return (
            f"The consumer group {name} is in use by something else, and the pipeline would take it over. "
            "Choose another --name, or delete that group."
        )
    if settings.start is not None:
        return ""
    outputs = {settings.output_for(topic) for topic in catalog.inputs} & catalog.outputs.keys()
    partitions = [(topic, number) for topic in sorted(outputs) for number in range(catalog.outputs[topic].partitions)]
    starts, ends = cluster.starts(partitions), cluster.ends(partitions)
    for partition in partitions:
        if starts[partition] < ends[partition]:
            return (
                f"Pipeline {name} is new, but {partition[0]} already holds records, which it might publish again. "
                "Say where to begin with --start earliest, --start latest or --start TIME."
            )
    return ""


def require_inputs(settings: Settings, cluster: Cluster, catalog: Catalog) -> None:
    for name in settings.input:
        if name not in catalog.inputs:
            close = difflib.get_close_matches(name, cluster.topic_names(), n=1, cutoff=0.8)
            hint = f"Did you mean {close[0]}?" if close else "Create it, or check the name in --input."
            raise SettingsError(f"The input topic {name} does not exist. {hint}")


def check_intact(ledger: Ledger, catalog: Catalog) -> None:
    """Refuse a pipeline whose journal or marks were deleted under it."""
    creation = ledger.creation()
    for name, topic_id in ((ledger.names.journal, creation.journal_id), (ledger.names.marks, creation.marks_id)):
        if name not in catalog.internal or catalog.internal[name].id != topic_id:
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
            raise FirstseenError(f"{name} is compacted, which would lose claims. Set cleanup.policy=delete on it.")
