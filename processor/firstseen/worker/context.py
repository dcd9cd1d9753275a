"""What the parts of one worker share."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.ports import Clock, Cluster, Group, Reader, Store, Writer
from firstseen.settings import Settings
from firstseen.signals import Stopping
from firstseen.state.agreement import Agreement
from firstseen.state.horizon import Horizon
from firstseen.state.ledger import Ledger

log = logging.getLogger("firstseen")


@dataclass
class Context:
    settings: Settings
    identity: Identity
    cluster: Cluster
    group: Group
    reader: Reader
    writer: Writer
    store: Store
    clock: Clock
    stopping: Callable[[], bool] = lambda: False
    """Asked often, by the working and the waiting worker alike, so it is also a sign of life."""

    stats: Stats = field(default_factory=Stats)

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.cluster, self.settings.pipeline)
        self.agreement = Agreement.of(self.settings, self.identity.key_settings)
        self.horizon = Horizon(0)
        self._warned: set[str] = set()

    def now_ms(self) -> int:
        return int(self.clock.time() * 1000)

    def note_horizon(self, now_ms: int, sources: Collection[int]) -> None:
        self.stats.horizon_at = self.clock.monotonic() - (now_ms - self.horizon.time(sources)) / 1000

    def keep_alive(self) -> None:
        """Stay in the group during a long wait, and give the wait up if asked to stop."""
        self.group.poll()
        if self.stopping():
            raise Stopping

    def wait(self, seconds: float) -> None:
        deadline = self.clock.monotonic() + seconds
        self.keep_alive()
        while (left := deadline - self.clock.monotonic()) > 0:
            self.clock.sleep(min(left, 0.1))
            self.keep_alive()

    def warn_once(self, subject: str, message: str) -> None:
        """Warn of a subject once. The supervisor reads `once`, so that several workers give one warning too."""
        if subject not in self._warned:
            self._warned.add(subject)
            log.warning("%s", message, extra={"once": subject})
