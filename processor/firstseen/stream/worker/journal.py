"""What a transaction writes down, so that Redis can be rebuilt from Kafka."""

from collections.abc import Iterator, Mapping
from itertools import compress

from firstseen.model.claims import Candidates, Verdicts, source_and_offset
from firstseen.model.copies import original_of
from firstseen.stream.entries import Claims, Copies, Entry, States


def entries_for(epoch: int, candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]) -> Iterator[Entry]:
    """A judged batch's entries. `decided` says how far each source is sure to be committed if the batch is."""
    if candidates.readings:
        if states := verdicts.states:
            yield States(epoch=epoch, at=verdicts.at, keys=list(states), rows=list(states.values()))
        return
    kept = [True] * len(candidates.keys)
    for index in verdicts.originals:
        kept[index] = False
    if keys := list(compress(candidates.keys, kept)):
        yield Claims(epoch=epoch, at=verdicts.at, keys=keys, rows=list(compress(candidates.rows, kept)))
    if owed := borrowed(candidates, verdicts, decided):
        yield Claims(epoch=epoch, at=verdicts.at, keys=[*owed.values()], rows=[*owed], borrowed=True)
    yield from copy_entries(epoch, verdicts, decided)


def copy_entries(epoch: int, verdicts: Verdicts, decided: Mapping[int, int]) -> Iterator[Entry]:
    """Rule *prolong*: without these, a restore would take a key that has never stopped firing for a silent one."""
    keys, copies = map(list, verdicts.copies)
    entry = Copies(epoch=epoch, at=verdicts.at, keys=keys, rows=copies)
    places = map(source_and_offset, map(original_of, copies))
    return entry.split_borrowed([offset >= decided.get(source, 0) for source, offset in places])


def borrowed(candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]) -> dict[bytes, bytes]:
    """Rule *borrow*: the claims, by row, that records were dropped against and whose owners may not have committed.

    Were Redis lost before such an owner commits, another record could take the key from it, and that record need not
    be within a window of the ones dropped here.
    """
    owed = {}
    for index, row in verdicts.originals.items():
        if row:
            source, offset = source_and_offset(row)
            if offset >= decided.get(source, 0):
                owed[row] = candidates.keys[index]
    return owed
