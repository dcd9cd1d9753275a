"""Deciding whether Redis can be trusted, and starting a new epoch when it cannot."""

from collections.abc import Collection
from itertools import pairwise

from firstseen.errors import FirstseenError, Unavailable
from firstseen.model.counts import Stats
from firstseen.stream.journal.agreement import Agreement, redis_change
from firstseen.stream.journal.formats import Epoch
from firstseen.stream.journal.generations import last_to_change_redis
from firstseen.stream.journal.pauses import RECOVERING, PauseWatch
from firstseen.stream.journal.shedding import FORGET_SHED, FULL, last_shed
from firstseen.stream.ports import Clock, Restoring, Status
from firstseen.stream.signals import Redo, StoreFull, Superseded, Void
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.shedder import Shedder
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline
from firstseen.stream.worker.restore import restore

REASONS = {
    "created": "the pipeline is new",
    "settings": "the pipeline's settings changed",
    "missing": "its state is gone, as after a flush or a restart",
    "lapsed": "the pipeline was down, or behind, for longer than the grace period",
    "replaced": "the server has restarted or failed over, or slots have moved",
    "evicted": "it has evicted keys",
    "unidentified": "it hides its identity, and over 1,000 workers have started since the last restore",
    "rolled_back": "it has lost writes, as in a failover that it does not report",
    "torn": "it has kept only part of a script, as Kvrocks may in a crash or a failover",
    FULL: "it was near its memory limit, so its keys were shed",
    "superseded": "the latest restore was begun elsewhere",
    "abandoned": "the last restore did not finish",
    "skipped": "input offsets were skipped",
    "orphaned": "it may hold keys of records that will not be published",
    "behind": "it missed the states of a committed batch",
    "forgotten": "keys were forgotten that could not be deleted in place",
    "rekeyed": "the window was rebuilt, or a takeover did not finish",
    "recovered": "`recover` has run",
}
# Epochs with these reasons are appended to Kafka, and never begun in Redis. A worker then starts the next epoch, and
# gives the reason on the right for its restore.
_KAFKA_ONLY = {"origin": "created", "new-settings": "settings", "forget": "forgotten", "recover": "recovered"}
_KAFKA_ONLY[FORGET_SHED] = "forgotten"
_KAFKA_ONLY |= dict.fromkeys(("rebuilding", "rekey", "upgrade"), "rekeyed")
_BEGIN_PATIENCE_MS = 1500
_EVICTION_PATIENCE_MS = 30_000
_RECENT_EPOCHS = 4  # if this many in a row alternate between servers, the workers have different --redis


def holds_void_claims(status: Status, void: int) -> bool:
    """Rule *void-stays*: claims that one worker knows to be void are so even if another's epoch has kept them."""
    return status.oldest_epoch <= void


class Epochs:
    def __init__(
        self,
        pipeline: Pipeline,
        agreement: Agreement,
        store: Restoring,
        shedder: Shedder,
        member: Member,
        clock: Clock,
        stats: Stats,
    ) -> None:
        self._pipeline, self._agreement, self._store = pipeline, agreement, store
        self._member, self._clock, self._stats = member, clock, stats
        self._started = clock.monotonic()
        self._void, self._void_reason = -1, ""
        self._behind = -1
        self._checked = -1
        self._servers_seen: set[str] = set()
        self._pauses = PauseWatch(pipeline.ledger, clock)
        self._shedder = shedder

    def admit(self, epoch: int) -> None:
        """Note that this epoch has the worker's settings, so only a later takeover can supersede the worker."""
        self._checked = epoch

    def void(self, epoch: int, reason: str) -> None:
        """Accept no epoch up to this one. Unless Redis is merely behind, accept none of their claims either."""
        if reason == "behind":
            self._behind = max(epoch, self._behind)
        elif epoch > self._void:
            self._void, self._void_reason = epoch, reason

    def trusted(self, sources: Collection[int]) -> tuple[int, Status]:
        """Return once Redis holds Kafka's newest epoch, ready. Restores it, or waits for whoever does."""
        looked_up = False
        while True:
            status = self._store.status()
            self._servers_seen.add(status.server)
            newest = self._pipeline.ledger.newest_epoch()
            self._check_epochs_up_to(newest)
            if self._pauses.is_paused(newest, self._member.keep_alive):
                self._stats.enter("restoring")
                self._member.wait(0.2)
                continue
            reason = self._objection(status, newest)
            sheds = self._shedder.must_shed(status, newest, ready=status.ready and not reason)
            if sheds and (reason or status.ready):  # or else a worker is restoring, and will see for itself
                reason = FULL
            if not reason:
                self._shedder.catch_up(newest, sources)
            if not reason and status.ready:
                return newest, status
            self._stats.enter("restoring")
            if not reason:
                self._member.wait(0.1)
                continue
            recent = self._pipeline.ledger.epochs(newest - _RECENT_EPOCHS + 1, newest)
            if status.epoch != newest and self._may_be_beginning(recent[-1], status):
                self._member.wait(0.2)
            elif redis_change(recent[-1], newest, status):
                raise Superseded("the pipeline uses another Redis")
            elif looked_up:
                self._start_epoch(self._true_reason(reason, recent, status, sources), status, newest, sources)
                looked_up = False
            else:
                if reason == FULL:  # the other workers have seen it too, and a new epoch would abort what they commit
                    self._pipeline.ledger.await_open_transactions(self._member.keep_alive)
                self._store.reconnect()  # this may be an old primary that still takes writes
                looked_up = True

    def _check_epochs_up_to(self, newest: int) -> None:
        if newest <= self._checked:
            return
        passed = self._pipeline.ledger.epochs(self._checked, newest)
        if any(epoch.takeover for epoch in passed[1:]):
            raise Superseded("another instance has taken over")
        self._checked = newest
        if any(epoch.reason == RECOVERING for epoch in passed[:-1]):
            raise Redo("`recover` may have written marks since they were read")

    def _objection(self, status: Status, newest: int) -> str:
        if status.epoch is None:
            return status.loss
        if status.epoch != newest:
            return "superseded"
        if holds_void_claims(status, self._void):
            return self._void_reason
        if status.epoch <= self._behind:
            return "behind"
        return "" if status.ready or status.restorer_alive else "abandoned"

    @staticmethod
    def _may_be_beginning(newest: Epoch, status: Status) -> bool:
        """Whether the newest epoch's worker may be about to write it to Redis. This also keeps epochs from racing."""
        return newest.reason not in _KAFKA_ONLY and abs(status.now - newest.at) < _BEGIN_PATIENCE_MS

    def _true_reason(self, reason: str, recent: list[Epoch], status: Status, sources: Collection[int]) -> str:
        """Name the cause of a loss, or raise where another restore would not help."""
        settings, last = self._pipeline.settings, recent[-1]
        if reason == FULL:
            return reason
        if last.reason in _KAFKA_ONLY:
            return _KAFKA_ONLY[last.reason]
        if last.server == status.server and status.evicted > last.evicted:
            crowded = status.policy != "noeviction" and 0 < status.max_bytes < status.used_bytes * 1.25
            if last.reason == "evicted" and crowded and abs(status.now - last.at) < _EVICTION_PATIENCE_MS:
                raise Unavailable(
                    "Redis evicted keys again right after a restore, since other data keeps it full. "
                    "Set maxmemory-policy to noeviction, or give the pipeline a Redis of its own."
                )
            return "evicted"
        servers = [*(epoch.server for epoch in recent), status.server]
        take_turns = all(epoch.reason == reason == "superseded" for epoch in recent) and all(
            a != b for a, b in pairwise(servers)
        )
        if take_turns and last.server not in self._servers_seen:  # if this worker has reached it too, Redis failed over
            raise FirstseenError(
                f"Workers of {settings.pipeline} keep restoring different Redis servers, {last.server} and "
                f"{status.server}. Give every worker the same --redis, and mind that `localhost` differs by machine."
            )
        lapsed = status.now > max(self._pipeline.lease(sources), last.at + settings.window + settings.grace)
        return "lapsed" if reason == "missing" and lapsed else reason

    def _start_epoch(self, reason: str, status: Status, newest: int, sources: Collection[int]) -> None:
        settings = self._pipeline.settings
        began = self._clock.monotonic()
        epoch = self._pipeline.ledger.append_epoch(self._agreement.epoch(reason, status))
        if epoch > newest + 1:
            self._let_begin(epoch - 1)
        # Any `until` is safe. A late one spares a lagging pipeline more restores, and keeps every claim until then.
        # Capped by the uptime, it doubles with each restore while a backlog lasts, and long downtime costs no memory.
        behind = min(status.now - self._pipeline.horizon.time(sources), int((began - self._started) * 1000))
        # After a lapse, the shards that are left would lapse one by one.
        void = epoch if reason in ("lapsed", FULL) else self._void
        usage = self._shedder.usage()
        until = status.now + max(settings.window + settings.grace, behind)
        follows = last_to_change_redis(self._pipeline.ledger.epochs(0, epoch - 1))
        begun = self._store.begin(epoch, until, void, follows, bool(last_shed(self._pipeline.ledger, epoch)))
        if reason == FULL:
            log.info(
                "Shedding the keys in Redis, because %s. Workers will look them up in the journal; nothing is lost.",
                usage.describe() if usage.limit else "it is full",
            )
        else:
            say = log.debug if reason == "created" else log.warning
            say("Restoring Redis from the journal, because %s.", REASONS[reason])
        try:
            loaded = restore(self._pipeline, self._store, self._shedder, self._member, self._clock, epoch, begun)
        except StoreFull:
            raise Void(epoch, FULL) from None
        took = self._clock.monotonic() - began
        self._stats.note_restore(reason, loaded, took)
        if reason == FULL:
            self._shedder.warn_if_too_small()
        say = log.debug if reason in ("created", FULL) else log.info
        rest = " Redis had kept the rest." if begun.kept else ""
        say("Restored %s keys in %.1f s.%s", f"{loaded:,}", took, rest)

    def _let_begin(self, rival: int) -> None:
        """Another worker has started an epoch at the same moment. Ours can keep Redis's claims only from that one."""
        deadline = self._clock.monotonic() + _BEGIN_PATIENCE_MS / 1000
        while (self._store.status().epoch or 0) < rival and self._clock.monotonic() < deadline:
            self._member.wait(0.02)
