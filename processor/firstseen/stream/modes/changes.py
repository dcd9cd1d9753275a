"""Mode `changes`: keep a record unless it repeats its entity's last kept value. See `firstseen.rules.changes`."""

from collections.abc import Iterator, Mapping

from firstseen.model.claims import Candidates, Verdicts
from firstseen.settings import FOREVER
from firstseen.stream.entries import Entry, States
from firstseen.stream.modes.base import Mode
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
