"""Finding out where to read from. Every start, rebalance, abort and outage ends here."""

import msgspec

from firstseen.errors import FirstseenError
from firstseen.ports import Partition, Status
from firstseen.signals import Redo, Void
from firstseen.state.catalog import Catalog
from firstseen.state.creation import check_intact, check_internal
from firstseen.state.formats import Mark
from firstseen.state.horizon import progress_of
from firstseen.worker.context import Context, log
from firstseen.worker.epochs import Recovery
from firstseen.worker.outputs import Outputs
from firstseen.worker.publish import Publisher
from firstseen.worker.transaction import Assignment, Transaction

SKIPS_REMEMBERED = 16


def resume(context: Context, recovery: Recovery, unsettled: Transaction | None) -> Assignment:
    """Return once Redis is trusted and the reader stands at the marks of this worker's partitions.

    `unsettled` is a transaction whose commit failed, and may have taken effect all the same.
    """
    catalog = _catalog(context)
    context.group.subscribe(catalog.inputs)
    outputs = Outputs(context, catalog)
    context.writer.ready([*catalog.outputs, *catalog.internal], outputs.smallest_bytes)
    membership = context.group.poll()
    if not membership.partitions <= catalog.sources.keys():
        context.wait(0.2)
        raise Redo("the group has not caught up with the topics")

    # The group's offsets come first: marks that are read later cannot be behind them, unless someone moved them.
    while (committed := context.group.committed(membership.partitions)) is None:
        context.keep_alive()
        _require_unchanged(context, membership.version)
    marks = context.ledger.read_marks(context.keep_alive)
    if unsettled and unsettled.sent and all(marks.get(source) == mark for source, mark in unsettled.sent.items()):
        unsettled.count()
    context.horizon.latest = max(context.horizon.latest, context.ledger.creation().horizon)
    context.horizon.learn(progress_of(marks))
    context.note_horizon(context.now_ms(), catalog.partitions)  # by our own clock, since Redis may give no answer
    owned = {source: marks.get(source) for source in map(catalog.sources.__getitem__, sorted(membership.partitions))}
    for mark in filter(None, owned.values()):
        recovery.void(mark.voids, "skipped")

    epoch, status = recovery.trusted(catalog.partitions)
    if Catalog.fetch(context.settings, context.cluster) != catalog:
        raise Redo("a topic has changed")
    _require_unchanged(context, membership.version)
    if _has_orphans(status, catalog, outputs, owned):
        raise Void(epoch, "orphaned")

    starts, ends = context.cluster.starts(membership.partitions), context.cluster.ends(membership.partitions)
    current, moved = {}, {}
    for source, stored in owned.items():
        partition = catalog.partitions[source]
        if stored is None:
            current[source] = moved[source] = _first_mark(context, catalog, partition, starts[partition])
            continue
        current[source] = mark = stored
        if mark.offset > ends[partition]:
            _truncated(context, catalog, mark, ends[partition])
        if corrected := _corrected(context, mark, committed.get(partition), starts[partition], ends[partition], epoch):
            moved[source] = corrected

    publisher = Publisher(context, catalog, outputs)
    assignment = Assignment(
        epoch, membership.version, membership.metadata, catalog, outputs, publisher, current, status.judged
    )
    if moved:
        Transaction(context, assignment).commit(moved)
        if any(mark.voids == epoch for mark in moved.values()):
            raise Redo("offsets were skipped")
    context.reader.seek({catalog.partitions[source]: mark.offset for source, mark in assignment.marks.items()})
    return assignment


def _catalog(context: Context) -> Catalog:
    catalog = Catalog.fetch(context.settings, context.cluster)
    if context.ledger.names.epochs not in catalog.internal:
        raise FirstseenError(f"{context.ledger.names.epochs} is gone: the pipeline was reset. Start it again.")
    check_intact(context.ledger, catalog)
    check_internal(context.ledger, context.cluster, catalog)
    for name in set(context.settings.input) - catalog.inputs.keys():
        context.warn_once(
            f"gone:{name}", f"The input topic {name} is gone. If it comes back, it is read from its start."
        )
    if not catalog.complete:
        context.cluster.provide(catalog.inputs)
        raise Redo("topics were created")
    return catalog


def _require_unchanged(context: Context, version: int) -> None:
    if context.group.poll().version != version:
        raise Redo("the group has rebalanced")


def _has_orphans(status: Status, catalog: Catalog, outputs: Outputs, owned: dict[int, Mark | None]) -> bool:
    """Whether a record may have made a claim and then vanished uncommitted, with its topic or by compaction."""
    if not {*status.judged, *status.progress} <= catalog.partitions.keys():
        return True
    return any(
        mark and outputs.limits[mark.topic].compacted and status.judged.get(source, 0) > mark.offset
        for source, mark in owned.items()
    )


def _first_mark(context: Context, catalog: Catalog, partition: Partition, start: int) -> Mark:
    name, number = partition
    log.info("Reading the new partition %s:%d from its start.", name, number)
    topic_id = catalog.inputs[name].id
    return Mark(topic=name, topic_id=topic_id, partition=number, offset=start, caught_up=context.horizon.latest)


def _corrected(context: Context, mark: Mark, committed: int | None, start: int, end: int, epoch: int) -> Mark | None:
    """The mark to commit at once, where the group's offset or the log's start disagrees with the one we have."""
    name = f"{mark.topic}:{mark.partition}"
    offset = max(mark.offset, start, min(committed or 0, end))
    if offset > mark.offset:
        cause = (
            "Kafka deleted them before they were read" if offset == start else "the group's offset was moved forward"
        )
        skipped = offset - mark.offset
        log.warning("Skipping %d offsets of %s, from %d to %d, because %s.", skipped, name, mark.offset, offset, cause)
        context.stats.skipped_offsets += skipped
        ranges = [*mark.skipped, (mark.offset, offset)][-SKIPS_REMEMBERED:]
        return msgspec.structs.replace(mark, offset=offset, voids=epoch, skipped=ranges)
    if committed == mark.offset:
        return None
    if committed is not None or mark not in context.ledger.creation().starts:
        log.warning(
            "The group's offset for %s %s. Resuming at the mark, %d, since all before it is decided. "
            "To replay on purpose, use `firstseen reset`.",
            name,
            "is gone" if committed is None else f"was moved to {committed}",
            mark.offset,
        )
    return mark


def _truncated(context: Context, catalog: Catalog, mark: Mark, end: int) -> None:
    if Catalog.fetch(context.settings, context.cluster) != catalog:
        raise Redo("a topic has changed")
    raise FirstseenError(
        f"{mark.topic}:{mark.partition} ends at offset {end}, but was read up to {mark.offset}. Kafka has lost "
        "records, as in an unclean leader election, and will reuse their offsets. Run `firstseen reset`, and start "
        "again with --start set to a time before the loss and --warm-up."
    )
