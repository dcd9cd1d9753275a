"""Rebuilding Redis from the journal."""

from collections.abc import Iterator, Mapping
from itertools import chain

from firstseen.model.claims import Claim
from firstseen.settings import FOREVER
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.formats import Entry, Mark
from firstseen.stream.journal.horizon import progress_of
from firstseen.stream.journal.journal import standing_entries
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.journal.shedding import FULL
from firstseen.stream.ports import Begun, Clock, Cluster, Restoring, now_ms
from firstseen.stream.signals import Void
from firstseen.stream.worker import tail
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.indexes import ShedIndex
from firstseen.stream.worker.memory.shedder import Shedder
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.sliding import CopiesToLoad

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

    if ledger.epochs(epoch, epoch)[0].reason == FULL:
        shedder.empty(epoch, waiting)
    elif (begun.needs_sweep or _holds_old_keys(pipeline, epoch)) and not store.sweep(epoch, waiting):
        log.warning("Keys from the window `forever` still take up Redis. Grant +scan, and a restore frees them.")
    ledger.pin_marks(now_ms(clock))
    ledger.pin_journal(epoch, now_ms(clock))
    # No transaction of an older epoch can pass its confirmation now, so these marks and the journal agree.
    marks = pipeline.read_marks(waiting)
    catalog, journal_end = pipeline.catalog(), ledger.journal_end()
    live = progress_of({source: mark for source, mark in marks.items() if source in catalog.partitions})
    since, lease = pipeline.needed_since(catalog.partitions), pipeline.lease(catalog.partitions)
    loading, shed = True, shedder.shed_claims
    shed.catch_up(epoch, since, waiting)
    if kept := begun.kept:
        share = f" in {len(kept)} of {len(kept) + len(begun.lost)} shards" if begun.lost else ""
        log.info("Redis has kept its keys%s, so only what it lacks is loaded.", share)
        if tail.is_cut_off(start := tail.start_of(kept.values(), marks), ledger.last_trim):
            raise Void(epoch, "replaced")
        if len(kept) + len(begun.lost) > 1 and tail.has_undecided_barriers(kept.values(), marks):
            raise Void(epoch, "replaced")
        recent = shedder.while_loading(standing_entries(ledger.entries(since, waiting, start)))
        missed = tail.missed(recent, kept.values())
        loaded += store.load(epoch, _to_load(pipeline, shed.index, missed, marks, catalog, waiting), kept)
    if begun.lost:
        journal = shedder.while_loading(
            standing_entries(chain(shed.index.never_shed(), ledger.entries(since, waiting, shed.read_to)))
        )
        loaded += store.load(epoch, _to_load(pipeline, shed.index, journal, marks, catalog, waiting), begun.lost)
    store.finish(epoch, live, lease, journal_end)
    return loaded


def _holds_old_keys(pipeline: Pipeline, epoch: int) -> bool:
    """Whether this is the first restore after a `rekey`, in a window whose old claims would never expire."""
    if pipeline.settings.window != FOREVER or not (first := pipeline.ledger.generation().first_epoch):
        return False
    since = pipeline.ledger.epochs(first, epoch - 1)
    return bool(since) and all(each.reason in ("rekey", "recover") for each in since)


def _to_load(
    pipeline: Pipeline,
    shed: ShedIndex,
    entries: Iterator[Entry],
    marks: Mapping[int, Mark],
    catalog: Catalog,
    waiting: Waiting,
) -> Iterator[Entry]:
    """Yield the entries, and only then the borrowed claims whose records are yet to be read."""
    borrowed: dict[bytes, set[bytes]] = {}
    copies = CopiesToLoad(pipeline.settings, marks)
    for entry in entries:
        if entry.kind == "copies":
            yield from copies.at_once(entry)
            continue
        if entry.kind == "forget":
            copies.forget(entry)
            for key in entry.keys:
                borrowed.pop(key, None)
        if not entry.borrowed:
            yield entry
            continue
        for key, row in zip(entry.keys, entry.rows):
            if _undecided(Claim.of(row), marks, catalog):
                borrowed.setdefault(key, set()).add(row)

    claims = [(key, row) for key, rows in borrowed.items() for row in sorted(rows)]
    gone = _compacted_away(pipeline.cluster, [Claim.of(row) for _, row in claims], catalog, waiting)
    if claims := [(key, row) for key, row in claims if Claim.of(row) not in gone]:
        keys, rows = map(list, zip(*claims))
        yield Entry(kind="claims", epoch=0, at=0, keys=keys, rows=rows, borrowed=True)
    for unsure in copies.after_all_claims():
        yield from shed.anchor(unsure)


def _undecided(owner: Claim, marks: Mapping[int, Mark], catalog: Catalog) -> bool:
    """Whether the claim's record is yet to be read. Once it is decided, its own entry speaks for it."""
    mark = marks.get(owner.source)
    return owner.source in catalog.partitions and (mark is None or owner.offset >= mark.offset)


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
