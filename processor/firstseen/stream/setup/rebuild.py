"""Changing a pipeline's keys in one step: journal the new claims, then append the epoch that makes them count."""

import uuid
from collections.abc import Iterable, Mapping

import msgspec

from firstseen.rules.lookback import Lookback
from firstseen.stream.journal.agreement import Agreement
from firstseen.stream.journal.formats import VERSION, Entry, Rebuilt
from firstseen.stream.journal.generations import REBUILDING
from firstseen.stream.journal.ledger import Ledger
from firstseen.stream.journal.lookback import with_lookbacks


class Rebuild:
    """Once one is made, no worker can commit until it begins an epoch, and that makes `commit` fail."""

    def __init__(self, ledger: Ledger, now_ms: int) -> None:
        self._ledger = ledger
        self.attempt = uuid.uuid4().hex
        self._fence, self._at = ledger.fence(REBUILDING, now_ms)
        self._journal_offset = ledger.journal_end()

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            own = msgspec.structs.replace(entry, epoch=self._fence, at=self._at, attempt=self.attempt)
            self._ledger.append_entry(own)

    def commit(
        self, agreement: Agreement, since: int, lookbacks: Mapping[int, Lookback], *, adds: bool = False
    ) -> bool:
        """Put these settings and the added entries in force, beside the earlier entries or else in their place."""
        ledger = self._ledger
        since_fence = ledger.epochs(self._fence, ledger.newest_epoch())
        if any(epoch.reason != REBUILDING for epoch in since_fence):
            return False  # appending would change nothing, and cost the workers a restore
        rebuilt = Rebuilt(
            attempt=self.attempt,
            fence=self._fence,
            journal_offset=self._journal_offset,
            since=since,
            adds=adds,
            marks=with_lookbacks(ledger.marks, lookbacks),
        )
        epoch = msgspec.structs.replace(
            since_fence[-1],
            v=VERSION,
            reason="upgrade" if adds else "rekey",
            key_settings=agreement.key_settings,
            shared_settings=agreement.shared_settings,
            rebuilt=rebuilt,
        )
        ledger.append_epoch(epoch)
        return self.attempt in ledger.generation().attempts
