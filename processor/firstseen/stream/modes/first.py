"""Mode `first`: keep the first record of each key, and drop the others within a window of it."""

from bisect import insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from operator import attrgetter

from firstseen.model.claims import Candidates, Verdicts, undecided
from firstseen.model.stores import BLOOM, COMPACT, EXACT, STORES
from firstseen.rules.window import within_window
from firstseen.settings import Settings
from firstseen.stream.entries import Claims, Copies, Entry
from firstseen.stream.modes.base import Match, Mode, Seen
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.stores.bloom import BloomStore
from firstseen.stream.stores.compact import CompactStore
from firstseen.stream.stores.exact import ExactStore
from firstseen.stream.worker.judge import ClaimsJudge
from firstseen.stream.worker.memory.indexes import FirstIndex, ShedIndex
from firstseen.stream.worker.order.fetched import AsFetched

_STORES: dict[str, Callable[[Session, Settings], KeyStore]] = {
    EXACT.name: ExactStore,
    COMPACT.name: CompactStore,
    BLOOM.name: BloomStore,
}


class First(Mode):
    order: type[AsFetched] = AsFetched
    judge = ClaimsJudge
    shed_index: type[ShedIndex] = FirstIndex
    ignored_entries: tuple[type[Entry], ...] = (Copies,)
    writes_after_commit = False

    @property
    def finds_conflicts(self) -> bool:
        return not self._settings.copies_differ

    def key_store(self, session: Session) -> KeyStore:
        return _STORES[self._settings.store](session, self._settings)

    def journal(
        self, epoch: int, candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]
    ) -> Iterator[Entry]:
        kept = verdicts.kept_among(candidates)
        if keys := list(compress(candidates.keys, kept)):
            yield Claims(epoch=epoch, at=verdicts.at, keys=keys, values=list(compress(candidates.claims, kept)))
        if claims := borrowed(candidates, verdicts, decided):
            yield Claims(epoch=epoch, at=verdicts.at, keys=[*claims.values()], values=[*claims], borrowed=True)

    def describe(self) -> str:
        verb = {"drop": "Dropping", "tag": "Tagging"}.get(self._settings.on_duplicate, "Writing tokens for")
        return f"{verb} duplicates"

    def describe_reach(self, treated: str, until: str) -> str:
        return f"Copies are {treated} {'at least ' * STORES[self._settings.store].approximate}{until}."

    def remember(self, published: list[Seen], record: Seen) -> None:
        insort(published, record, key=attrgetter("time"))

    def judge_again(self, record: Seen, published: Sequence[Seen], before: int) -> Match | None:
        near = [each for each in published if within_window(record.time, each.time, self._settings.window)]
        for each in near:
            if each.content == record.content or not self.finds_conflicts:
                return Match("duplicate", each)
        return Match("conflict", near[0]) if near else None


def borrowed(candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]) -> dict[bytes, bytes]:
    """Rule *borrow*: the claims that records were dropped against and whose owners may not have committed, with keys.

    Were Redis lost before such an owner commits, another record could take the key from it, and that record need not
    be within a window of the ones dropped here.
    """
    originals = verdicts.originals
    if not (claims := list(filter(None, originals.values()))):
        return {}
    indexes = compress(originals, originals.values())
    return {
        claim: candidates.keys[index] for index, claim in compress(zip(indexes, claims), undecided(claims, decided))
    }
