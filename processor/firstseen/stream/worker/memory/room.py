"""Keeping Redis below its memory limit: by shedding its claims, or else by waiting and saying how much is enough."""

from collections.abc import Collection, Iterable, Iterator

from firstseen.errors import SettingsError, Unavailable
from firstseen.model.memory import SHED_AT, WAIT_AT, Usage
from firstseen.stream.journal.formats import Entry, Shortage
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.journal.shedding import can_shed, describe_shortage, last_shed
from firstseen.stream.ports import Clock, Store, now_ms
from firstseen.stream.signals import Redo, StoreFull
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.shed_claims import ShedClaims
from firstseen.stream.worker.memory.shortage import enough_for_a_window, enough_to_go_on
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline

_ADVICE_INTERVAL_S = 60
_BUFFER_BYTES = 2 * 2**20


class Room:
    def __init__(self, pipeline: Pipeline, store: Store, member: Member, clock: Clock) -> None:
        self._pipeline, self._store, self._member, self._clock = pipeline, store, member, clock
        self.sheds = can_shed(pipeline.settings)
        self.shed_claims = ShedClaims(pipeline)
        self._last_shed = 0
        self._floor = 0.0
        """The least share in use since the last shed. That much is not this pipeline's to free."""
        self._emptied = False
        """Whether this worker has shed, and not seen any room since."""
        self._refused_in = -1  # an epoch
        self._stuck: Usage | None = None
        """What Redis used when this worker began to wait for room."""
        self._was_crowded = False
        self._may_scan = True
        self._advised_at, self._advice = float("-inf"), ""

    def usage(self) -> Usage:
        """As of Redis's last reply."""
        usage = Usage.of(self._store.memory(), self._pipeline.settings.redis_memory)
        self._floor = min(self._floor, usage.share)
        return usage

    def is_crowded(self, coming_bytes: int = 0) -> bool:
        usage = self.usage()
        share = usage._replace(used=usage.used + coming_bytes // usage.servers).share
        return share >= (min(max(SHED_AT, (self._floor + WAIT_AT) / 2), WAIT_AT) if self.sheds else WAIT_AT)

    def note_refusal(self, epoch: int) -> None:
        self._refused_in = epoch

    def must_shed(self, newest: int, ready: bool) -> bool:
        """Ask after `status`. Raises `Unavailable` where Redis has no room and shedding would make none."""
        usage = self.usage()
        if self._pipeline.settings.redis_memory and not usage.used:
            raise SettingsError(
                "Redis does not say how much memory it uses, so --redis-memory cannot be kept to. "
                "Grant +info, or leave the setting out, as you must on Kvrocks."
            )
        if (shed := last_shed(self._pipeline.ledger, newest)) != self._last_shed and ready:
            self._last_shed, self._floor = shed, usage.share
        # With no figures, a refused batch is the only sign: there may still be room for the small write that is tried.
        refused = self._refused_in == newest and not usage.used
        if not self.sheds:
            self._refused_in = -1  # after a wait, try again
        exhausted = not self._is_writable() or refused or usage.share >= WAIT_AT or self._is_still_stuck(usage)
        self._emptied &= exhausted
        if exhausted and (self._emptied or not self.sheds):
            self._stuck = self._stuck or (usage if usage.share >= WAIT_AT else None)
            raise Unavailable(self._why_waiting(usage, loaded=ready and not self.sheds))
        if self._advice:
            self._publish(usage, 0, waiting=False)
            self._advised_at = float("-inf")
        return exhausted or self.is_crowded()

    def _is_still_stuck(self, usage: Usage) -> bool:
        """Redis frees its buffers once the workers wait. To go on for that would only fill them again."""
        if stuck := self._stuck:
            margin = max(usage.limit // 20, min(_BUFFER_BYTES, usage.limit // 4))
            self._stuck = stuck if usage.limit == stuck.limit and usage.used > stuck.used - margin else None
        return self._stuck is not None

    def _is_writable(self) -> bool:
        try:
            self._store.check_writable()
        except StoreFull:
            return False
        return True

    def empty(self, epoch: int, waiting: Waiting) -> None:
        """Delete what earlier epochs left. None of it counts in this one, so a failure only leaves Redis fuller."""
        self._may_scan = self._store.empty(epoch, waiting)
        self._emptied = True

    def catch_up(self, epoch: int, sources: Collection[int]) -> None:
        self.shed_claims.catch_up(epoch, self._pipeline.needed_since(sources), self._member.keep_alive)

    def while_loading(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for entry in entries:
            yield entry
            if not self._emptied and self.is_crowded():
                raise StoreFull("Redis has no room for all that is to be restored.")

    def while_judging(self, assignment: Assignment, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Put back what each batch needs of the shed claims, and end the transaction before Redis is full."""
        unwritten = 0  # bytes of states, which go to Redis only after the commit
        for batch in batches:
            candidates = batch.candidates
            for needed in filter(None, map(self.shed_claims.near, filter(None, (batch.best, candidates)))):
                self._store.put_back(assignment.epoch, needed)
            yield batch
            if candidates.readings:
                size = sum(map(len, candidates.keys)) + sum(map(len, filter(None, candidates.readings)))
                unwritten += self._store.bytes_needed(len(candidates.keys), size)
            self._was_crowded = self.is_crowded()
            if self._was_crowded or self.is_crowded(unwritten):
                return

    def between_transactions(self, assignment: Assignment) -> None:
        self.shed_claims.expire(self._pipeline.needed_since(assignment.catalog.partitions))
        was_crowded, self._was_crowded = self._was_crowded, False
        if was_crowded or self.is_crowded():
            raise Redo("Redis is near its memory limit")

    def warn_if_too_small(self) -> None:
        """Call this after a shed. A backlog needs no person, and a window that does not fit is worth telling."""
        usage = self.usage()
        if not usage.limit or not self._advice_is_due() or usage.share >= WAIT_AT:
            return
        census, now = self.shed_claims.census, now_ms(self._clock)
        if enough := enough_for_a_window(self._pipeline, census, usage, self._store.bytes_needed, now):
            log.warning("%s", self._publish(usage, enough, waiting=False))

    def _why_waiting(self, usage: Usage, loaded: bool) -> str:
        if not usage.limit:
            return "Redis is out of memory, and does not say how much it has. Give it more, and grant +info."
        if self._advice_is_due() or not self._advice:
            bytes_needed, waiting = self._store.bytes_needed, self._member.keep_alive
            self._pipeline.read_marks(waiting)
            enough = enough_to_go_on(self._pipeline, usage, loaded, bytes_needed, waiting)
            self._advice = self._publish(usage, enough, waiting=True)
        return self._advice + ("" if self._may_scan else " Or grant +scan, and workers free their own keys.")

    def _advice_is_due(self) -> bool:
        return self._clock.monotonic() - self._advised_at >= _ADVICE_INTERVAL_S

    def _publish(self, usage: Usage, enough: int, *, waiting: bool) -> str:
        """Leave the finding in Kafka for `status` and `check`, and return it in words. A size of 0 withdraws it."""
        settings = self._pipeline.settings
        shortage = Shortage(at=now_ms(self._clock), enough=enough, waiting=waiting, redis_memory=settings.redis_memory)
        self._pipeline.ledger.write_shortage(shortage)
        self._advised_at, self._advice = self._clock.monotonic(), ""
        return describe_shortage(settings, shortage, usage)
