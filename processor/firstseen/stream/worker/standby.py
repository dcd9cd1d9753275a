"""Standing by: a worker whose settings are not the pipeline's waits, outside the group, until it can take over."""

import socket
import uuid
from contextlib import suppress

from firstseen.errors import Unavailable
from firstseen.identity import Identity
from firstseen.model.counts import Stats
from firstseen.stream.journal.agreement import options_of, redis_change
from firstseen.stream.journal.formats import StandingBy
from firstseen.stream.journal.pauses import ABANDONED_AFTER_S, PauseWatch
from firstseen.stream.ports import Clock, Restoring, Status, now_ms
from firstseen.stream.setup.change import agreement_of
from firstseen.stream.setup.takeover import taking_over
from firstseen.stream.signals import Stopping, Superseded
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline

_LOOK_INTERVAL_S = 0.2
_EMPTY_GROUP_S = 0.5  # a worker that rejoins its group leaves it empty for a moment
_LET_WINNER_JOIN_S = 4  # an empty group waits 3 s for more members by default, and again each time that one joins
_REPORT_S = 5


class Standby:
    """Whoever is running wins. So two sets of settings never fight, and a rollback is a takeover like any other."""

    def __init__(
        self, pipeline: Pipeline, identity: Identity, store: Restoring, member: Member, clock: Clock, stats: Stats
    ) -> None:
        self._pipeline, self._ledger, self._identity, self._store = pipeline, pipeline.ledger, identity, store
        self._member, self._clock, self._stats = member, clock, stats
        self.agreement = agreement_of(pipeline.settings, identity)
        self._pauses = PauseWatch(pipeline.ledger, clock)
        self._id = uuid.uuid4().hex[:8]
        self._announced: list[str] = []
        self._next_heartbeat = 0.0
        self._has_joined = False

    def await_turn(self) -> int:
        """Return the number of an epoch that has this worker's settings, after taking over if that is needed."""
        ledger, clock = self._ledger, self._clock
        last_seen, unused_since = -1, 0.0
        try:
            while True:
                status, newest = self._store.status(), ledger.newest_epoch()
                epoch = ledger.epochs(newest, newest)[0]
                if not (changes := self.agreement.changes_from(epoch) + redis_change(epoch, newest, status)):
                    break
                if self._has_joined:  # it must leave the group again, or every standby would wait for it
                    raise Superseded("the takeover did not take effect")
                paused = self._pauses.is_paused(newest, self._member.keep_alive)
                in_use = paused or self._pipeline.cluster.members()
                if in_use or newest != last_seen:
                    last_seen, unused_since = newest, clock.monotonic()
                if in_use:
                    self._announce(changes)
                # After a takeover, its workers need a moment to join the group.
                patience_s = ABANDONED_AFTER_S if epoch.takeover else _EMPTY_GROUP_S
                if clock.monotonic() - unused_since >= patience_s and self._wins_election(newest, changes):
                    self._take_over(changes, status)
                else:
                    self._member.wait(_LOOK_INTERVAL_S)
            if self._announced and not self._has_joined:
                self._member.wait(_LET_WINNER_JOIN_S)
        except Stopping:
            with suppress(Unavailable):
                self._withdraw()
            raise
        if self._announced:
            self._withdraw()
            self._pipeline.cluster.close()  # asking for the group's members took a child process
        ledger.write_options(options_of(self._pipeline.settings), ledger.generation().attempts[0], status.now)
        return newest

    def _announce(self, changes: list[str]) -> None:
        self._stats.enter("standing_by")
        if changes != self._announced:
            log.info(
                "Standing by while other settings are in use. Once those have stopped, this takes over with %s.",
                "; ".join(changes),
            )
        if changes != self._announced or self._clock.monotonic() >= self._next_heartbeat:
            self._write(changes)

    def _withdraw(self) -> None:
        if self._announced:
            self._write([])

    def _write(self, changes: list[str], bids_for: int = -1) -> None:
        at = now_ms(self._clock)
        self._ledger.write_note(
            StandingBy(worker=self._id, host=socket.gethostname(), at=at, changes=changes, bids_for=bids_for)
        )
        self._announced, self._next_heartbeat = changes, self._clock.monotonic() + StandingBy.HEARTBEAT_MS / 1000

    def _wins_election(self, newest: int, changes: list[str]) -> bool:
        """All standbys see the group empty at once. The first to say so takes over, or any other if that one dies.

        This only saves work: of several takeovers, the epochs let just one count.
        """
        ledger, clock = self._ledger, self._clock
        self._write(changes, bids_for=newest)
        ledger.read_marks(self._member.keep_alive)
        deadline = clock.monotonic() + (0 if ledger.first_bids.get(newest) == self._id else ABANDONED_AFTER_S)
        while ledger.newest_epoch() == newest and not self._pipeline.cluster.members():
            if clock.monotonic() >= deadline:
                return True
            self._member.wait(_LOOK_INTERVAL_S)
        return False

    def _take_over(self, changes: list[str], redis: Status) -> None:
        pipeline, clock = self._pipeline, self._clock
        read, next_report = 0, clock.monotonic() + _REPORT_S

        def advance(records: int) -> None:
            nonlocal read, next_report
            read += records
            if clock.monotonic() >= next_report:
                next_report = clock.monotonic() + _REPORT_S
                log.info("The rebuild has read %s records.", f"{read:,}")

        log.info("Taking over with %s.", "; ".join(changes))
        # Joining comes first, so that the takeover runs during the seconds that an empty group waits for more members.
        self._has_joined = True
        self._member.subscribe(pipeline.catalog().inputs)
        with taking_over(
            pipeline.settings, self._identity, pipeline.cluster, clock, self._member.keep_alive
        ) as takeover:
            if takeover.change.needs_rebuild:
                self._stats.enter("restoring")
                window = takeover.rebuild(advance)
                log.info("Rebuilt the window from %s published records.", f"{window.published:,}")
                if not (window.is_whole or takeover.change.keeps_keys):
                    log.warning("Kafka may have deleted some of the window's records. Copies of those will pass.")
                if window.keyless:
                    log.warning("%s of them have no usable key, so their copies will pass.", f"{window.keyless:,}")
            if not takeover.commit(redis):
                log.info("Another worker or command was quicker, so this takeover changed nothing.")
