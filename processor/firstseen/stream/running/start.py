"""Getting a pipeline ready for its workers, and saying what it will do."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from firstseen.identity import Identity
from firstseen.logs import a_few
from firstseen.model.memory import require_visible_evictions
from firstseen.model.stores import STORES
from firstseen.settings import Settings, format_duration
from firstseen.stream.journal.agreement import redis_change
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.kafka.layout import conflicts_shortfall
from firstseen.stream.modes import mode_of
from firstseen.stream.modes.store import namespace_of, open_store
from firstseen.stream.ports import Status
from firstseen.stream.running.memory_guard import UNGUARDED_SMALL_FETCHES_S
from firstseen.stream.setup.change import agreement_of
from firstseen.stream.setup.creation import Setup

log = logging.getLogger("firstseen")


@dataclass(frozen=True)
class Prepared:
    namespace: bytes
    goal: dict[int, int] | None
    """With --until-caught-up, the offset to reach in each input partition, by its number as a source."""


def prepare(settings: Settings, identity: Identity, vet: Callable[[], None] = lambda: None) -> Prepared:
    """Create the pipeline, or check that these settings fit it.

    A server that cannot be reached is an error here, where it is most likely a mistyped address. Workers wait.
    `vet` is called if the workers will stand by. They are then ready untried, so it must raise if they could not work.
    """
    with closing(open_store(settings, identity, f"{settings.pipeline}:".encode())) as store:
        store.status()  # before anything is created in Kafka
        require_visible_evictions(store.memory(), settings.redis_never_evicts)
    with closing(KafkaCluster(Clients(settings, UNGUARDED_SMALL_FETCHES_S))) as cluster:
        cluster.connect()
        catalog, status = Setup(
            settings,
            identity,
            cluster,
            lambda found: open_store(settings, identity, namespace_of(settings, found)),
            time,
        ).prepare()
        ledger = Ledger(cluster, settings.pipeline)
        newest = ledger.newest_epoch()
        epoch = ledger.epochs(newest, newest)[0]
        changes = agreement_of(settings, identity).changes_from(epoch) + redis_change(epoch, newest, status)
        if changes and cluster.members():
            vet()
        _announce(settings, identity, catalog, status)
        for spec in cluster.specs(catalog.outputs.keys() & {settings.conflicts, settings.default_conflicts_topic}):
            if risk := conflicts_shortfall(spec):
                log.warning("%s", risk)
        return Prepared(namespace_of(settings, catalog), _ends(cluster, catalog) if settings.until_caught_up else None)


def present_ends(settings: Settings) -> dict[int, int]:
    """Return the present end offsets of the inputs, which is where --until-caught-up would stop."""
    with closing(KafkaCluster(Clients(settings))) as cluster:
        return _ends(cluster, Catalog.fetch(settings, cluster))


def _ends(cluster: KafkaCluster, catalog: Catalog) -> dict[int, int]:
    return {catalog.sources[partition]: end for partition, end in cluster.ends(catalog.sources).items()}


def _announce(settings: Settings, identity: Identity, catalog: Catalog, status: Status) -> None:
    inputs = a_few(settings.input) or f"the topics that match {settings.input_regex} ({len(catalog.inputs)} now)"
    rule = mode_of(settings, identity).describe()
    log.info(
        "Pipeline %s: %s -> %s. %s. Key: %s. Window: %s.",
        settings.pipeline, inputs, settings.output, rule, identity.key_names, format_duration(settings.window),
    )  # fmt: skip
    if settings.hold:
        log.info("Every record waits %s, for --keep %s to choose.", format_duration(settings.hold), settings.keep)
    log.info("Readers of %s need isolation.level=read_committed, or they may see aborted copies.", settings.output)
    if settings.conflicts_topic and settings.can_conflict:
        log.info("A record with a kept record's key but other content is set aside in %s.", settings.conflicts_topic)
    if not catalog.inputs:
        log.warning("No topic matches yet. --input-regex must match a whole name: write .* for any text.")
    if STORES[settings.store].approximate:
        log.warning(
            "The store `bloom` can drop unique records: up to 1 in %s. It knows no content, so it also drops every "
            "record that has a kept record's key but other content.",
            f"{round(1 / settings.error_rate):,}",
        )
    if status.policy not in (None, "noeviction"):
        log.warning(
            "Redis may evict keys (maxmemory-policy is %s), and each eviction pauses the pipeline for a restore. "
            "Set it to noeviction.",
            status.policy,
        )
