"""What happens once, before any worker starts: create the pipeline, or check that these settings would work on it."""

import difflib
import logging
import re
import uuid
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

import msgspec

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import START_OVER, Creation, Mark
from firstseen.stream.journal.horizon import believed
from firstseen.stream.journal.ledger import PREFIX, InternalTopics, Ledger, mark_source
from firstseen.stream.journal.lookback import with_lookbacks
from firstseen.stream.journal.reading import read_remaining
from firstseen.stream.ports import Clock, Cluster, Partition, Status, Store, Topic, now_ms
from firstseen.stream.setup.change import Change, agreement_of, obstacle_to_keys
from firstseen.stream.setup.claiming import Claimer
from firstseen.stream.setup.sampling import objection_to_key
from firstseen.stream.setup.starting import (
    obstacle_to_starting,
    output_ends,
    start_group,
    start_offsets,
    warm_up_offsets,
)

log = logging.getLogger("firstseen")

_TOPICS_TO_TRY = 10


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
        if self._exists():  # if another machine has just created it, that obstacle was its work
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
        return Change(self.settings, self.identity, self.cluster, self._ledger).obstacle()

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


def obstacle_to_creating(settings: Settings, identity: Identity, cluster: Cluster, catalog: Catalog) -> str:
    """Why a new pipeline may not start with these settings, or nothing."""
    name = settings.pipeline
    if start_group(settings) != name and (cluster.members() or cluster.group_offsets()):
        return (
            f"The consumer group {name} is in use by something else, and the pipeline would take it over. "
            f"Choose another --name or, to go on from where that group stands, add --start group:{name}."
        )
    return (
        obstacle_to_keys(settings, cluster, catalog)
        or _obstacle_in_other_pipelines(settings, identity, cluster, catalog)
        or obstacle_to_starting(settings, cluster, catalog)
        or _objection_to_key(settings, identity, cluster, catalog)
    )


def _objection_to_key(settings: Settings, identity: Identity, cluster: Cluster, catalog: Catalog) -> str:
    """An event bus starts if the key suits any of a few topics. Its workers hold the topics that it does not suit."""
    objection = objection_to_key(settings, identity, cluster, catalog.sources)
    if objection and settings.input_regex:
        starts, ends = cluster.starts(catalog.sources), cluster.ends(catalog.sources)
        for topic in sorted({at[0] for at in ends if ends[at] > starts[at]})[:_TOPICS_TO_TRY]:
            if not objection_to_key(settings, identity, cluster, [at for at in ends if at[0] == topic]):
                return ""
    return objection


def _obstacle_in_other_pipelines(settings: Settings, identity: Identity, cluster: Cluster, catalog: Catalog) -> str:
    """A pipeline with no name is named after its output, so editing the output would start it again from nothing."""
    if settings.name or (settings.start is not None and not settings.start_is_saved):
        return ""
    for topic in cluster.topic_names():
        name = topic.removeprefix(PREFIX).rpartition(".")[0]
        if topic != InternalTopics.of(name).epochs:
            continue
        try:
            ledger = Ledger(cluster, name)
            epochs = ledger.epochs(0, ledger.newest_epoch())
        except Unavailable:
            raise
        except FirstseenError:  # another team's pipeline, which this user may not read
            continue
        for epoch in epochs[-1:]:
            same_key = all(epoch.key_settings.get(part) == identity.key_settings[part] for part in ("key", "preset"))
            pattern, inputs = epoch.shared_settings.get("input_regex"), epoch.shared_settings["input"]
            if same_key and any(each in inputs or (pattern and re.fullmatch(pattern, each)) for each in catalog.inputs):
                return (
                    f"Pipeline {name} already deduplicates this input by this key, and {settings.pipeline} would be a "
                    f"new one that publishes all its history again. To change that pipeline's output, add --name "
                    f"{name}. To run a second one, give it a --name of its own."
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
