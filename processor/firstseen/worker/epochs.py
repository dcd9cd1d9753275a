"""Deciding whether Redis can be trusted, and starting a new epoch when it cannot."""

from collections.abc import Collection
from itertools import pairwise

from firstseen.errors import FirstseenError, Unavailable
from firstseen.ports import Status
from firstseen.signals import StoreFull
from firstseen.state.formats import Epoch
from firstseen.state.horizon import needed_since
from firstseen.worker.context import Context, log
from firstseen.worker.restore import restore

REASONS = {
    "created": "the pipeline is new",
    "settings": "the pipeline's settings changed",
    "missing": "its state is gone, as after a flush or a restart",
    "lapsed": "the pipeline was down, or behind, for longer than the grace period",
    "replaced": "the server has restarted or failed over, or slots have moved",
    "evicted": "it has evicted keys",
    "unidentified": "it does not answer INFO, so a new connection may lead to another server",
    "superseded": "the newest epoch was started elsewhere",
    "abandoned": "the last restore did not finish",
    "skipped": "input offsets were skipped",
    "orphaned": "it may hold claims of records that will not be published",
    "behind": "it missed the states of a committed batch",
    "forgotten": "keys were forgotten that could not be deleted in place",
}
# These epochs are appended to Kafka alone. A worker then starts the next one.
_DECLARED = {"origin": "created", "new-settings": "settings", "forget": "forgotten"}
_BEGIN_PATIENCE_MS = 1500
_EVICTION_PATIENCE_MS = 30_000
_TUG_OF_WAR = 4


class Recovery:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._started = context.clock.monotonic()
        self._void, self._void_reason = -1, ""
        self._checked = -1
        self._need: tuple[float, int] | None = None

    def void(self, epoch: int, reason: str) -> None:
        """Accept no epoch up to this one."""
        if epoch > self._void:
            self._void, self._void_reason = epoch, reason

    def trusted(self, sources: Collection[int]) -> tuple[int, Status]:
        """Return once Redis holds Kafka's newest epoch, ready. Restores it, or waits for whoever does."""
        context = self._context
        suspected = ""  # the objection before the primary was looked up afresh
        while True:
            try:
                context.store.check_writable()
            except StoreFull as full:
                raise Unavailable(f"{full} {self._memory_advice(sources)}") from None
            status = context.store.status()
            newest = context.ledger.newest_epoch()
            reason = self._objection(status, newest)
            if not reason and status.ready:
                if newest != self._checked:
                    context.agreement.check(context.ledger.epochs(newest, newest)[0])
                    self._checked = newest
                return newest, status
            context.stats.state = "restoring"
            if not reason:
                context.wait(0.1)
                continue
            recent = context.ledger.epochs(newest - _TUG_OF_WAR + 1, newest)
            context.agreement.check(recent[-1])
            if status.epoch != newest and self._may_be_beginning(recent[-1], status):
                context.wait(0.2)
            elif suspected:
                reason = suspected if reason == "unidentified" else reason
                self._start_epoch(self._true_reason(reason, recent, status, sources), status, sources)
                suspected = ""
            else:
                context.store.reconnect()  # this may be an old primary that still takes writes
                suspected = reason

    def _objection(self, status: Status, newest: int) -> str:
        if status.epoch is None:
            return status.loss
        if status.epoch != newest:
            return "superseded"
        if status.epoch <= self._void:
            return self._void_reason
        return "" if status.ready or status.restorer_alive else "abandoned"

    @staticmethod
    def _may_be_beginning(newest: Epoch, status: Status) -> bool:
        """Whether the newest epoch's worker may be about to write it to Redis. This also keeps epochs from racing."""
        return newest.reason not in _DECLARED and abs(status.now - newest.at) < _BEGIN_PATIENCE_MS

    def _true_reason(self, reason: str, recent: list[Epoch], status: Status, sources: Collection[int]) -> str:
        """Name the cause of a loss, or raise where another restore would not help."""
        context, last = self._context, recent[-1]
        if last.reason in _DECLARED:
            return _DECLARED[last.reason]
        if last.server == status.server and status.evicted > last.evicted:
            crowded = status.policy != "noeviction" and 0 < status.max_bytes < status.used_bytes * 1.25
            if last.reason == "evicted" and crowded and status.now - last.at < _EVICTION_PATIENCE_MS:
                raise Unavailable(f"Redis evicted keys again right after a restore. {self._memory_advice(sources)}")
            return "evicted"
        servers = [*(epoch.server for epoch in recent), status.server]
        if all(epoch.reason == reason == "superseded" for epoch in recent) and all(
            a != b for a, b in pairwise(servers)
        ):
            raise FirstseenError(
                f"Workers of {context.settings.pipeline} keep restoring different Redis servers, {last.server} and "
                f"{status.server}. Give every worker the same --redis, and mind that `localhost` differs by machine."
            )
        lapsed = (
            status.now > max(context.horizon.time(sources), last.at + context.settings.window) + context.settings.grace
        )
        return "lapsed" if reason == "missing" and lapsed else reason

    def _start_epoch(self, reason: str, status: Status, sources: Collection[int]) -> None:
        context, settings = self._context, self._context.settings
        began = context.clock.monotonic()
        epoch = context.ledger.append_epoch(context.agreement.epoch(reason, status))
        # Any `until` is safe. A late one spares a lagging pipeline more restores, and keeps every claim until then.
        # Capped by the uptime, it doubles with each restore while a backlog lasts, and long downtime costs no memory.
        behind = min(status.now - context.horizon.time(sources), int((began - self._started) * 1000))
        context.store.begin(epoch, status.now + max(settings.window + settings.grace, behind))
        say = log.debug if reason == "created" else log.warning
        say("Restoring Redis from the journal, because %s.", REASONS[reason])
        loaded = restore(context, epoch)
        took = context.clock.monotonic() - began
        context.stats.restores[reason] += 1
        context.stats.restored_claims += loaded
        context.stats.restore_seconds += took
        say = log.debug if reason == "created" else log.info
        say("Restored %s claims in %.1f s, as epoch %d.", f"{loaded:,}", took, epoch)

    def _memory_advice(self, sources: Collection[int]) -> str:
        context = self._context
        if self._need is None or context.clock.monotonic() - self._need[0] > 60:
            claims = key_bytes = 0
            since = needed_since(context.settings, context.horizon.time(sources))
            for entry in context.ledger.entries(since, context.keep_alive):
                if entry.rows and not entry.borrowed:
                    claims += len(entry.keys)
                    key_bytes += sum(map(len, entry.keys))
            self._need = context.clock.monotonic(), context.store.bytes_needed(claims, key_bytes)
        megabytes = self._need[1] // 2**20 + 1
        return (
            f"The claims so far need about {megabytes:,} MiB, and up to {2 * megabytes:,} MiB in the window after a "
            "restore. Raise maxmemory to leave that much for this pipeline, and set maxmemory-policy to noeviction."
        )
