"""Journalling the copies that prolong claims under --sliding, and choosing those that a restore may load."""

from collections.abc import Iterator, Mapping

from firstseen.model.claims import Verdicts, source_and_offset
from firstseen.model.copies import Outermost, original_of
from firstseen.settings import Settings
from firstseen.stream.journal.formats import Entry, Mark


def copy_entries(epoch: int, verdicts: Verdicts, decided: Mapping[int, int]) -> Iterator[Entry]:
    """Rule *prolong*: without these, a restore would take a key that has never stopped firing for a silent one."""
    keys, copies = map(list, verdicts.copies)
    entry = Entry(kind="copies", epoch=epoch, at=verdicts.at, keys=keys, rows=copies)
    places = map(source_and_offset, map(original_of, copies))
    return split_borrowed(entry, [offset >= decided.get(source, 0) for source, offset in places])


def split_borrowed(entry: Entry, borrowed: list[bool]) -> Iterator[Entry]:
    """Part an entry by which of its rows are borrowed."""
    for flag in sorted(set(borrowed)):
        part = entry.only([index for index, own in enumerate(borrowed) if own == flag])
        part.borrowed = flag
        yield part


class CopiesToLoad:
    """Rule *anchor*: a copy whose original may never be published counts only if that original's claim is loaded.

    Otherwise each copy would prolong the claim for the next, and a key that keeps firing would never come out.
    """

    def __init__(self, settings: Settings, marks: Mapping[int, Mark]) -> None:
        self._sliding, self._unsure = settings.sliding, Outermost(settings.window)
        self._voids = {source: mark.voids for source, mark in marks.items()}

    def at_once(self, entry: Entry) -> Iterator[Entry]:
        """The copies of published records. The others are put by."""
        if not self._sliding:
            return
        for part in split_borrowed(entry, self.are_unsure(entry)):
            if part.borrowed:
                self._unsure.add_stored(part.keys, part.rows)
            else:
                yield part

    def are_unsure(self, entry: Entry) -> list[bool]:
        """An original that counted as decided may have been skipped, if its partition has passed over records since."""
        if entry.borrowed or max(self._voids.values(), default=-1) < entry.epoch:
            return [entry.borrowed] * len(entry.rows)
        return [self._voids.get(source_and_offset(original_of(copy))[0], -1) >= entry.epoch for copy in entry.rows]

    def forget(self, entry: Entry) -> None:
        self._unsure.remove(set(entry.keys))

    def after_all_claims(self) -> Iterator[Entry]:
        keys, copies = self._unsure.stored()
        if keys:
            yield Entry(kind="copies", epoch=0, at=0, keys=keys, rows=copies, borrowed=True)
