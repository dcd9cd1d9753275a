"""Finding out where to read from. Every start, rebalance, abort and outage ends here."""

from collections.abc import Collection, Iterable, Mapping

import msgspec

from firstseen.errors import FirstseenError
from firstseen.settings.topic_names import merges_topics
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import SKIPS_REMEMBERED, START_OVER, Mark
from firstseen.stream.journal.lookback import as_rebuilt
from firstseen.stream.ports import Clock, Partition, Status, now_ms, topic_checksum
from firstseen.stream.setup.changelog import changelogs_among
from firstseen.stream.signals import Redo, Void
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.epochs import Epochs
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.shed_claims import ShedClaims
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.outputs import Outputs
from firstseen.stream.worker.pipeline import Pipeline


def resume(
    pipeline: Pipeline,
    member: Member,
    epochs: Epochs,
    shed: ShedClaims,
    catalog: Catalog,
    outputs: Outputs,
    clock: Clock,
    held: Collection[str],
) -> tuple[Assignment, dict[int, Mark]]:
    """Wait until Redis is trusted. Return this worker's assignment, and the marks to commit before it reads."""
    membership = member.membership()
    if not membership.partitions <= catalog.sources.keys():
        member.wait(0.2)
        raise Redo("the group has not caught up with the topics")

    # The group's offsets come first: marks that are read later cannot be behind them, unless someone moved them.
    committed = member.committed(membership)
    marks = pipeline.read_marks(member.keep_alive)
    offsets = {(mark.topic, mark.partition): mark.offset for at, mark in marks.items() if at in catalog.partitions}
    if any(committed.get(partition) != offsets.get(partition) for partition in membership.partitions):
        pipeline.ledger.pin_marks(now_ms(clock))  # before taking that for a skip or a rewind
        marks = pipeline.read_marks(member.keep_alive)
    offline = pipeline.cluster.offline(membership.partitions)  # their marks stand still, and the others go on
    online = sorted(partition for partition in membership.partitions - offline if partition[0] not in held)
    owned = {source: marks.get(source) for source in map(catalog.sources.__getitem__, online)}
    for stored in filter(None, owned.values()):
        epochs.void(stored.void_epoch, "skipped" if stored.offset in dict(stored.skipped).values() else "orphaned")

    epoch, status = epochs.trusted(catalog.partitions)
    pipeline.require_unchanged(catalog)
    member.require_unchanged(membership.version)
    if _has_orphans(status, catalog, outputs, marks, owned.keys()):
        raise Void(epoch, "orphaned")
    if merges_topics(pipeline.settings.input_regex):
        waiting = {catalog.sources[partition] for partition in membership.partitions if partition[0] in held}
        # A mirror's copies would be dropped against these claims for as long as their topic is held.
        if _has_judged_past_marks(status, marks, waiting):
            raise Void(epoch, "orphaned")

    starts, ends = pipeline.cluster.starts(online), pipeline.cluster.ends(online)
    current, corrections, rebuilt = {}, {}, pipeline.ledger.generation().marks
    for source, mark in owned.items():
        partition = catalog.partitions[source]
        if mark is None:
            first = _first_mark(catalog, partition, starts[partition], pipeline.horizon.latest)
            current[source] = corrections[source] = first
            continue
        mark = as_rebuilt(mark, rebuilt.get(source))
        current[source], grouped = mark, committed.get(partition)
        if mark.offset > ends[partition]:
            pipeline.require_unchanged(catalog)
            raise _truncated(mark, ends[partition])
        offset = max(mark.offset, starts[partition], min(grouped or 0, ends[partition]))
        if offset > mark.offset:
            corrections[source] = _skipping(mark, offset, starts[partition], epoch)
        elif grouped != mark.offset:
            corrections[source] = mark
            if grouped is not None or mark not in pipeline.ledger.creation().starts:
                _warn_of_rewind(mark, grouped)

    topics = {topic_checksum(mark.topic_id): (mark.topic, mark.topic_id) for mark in marks.values()}
    topics |= {catalog.checksums[name]: (name, topic.id) for name, topic in catalog.inputs.items()}
    settings = pipeline.settings
    assignment = Assignment(
        epoch, membership.version, catalog, outputs, current, claimed_to=status.judged, borrowed=status.borrowed,
        shed=shed, deletes={source: mark.lookback.delete for source, mark in current.items() if mark.lookback},
        changelogs=changelogs_among(settings, catalog, outputs.limits),
        created_at=pipeline.ledger.creation().horizon, topics=topics, offline=offline, held_topics=set(held),
        began_at=now_ms(clock),
    )  # fmt: skip
    return assignment, corrections


def _has_orphans(
    status: Status, catalog: Catalog, outputs: Outputs, marks: Mapping[int, Mark], owned: Collection[int]
) -> bool:
    """Rule *orphans*: a record may have made a claim and then vanished uncommitted, with its topic or by compaction."""

    def has_undecided_claims(source: int) -> bool:
        decided = marks[source].offset
        return status.judged.get(source, 0) > decided or any(at >= decided for at in status.borrowed.get(source, ()))

    for source in {*status.judged, *status.progress, *status.borrowed} - catalog.partitions.keys():
        # A worker that has yet to notice may still claim for a deleted topic, which would harm a new one of that name.
        if source not in marks or marks[source].topic in catalog.inputs or has_undecided_claims(source):
            return True
    compacted = (source for source in owned if source in marks and outputs.limits[marks[source].topic].compacted)
    return _has_judged_past_marks(status, marks, compacted)


def _has_judged_past_marks(status: Status, marks: Mapping[int, Mark], sources: Iterable[int]) -> bool:
    """Whether an aborted transaction may have left claims of these sources in Redis."""
    return any(status.judged.get(source, 0) > marks[source].offset for source in sources if source in marks)


def _first_mark(catalog: Catalog, partition: Partition, start: int, caught_up: int) -> Mark:
    name, number = partition
    log.info("Reading the new partition %s:%d from its start.", name, number)
    return Mark(topic=name, topic_id=catalog.inputs[name].id, partition=number, offset=start, caught_up=caught_up)


def _skipping(mark: Mark, offset: int, start: int, epoch: int) -> Mark:
    """Rule *skip-voids*: the skipped records may hold claims, so the epoch ends once this mark is committed."""
    cause = "Kafka deleted them before they were read" if offset == start else "the group's offset was moved forward"
    log.warning(
        "Skipping %d offsets of %s:%d, from %d to %d, because %s.",
        offset - mark.offset, mark.topic, mark.partition, mark.offset, offset, cause,
    )  # fmt: skip
    ranges = [*mark.skipped, (mark.offset, offset)][-SKIPS_REMEMBERED:]
    return msgspec.structs.replace(mark, offset=offset, void_epoch=epoch, skipped=ranges)


def _warn_of_rewind(mark: Mark, committed: int | None) -> None:
    log.warning(
        "The group's offset for %s:%d %s. Resuming at %d, since all before it has been processed. "
        "To replay on purpose, and publish those records again, use `firstseen reset`.",
        mark.topic, mark.partition, "is gone" if committed is None else f"was moved to {committed}", mark.offset,
    )  # fmt: skip


def _truncated(mark: Mark, end: int) -> FirstseenError:
    return FirstseenError(
        f"{mark.topic}:{mark.partition} ends at offset {end}, but was read up to {mark.offset}. Kafka has lost "
        "records, as in an unclean leader election, and will reuse their offsets. Move the group's offset back to "
        f"where the broker cut the log, which it logs as 'Truncating to offset'. {START_OVER}"
    )
