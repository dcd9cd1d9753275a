"""Putting other settings in force: pause the pipeline, rebuild its window if need be, and append one epoch.

Nothing counts before that epoch, and it counts only if no worker has begun one since the pause. So a takeover may be
killed at any step, or run beside workers that it has not seen, and the earlier settings stay whole.
"""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import msgspec

from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.journal import formats
from firstseen.stream.journal.agreement import options_of
from firstseen.stream.journal.formats import Mark, Rebuilt
from firstseen.stream.journal.generations import REBUILDING
from firstseen.stream.journal.ledger import Ledger, Waiting, idle
from firstseen.stream.journal.lookback import with_lookbacks
from firstseen.stream.journal.pauses import Pause, pausing
from firstseen.stream.ports import Clock, Cluster, Status
from firstseen.stream.setup.change import SettingsChange
from firstseen.stream.setup.rebuild import RebuiltWindow
from firstseen.stream.setup.starting import output_ends


@contextmanager
def taking_over(
    settings: Settings, identity: Identity, cluster: Cluster, clock: Clock, waiting: Waiting = idle
) -> Iterator["Takeover"]:
    with pausing(Ledger(cluster, settings.pipeline), clock, REBUILDING, waiting) as pause:
        yield Takeover(settings, identity, pause.kept_by_reads_of(cluster), pause)


class Takeover:
    def __init__(self, settings: Settings, identity: Identity, cluster: Cluster, pause: Pause) -> None:
        self._settings, self._cluster, self._pause = settings, cluster, pause
        self._ledger = ledger = Ledger(cluster, settings.pipeline)
        ledger.pin_marks(pause.at)
        ledger.read_marks()
        self.change = SettingsChange(settings, identity, cluster, ledger)
        self._rebuilt: Rebuilt | None = None

    def rebuild(self, advance: Callable[[int], None]) -> RebuiltWindow:
        """Journal the window under the new settings. The entries count once `commit` has succeeded."""
        ledger, pause, attempt = self._ledger, self._pause, uuid.uuid4().hex
        ledger.pin_journal(pause.epoch, pause.at)
        window, journal_offset = self.change.rebuilt_window(pause.at), ledger.journal_end()
        await_last: Callable[[], None] = idle
        for entry in window.entries(advance):
            await_last()  # each entry is written while the next one is being made
            own = msgspec.structs.replace(entry, epoch=pause.epoch, at=pause.at, attempt=attempt)
            await_last = self._cluster.in_background(partial(ledger.append_entry, own))
            pause.keep()
        await_last()
        ledger.write_options(options_of(self._settings), attempt, pause.at)
        self._rebuilt = Rebuilt(
            attempt=attempt,
            fence=pause.epoch,
            journal_offset=journal_offset,
            since=window.since_ms,
            adds=self.change.keeps_keys and not window.is_whole,  # old claims then stand for what Kafka has deleted
            marks=with_lookbacks(ledger.marks, window.lookbacks),
        )
        return window

    def commit(self, redis: Status | None = None) -> bool:
        """Put the settings in force, with this Redis or else the earlier one. False if the pause was cut short."""
        ledger, change, rebuilt = self._ledger, self.change, self._rebuilt
        if any(epoch.reason != REBUILDING for epoch in ledger.epochs(self._pause.epoch, ledger.newest_epoch())):
            return False  # appending would change nothing, and cost the workers a restore
        outputs = change.history.catalog.outputs | change.catalog.outputs
        takeover = formats.Takeover(
            fence=self._pause.epoch,
            marks=[
                Mark(
                    topic=it.topic,
                    topic_id=it.topic_id,
                    partition=it.partition,
                    offset=it.offset,
                    caught_up=it.caught_up,
                )
                for it in ledger.marks.values()
            ],
            outputs=output_ends(self._cluster, outputs.values()),
            keeps_redis=not rebuilt and change.agreement.keeps_redis(change.before),
        )
        epoch = msgspec.structs.replace(
            change.before,
            reason="rekey" if rebuilt else "new-settings",
            key_settings=change.agreement.key_settings,
            shared_settings=change.agreement.shared_settings,
            rebuilt=rebuilt,
            takeover=takeover,
        )
        if redis:
            epoch.server, epoch.evicted = redis.server, redis.evicted
        number = ledger.append_epoch(epoch)
        return ledger.epochs(number, number)[0].takeover is not None
