"""The part of the journal that shards have missed, if they kept their claims through a failover or a restart."""

from collections.abc import Collection, Container, Iterable, Iterator, Mapping

from firstseen.model.claims import source_and_offset
from firstseen.stream.entries import Entry
from firstseen.stream.journal.formats import Mark, Trim
from firstseen.stream.ports import Checkpoint


def start_of(checkpoints: Collection[Checkpoint], marks: Mapping[int, Mark]) -> int:
    """Rule *replay-tail*: a journal offset below everything that was committed and that these shards may lack."""
    starts = [checkpoint.journal for checkpoint in checkpoints]
    for checkpoint in checkpoints:
        behind = (source for source, offset in checkpoint.offsets.items() if offset < _offset(marks.get(source)))
        starts += (checkpoint.journal_by_source[source] for source in behind)
    return min(starts)


def is_cut_off(start: int, trim: Trim) -> bool:
    """Rule *snapshot-tail*: a snapshot has no tombstones, so it cannot bring a shard from before its cut up to date."""
    return bool(trim.snapshot) and start < trim.offset


def has_undecided_barriers(checkpoints: Collection[Checkpoint], marks: Mapping[int, Mark]) -> bool:
    """Rule *barrier-with-claim*: a barrier must not outlast the claim that made its record one.

    In a Cluster they lie in different shards. If only the claim is lost, its record may be dropped when it is read
    again, and the barrier would then let later copies through.
    """
    return any(offset >= _offset(marks.get(source)) for each in checkpoints for source, offset in each.barriers.items())


def missed(
    entries: Iterable[Entry], checkpoints: Collection[Checkpoint], forgotten: Container[bytes]
) -> Iterator[Entry]:
    """The entries less the claims that every shard has already. Loading one again could undo a `forget`.

    `forgotten` has the keys of each `forget` that has been replayed so far, which deleted their later claims too.
    """
    sources = {source for checkpoint in checkpoints for source in checkpoint.offsets}
    held = {source: min(checkpoint.offsets.get(source, 0) for checkpoint in checkpoints) for source in sources}
    for entry in entries:
        if entry.commits_with_its_records:
            owners = enumerate(zip(entry.keys, map(source_and_offset, entry.values)))
            entry = entry.only(
                [i for i, (key, (source, at)) in owners if at >= held.get(source, 0) or key in forgotten]
            )
        yield entry


def _offset(mark: Mark | None) -> int:
    return mark.offset if mark else 0
