"""Rebuilding Redis from the journal."""

from collections.abc import Iterable, Iterator
from itertools import chain

from firstseen.model.claims import Claim
from firstseen.settings import FOREVER
from firstseen.stream.entries import Claims, Entry
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.horizon import progress_of
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.journal.replay import Replay
from firstseen.stream.journal.shedding import FULL
from firstseen.stream.ports import Begun, Clock, Cluster, Restoring, now_ms
from firstseen.stream.signals import Void
from firstseen.stream.worker import tail
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.shedder import Shedder
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline

_SIGN_OF_LIFE_S = 1.0
_REPORT_S = 5


def restore(
    pipeline: Pipeline, store: Restoring, shedder: Shedder, member: Member, clock: Clock, epoch: int, begun: Begun
) -> int:
    """Load an epoch that this worker has just begun, declare it ready, and return the number of claims loaded."""
    ledger, loaded = pipeline.ledger, 0
    last_sign = last_report = clock.monotonic()
    loading = False

    def waiting() -> None:
        nonlocal last_sign, last_report
        member.keep_alive()
        percent = int(100 * ledger.entries_read) if loading else 0
        if clock.monotonic() - last_sign > _SIGN_OF_LIFE_S:
            last_sign = clock.monotonic()
            store.keep_restoring(epoch, percent)
        if clock.monotonic() - last_report > _REPORT_S:
            last_report = clock.monotonic()
            log.info("The restore is %d%% through the journal.", percent)

    needs_emptying = not begun.kept and (begun.has_leftovers or _holds_old_keys(pipeline, epoch))
    if ledger.epochs(epoch, epoch)[0].reason == FULL:
        shedder.empty(epoch, waiting)
    elif needs_emptying and not store.empty(epoch, waiting):
        log.warning("Keys that no longer count still take up Redis. Grant +scan, and a full restore frees them.")
    ledger.pin_marks(now_ms(clock))
    ledger.pin_journal(epoch, now_ms(clock))
    # No transaction of an older epoch can pass its confirmation now, so these marks and the journal agree.
    marks = pipeline.read_marks(waiting)
    catalog, journal_end = pipeline.catalog(), ledger.journal_end()
    live = progress_of({source: mark for source, mark in marks.items() if source in catalog.partitions})
    since, lease = pipeline.needed_since(catalog.partitions), pipeline.lease(catalog.partitions)
    loading, shed = True, shedder.shed_claims
    shed.catch_up(epoch, since, waiting)

    def to_load(replay: Replay, entries: Iterable[Entry]) -> Iterator[Entry]:
        yield from replay.committed(shedder.while_loading(entries))
        if claims := _still_readable(pipeline.cluster, replay.borrowed_claims(), catalog, waiting):
            yield Claims.borrowing(claims)
        for copies in replay.borrowed_copies():
            yield from shed.index.anchor(copies)

    if kept := begun.kept:
        share = f" in {len(kept)} of {len(kept) + len(begun.lost)} shards" if begun.lost else ""
        log.info("Redis has kept its keys%s, so only what it lacks is loaded.", share)
        if tail.is_cut_off(start := tail.start_of(kept.values(), marks), ledger.last_trim):
            raise Void(epoch, "replaced")
        if len(kept) + len(begun.lost) > 1 and tail.has_undecided_barriers(kept.values(), marks):
            raise Void(epoch, "replaced")
        replay = shed.new_replay()
        recent = to_load(replay, ledger.entries(since, waiting, start))
        loaded += store.load(epoch, tail.missed(recent, kept.values(), replay.forgets.latest), kept)
    if begun.lost:
        journal = chain(shed.replay.borrowed(), ledger.entries(since, waiting, shed.read_to))
        loaded += store.load(epoch, to_load(shed.new_replay(), journal), begun.lost)
    store.finish(epoch, live, lease, journal_end)
    return loaded


def _holds_old_keys(pipeline: Pipeline, epoch: int) -> bool:
    """Whether this is the first restore after a `rekey`, in a window whose old claims would never expire."""
    if pipeline.settings.window != FOREVER or not (first := pipeline.ledger.generation().first_epoch):
        return False
    since = pipeline.ledger.epochs(first, epoch - 1)
    return bool(since) and all(each.reason in ("rekey", "recover") for each in since)


def _still_readable(
    cluster: Cluster, borrowed: list[tuple[bytes, bytes]], catalog: Catalog, waiting: Waiting
) -> list[tuple[bytes, bytes]]:
    """Those of these claims, each with its key, whose records the input still has."""
    borrowed = [(claim, key) for claim, key in borrowed if Claim.of(claim).source in catalog.partitions]
    gone = _compacted_away(cluster, [Claim.of(claim) for claim, _ in borrowed], catalog, waiting)
    return [(claim, key) for claim, key in borrowed if Claim.of(claim) not in gone]


def _compacted_away(cluster: Cluster, owners: list[Claim], catalog: Catalog, waiting: Waiting) -> set[Claim]:
    """The claims whose records will never be read. Loaded, they would suppress the records that replaced them."""
    by_source: dict[int, list[Claim]] = {}
    for owner in owners:
        by_source.setdefault(owner.source, []).append(owner)
    limits = cluster.limits({catalog.partitions[source][0] for source in by_source})
    gone: set[Claim] = set()
    for source, claims in by_source.items():
        partition = catalog.partitions[source]
        if limits[partition[0]].compacted:
            missing = {claim.offset for claim in claims}
            start = max(min(missing), cluster.starts([partition])[partition])
            for records in cluster.read(partition, start, max(missing) + 1):
                missing.difference_update(records.offsets)
                waiting()
            gone.update(claim for claim in claims if claim.offset in missing)
    return gone
