"""Mode `changes`: keep a record unless it repeats its entity's last kept value. See `firstseen.rules.changes`."""

from collections.abc import Iterator, Mapping, Sequence

from firstseen.model.claims import Candidates, Verdicts
from firstseen.rules.window import within_window
from firstseen.settings import FOREVER
from firstseen.stream.entries import Entry, States
from firstseen.stream.modes.base import Match, Mode, Seen
from firstseen.stream.redis.session import Session
from firstseen.stream.stores.base import KeyStore
from firstseen.stream.stores.states import StateStore
from firstseen.stream.worker.judge import ReadingsJudge
from firstseen.stream.worker.memory.indexes import ChangesIndex
from firstseen.stream.worker.order.watching import Watching


class Changes(Mode):
    order = Watching
    judge = ReadingsJudge
    shed_index = ChangesIndex
    writes_after_commit = True

    @property
    def takes_snapshots(self) -> bool:
        return self._settings.window == FOREVER

    def key_store(self, session: Session) -> KeyStore:
        return StateStore(session, self._settings, self._identity.unchanged)

    def journal(
        self, epoch: int, candidates: Candidates, verdicts: Verdicts, decided: Mapping[int, int]
    ) -> Iterator[Entry]:
        if states := verdicts.states:
            yield States(epoch=epoch, at=verdicts.at, keys=list(states), values=list(states.values()))

    def describe(self) -> str:
        return "Keeping a record whose value has changed"

    def describe_reach(self, treated: str, until: str) -> str:
        return f"Until the value changes, repeats are {treated} {until}."

    def remember(self, published: list[Seen], record: Seen) -> None:
        published[:] = [record]

    def judge_again(self, record: Seen, published: Sequence[Seen], before: int) -> Match | None:
        last = published[before - 1] if before else None
        if not (last and within_window(record.time, last.time, self._settings.window)):
            return None
        old, new = last.content, record.content
        same = isinstance(old, bytes) and isinstance(new, bytes) and (old == new or self._identity.unchanged(old, new))
        return Match("duplicate", last) if same else None
