"""Redis as a worker sees it: a session, and one way of holding keys, behind the port `Store`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from firstseen.model.claims import Candidates, Deferred, Verdicts
from firstseen.model.memory import Memory
from firstseen.stream.entries import Entry
from firstseen.stream.ports import Begun, OffsetRange, Progress, Receipt, Status
from firstseen.stream.redis import epochs
from firstseen.stream.redis.epoch_keys import READY, RESTORING
from firstseen.stream.redis.session import Call, Session, pack_ranges
from firstseen.stream.stores import barriers, loading
from firstseen.stream.stores.base import KeyStore


class RedisStore:
    """`firstseen.stream.ports` says what each method means."""

    def __init__(self, session: Session, keys: KeyStore) -> None:
        self.session, self.keys, self.link = session, keys, session.link

    def status(self) -> Status:
        return self.session.status()

    def judge(self, epoch: int, candidates: Candidates, ranges: Sequence[OffsetRange]) -> Callable[[], Verdicts]:
        return self.keys.judge(epoch, candidates, pack_ranges(ranges))

    def latest_barriers(self, epoch: int, names: Sequence[bytes], ranges: Sequence[OffsetRange]) -> dict[bytes, bytes]:
        return barriers.latest(self.session, epoch, names, {each.source: each.start for each in ranges})

    def add_barriers(self, epoch: int, new: Mapping[bytes, bytes], ranges: Sequence[OffsetRange], /) -> int:
        calls = barriers.adding(self.session, epoch, new, {each.source: each.start for each in ranges})
        return min(int(now) for (now,) in self.session.start(epoch, READY, calls)())

    def confirm(self, epoch: int) -> Callable[[], object]:
        """Rule *confirm-twice*: a restore begins in Redis too, in case a deposed leader answered for Kafka."""
        return self.session.start(epoch, READY, [Call(0, epochs.ALIVE, (), [100])])

    def receipt(self, epoch: int) -> Receipt | None:
        return self.session.receipt(epoch)

    def require_calls(self, epoch: int, receipts: Iterable[Receipt]) -> None:
        self.session.require_calls(epoch, receipts)

    def settle(
        self,
        epoch: int,
        ranges: Sequence[OffsetRange],
        progress: Mapping[int, Progress],
        lease: int,
        journal_end: int = 0,
        deferred: Sequence[Deferred] = (),
    ) -> None:
        settling = epochs.settling(self.session, progress, lease, journal_end)
        self.session.start_and_leave(epoch, self.keys.after_commit(epoch, settling, pack_ranges(ranges), deferred))

    def check_writable(self) -> None:
        self.session.check_writable()

    def begin(
        self, epoch: int, until: int, void: int | None = None, follows: int | None = None, shed: bool = False
    ) -> Begun:
        void, follows = epoch if void is None else void, epoch - 1 if follows is None else follows
        return epochs.begin(self.session, epoch, until, void, follows, shed)

    def empty(self, epoch: int, waiting: Callable[[], None]) -> bool:
        return epochs.empty(self.session, epoch, waiting)

    def load(self, epoch: int, entries: Iterable[Entry], into: Collection[int] | None = None) -> int:
        chosen = entries if into is None else loading.within(self.session, into, entries)
        return loading.load(self.session, self.keys, epoch, chosen)

    def keep_restoring(self, epoch: int, percent: int = 0) -> None:
        self.session.start(epoch, RESTORING, self.session.on_every_shard(epochs.ALIVE, percent))()

    def finish(self, epoch: int, progress: Mapping[int, Progress], lease: int, journal_end: int = 0) -> None:
        self.session.start(epoch, RESTORING, epochs.settling(self.session, progress, lease, journal_end))()

    def put_back(self, epoch: int, claims: Entry) -> None:
        for _ in self.keys.load(epoch, READY, claims):
            pass

    def delete(self, epoch: int, keys: Sequence[bytes]) -> None:
        self.keys.delete(epoch, READY, keys)

    @contextmanager
    def forgetting(self, epoch: int, journal_end: int) -> Iterator[None]:
        """Rule *forget-first*: around a `forget`'s entry and its deletions, hold every checkpoint below that entry."""
        self.session.start(epoch, READY, self.session.on_every_shard(epochs.FORGETTING, 1, journal_end))()
        yield
        self.session.start(epoch, READY, self.session.on_every_shard(epochs.FORGETTING, -1, journal_end))()

    def memory(self) -> list[Memory]:
        return self.session.memory()

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        return self.keys.bytes_needed(claims, key_bytes)

    def reconnect(self) -> None:
        self.link.close()

    def close(self) -> None:
        self.session.close()
