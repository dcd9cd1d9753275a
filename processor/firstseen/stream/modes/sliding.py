"""--sliding: like mode `first`, but every copy prolongs the claim, so a key comes out again only after a silence."""

from collections.abc import Iterator, Mapping

from firstseen.model.claims import Candidates, Verdicts, undecided
from firstseen.model.copies import original_of
from firstseen.stream.entries import Copies, Entry
from firstseen.stream.modes.first import First
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.stores.sliding import SlidingStore
from firstseen.stream.worker.judge import SlidingJudge
from firstseen.stream.worker.memory.indexes import SlidingIndex
from firstseen.stream.worker.order.paced import Paced


class Sliding(First):
    order = Paced
    judge = SlidingJudge
    shed_index = SlidingIndex
    ignored_entries = ()
    why_unlisted = "the pipeline has --sliding"
    copies_prolong = True

    def key_store(self, session: Session) -> KeyStore:
        return SlidingStore(session, self._settings)

    def journal(
        self, epoch: int, candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]
    ) -> Iterator[Entry]:
        yield from super().journal(epoch, candidates, verdicts, decided)
        yield from copy_entries(epoch, verdicts, decided)

    def describe(self) -> str:
        return f"{super().describe()} until their key has been silent for a window"

    def describe_reach(self, treated: str, until: str) -> str:
        return f"Copies are {treated} {until}, and each one puts that off."


def copy_entries(epoch: int, verdicts: Verdicts, decided: Mapping[int, int]) -> Iterator[Entry]:
    """Rule *prolong*: without these, a restore would take a key that has never stopped firing for a silent one."""
    keys, copies = map(list, verdicts.copies)
    entry = Copies(epoch=epoch, at=verdicts.at, keys=keys, values=copies)
    return entry.split_borrowed(undecided(list(map(original_of, copies)), decided))
