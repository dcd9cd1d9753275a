"""Keeping Redis below its memory limit, by shedding the pipeline's keys. Workers wait only if other data fills it."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator

from firstseen.errors import SettingsError, Unavailable
from firstseen.model.memory import LOADS_UNDER_WAY, SHED_AT, WAIT_AT, Usage, require_visible_evictions
from firstseen.stream.entries import Entry
from firstseen.stream.journal.formats import Shortage
from firstseen.stream.journal.ledger import Waiting
from firstseen.stream.journal.shedding import describe_shortage, last_shed
from firstseen.stream.ports import Clock, Status, Store, now_ms
from firstseen.stream.signals import Redo, StoreFull
from firstseen.stream.worker.assignment import Assignment
from firstseen.stream.worker.batch import Batch
from firstseen.stream.worker.judge import MOST_AHEAD
from firstseen.stream.worker.member import Member
from firstseen.stream.worker.memory.shed_claims import ShedClaims
from firstseen.stream.worker.memory.shortage import enough_for_a_window
from firstseen.stream.worker.mode import WorkerMode
from firstseen.stream.worker.notices import log
from firstseen.stream.worker.pipeline import Pipeline

_ADVICE_INTERVAL_S = 60


class Shedder:
    def __init__(self, pipeline: Pipeline, mode: WorkerMode, store: Store, member: Member, clock: Clock) -> None:
        self._pipeline, self._store, self._member, self._clock = pipeline, store, member, clock
        self.shed_claims = ShedClaims(pipeline, mode.shed_index, mode.ignored_entries)
        self._last_shed = 0
        self._others_share = 0.0
        """The least share of the limit that was in use since the last shed. That much is not this pipeline's."""
        self._emptied = False
        """Whether this worker has shed, and Redis has had neither room nor new keys since."""
        self._work_when_emptied: object = None
        self._refused_in = -1  # an epoch
        self._was_crowded = False
        self._may_scan = True
        self._advised_at, self._advice = float("-inf"), ""

    def usage(self) -> Usage:
        """As of Redis's last reply."""
        usage = Usage.of(self._store.memory(), self._pipeline.settings.redis_memory)
        self._others_share = min(self._others_share, usage.share)
        return usage

    def is_crowded(self, coming_bytes: int = 0) -> bool:
        """Whether it is time to shed. Beside much other data, that is halfway between its share and the most."""
        usage = self.usage()
        share = usage._replace(used=usage.used + coming_bytes // usage.servers).share
        return share >= min(max(SHED_AT, (self._others_share + WAIT_AT) / 2), WAIT_AT)

    def note_refusal(self, epoch: int) -> None:
        self._refused_in = epoch

    def must_shed(self, status: Status, newest: int, ready: bool) -> bool:
        """Raises `Unavailable` where Redis has no room and shedding would make none, or could evict keys unseen."""
        require_visible_evictions(self._store.memory(), self._pipeline.settings.redis_never_evicts)
        usage = self.usage()
        if self._pipeline.settings.redis_memory and not usage.used:
            raise SettingsError(
                "Redis does not say how much memory it uses, so --redis-memory cannot be kept to. "
                "Grant +info, or leave the setting out, as you must on Kvrocks."
            )
        if (shed := last_shed(self._pipeline.ledger, newest)) != self._last_shed and ready:
            self._last_shed, self._others_share = shed, usage.share
        # With no figures, a refused batch is the only sign: there may still be room for the small write that is tried.
        refused = self._refused_in == newest and not usage.used
        exhausted = not self._is_writable() or refused or usage.share >= WAIT_AT
        self._emptied &= exhausted and not (ready and self._has_new_keys(status))
        if self._emptied:
            raise Unavailable(self._why_waiting(usage))
        if self._advice:
            self._publish(usage, 0, waiting=False)
            self._advised_at = float("-inf")
        return exhausted or self.is_crowded()

    def _has_new_keys(self, status: Status) -> bool:
        """Another worker may have found room for a moment and filled it, so that a second shed would help."""
        work = status.judged, {source: progress.offset for source, progress in status.progress.items()}
        self._work_when_emptied = self._work_when_emptied or work
        return work != self._work_when_emptied

    def _is_writable(self) -> bool:
        try:
            self._store.check_writable()
        except StoreFull:
            return False
        return True

    def empty(self, epoch: int, waiting: Waiting) -> None:
        """Delete what earlier epochs left. None of it counts in this one, so a failure only leaves Redis fuller."""
        self._may_scan = self._store.empty(epoch, waiting)
        self._emptied, self._work_when_emptied = True, None

    def catch_up(self, epoch: int, sources: Collection[int]) -> None:
        self.shed_claims.catch_up(epoch, self._pipeline.needed_since(sources), self._member.keep_alive)

    def while_loading(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        unanswered: deque[int] = deque(maxlen=LOADS_UNDER_WAY)  # bytes that Redis's last reply does not show
        for entry in entries:
            yield entry
            unanswered.append(self._store.bytes_needed(len(entry.values), sum(map(len, entry.keys))))
            if not self._emptied and self.is_crowded(sum(unanswered)):
                raise StoreFull("Redis has no room for all that is to be restored.")

    def while_judging(self, assignment: Assignment, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Rule *look-up*: give each batch the shed keys that it needs. End the transaction before Redis is full."""
        unwritten = 0  # bytes of states, which go to Redis only after the commit
        unanswered: deque[int] = deque(maxlen=MOST_AHEAD)  # as while loading
        caught_up = min((mark.caught_up for mark in assignment.marks.values()), default=0)
        for batch in batches:
            candidates = batch.candidates
            for records in filter(None, (batch.best, candidates)):
                if needed := self.shed_claims.index.look_up(records, caught_up):
                    self._store.put_back(assignment.epoch, needed)
            yield batch
            size = sum(map(len, candidates.keys)) + sum(map(len, filter(None, candidates.readings)))
            coming = self._store.bytes_needed(len(candidates.keys), size)
            if candidates.readings:
                unwritten += coming
            else:
                unanswered.append(coming)
            self._was_crowded = self.is_crowded()
            if self._was_crowded or self.is_crowded(unwritten + sum(unanswered)):
                return

    def between_transactions(self, assignment: Assignment) -> None:
        self.shed_claims.expire(self._pipeline.needed_since(assignment.catalog.partitions))
        was_crowded, self._was_crowded = self._was_crowded, False
        if was_crowded or self.is_crowded():
            raise Redo("Redis is near its memory limit")

    def warn_if_too_small(self) -> None:
        """Call this after a shed. A backlog needs no person, but a window that does not fit is worth telling."""
        usage = self.usage()
        if not usage.limit or not self._advice_is_due() or usage.share >= WAIT_AT:
            return
        index, now = self.shed_claims.index, now_ms(self._clock)
        if enough := enough_for_a_window(
            self._pipeline, index.census, len(index), usage, self._store.bytes_needed, now
        ):
            log.warning("%s", self._publish(usage, enough, waiting=False))

    def _why_waiting(self, usage: Usage) -> str:
        if not usage.limit:
            return "Redis is out of memory, and does not say how much it has. Give it more, and grant +info."
        if self._advice_is_due() or not self._advice:
            self._advice = self._publish(usage, int(usage.used / SHED_AT), waiting=True)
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
