"""What a worker needs from Kafka, Redis and a clock.

Any call may raise `Unavailable`. None blocks for more than seconds, so that a worker keeps its place in its group.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from firstseen.model.claims import Candidates, Deferred, Verdicts
from firstseen.model.memory import Memory
from firstseen.model.records import Records
from firstseen.stream.entries import Entry

Partition = tuple[str, int]
_Answer = TypeVar("_Answer")


def topic_checksum(topic_id: str) -> int:
    """The 32 bits that stand for a topic in a claim. This is a stored format."""
    return zlib.crc32(topic_id.encode())


class Topic(NamedTuple):
    name: str
    id: str
    partitions: int


class Limits(NamedTuple):
    """What a topic refuses or changes."""

    max_bytes: int
    ahead_ms: int
    behind_ms: int
    compacted: bool = False
    log_append_time: bool = False  # LogAppendTime
    expires: bool = False


class Clock(Protocol):
    def monotonic(self) -> float: ...
    def time(self) -> float: ...
    def sleep(self, seconds: float, /) -> None: ...


def now_ms(clock: Clock) -> int:
    return int(clock.time() * 1000)


class Cluster(Protocol):
    """Kafka, outside any group or transaction."""

    def in_background(self, call: Callable[[], _Answer]) -> Callable[[], _Answer]:
        """Start a call that asks this cluster, and return a function that waits for what it returns or raises."""

    def topic_names(self) -> list[str]: ...

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        """Describe those of the topics that exist, as they are now."""

    def limits(self, names: Collection[str]) -> dict[str, Limits]: ...

    def provide(self, inputs: Collection[str]) -> None:
        """Create whatever is missing of the pipeline's internal topics, side topics and these inputs' outputs."""

    def offline(self, partitions: Collection[Partition]) -> set[Partition]:
        """Those of the partitions that have no leader. Asking for their offsets would raise."""

    def starts(self, partitions: Collection[Partition]) -> dict[Partition, int]: ...

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The ends of the logs, past any open transaction."""

    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        """The first offsets with this timestamp or a later one, or else the ends."""

    def read(self, partition: Partition, start: int, end: int) -> Iterator[Records]:
        """Yield the committed records from `start` up to `end`, and empty batches while a transaction is in the way."""

    def read_many(self, ranges: Mapping[Partition, tuple[int, int]]) -> Iterator[Records]:
        """Like `read`, for a start and an end of each of several partitions. A batch may mix their records."""

    def read_uncommitted(self, partition: Partition, start: int, end: int) -> Iterator[Records]:
        """Like `read`, with the records of open and aborted transactions too."""

    def append(self, topic: str, value: bytes, timestamp: int, key: bytes | None = None) -> int:
        """Write to partition 0 outside any transaction, and return the offset."""

    def trim(self, topic: str, offset: int) -> None:
        """Delete partition 0's records below the offset."""

    def members(self, group: str | None = None) -> int:
        """How many members a consumer group has: by default the pipeline's own."""

    def group_offsets(self, group: str | None = None) -> dict[Partition, int]: ...

    def close(self) -> None:
        """Free the clients that are idle. A later call makes new ones."""


class Membership(NamedTuple):
    version: int
    """Changes whenever a partition is assigned, revoked or lost, even if it came back."""

    partitions: frozenset[Partition]
    metadata: object
    """Lets the broker refuse the offsets of a member that has been replaced."""


class Group(Protocol):
    """A place in the consumer group. It decides who owns a partition, and reads nothing."""

    def subscribe(self, topics: Collection[str]) -> None: ...

    def poll(self) -> Membership:
        """Take part in any rebalance. Does not wait."""

    def committed(self, partitions: Collection[Partition]) -> dict[Partition, int] | None:
        """The group's offsets, where it has any. None while a transaction may still move one."""

    def close(self) -> None: ...


@dataclass(slots=True)
class Fetched:
    records: Records = field(default_factory=Records)
    positions: dict[Partition, int] = field(default_factory=dict)
    """The next offset of each partition that moved, which it also does over transaction markers."""

    more: bool = False
    """Whether more records were waiting."""

    oddities: Counter[str] = field(default_factory=Counter)


class Reader(Protocol):
    """Reads committed input from explicit offsets."""

    def seek(self, offsets: Mapping[Partition, int]) -> None:
        """Read just these partitions from now on, and forget whatever was fetched."""

    def select(self, offsets: Mapping[Partition, int]) -> None:
        """Like `seek`, but keep what was fetched of the partitions that already stand at these offsets."""

    def poll(self, timeout_s: float) -> Fetched:
        """Return what has arrived, waiting only if nothing has. Raises `Redo` where an offset no longer exists."""

    def close(self) -> None: ...


class Writer(Protocol):
    """A transactional producer. Each call from `write` to `commit` raises `Redo` once the transaction has failed."""

    timeout_s: float
    """After this long, the broker aborts a transaction."""

    def ready(self, topics: Collection[str], max_bytes: int) -> None:
        """End any transaction left under this id, and get ready for these topics, which take batches this large."""

    def fits(self, records: Records, index: int, max_bytes: int) -> bool:
        """Whether a record that is larger than the limit can be compressed to fit."""

    def compress_harder(self) -> None:
        """Get ready to write such a record. Raises `Redo` where that takes a new producer."""

    def write(self, records: Records, chosen: Sequence[bool] | None = None) -> None:
        """Produce records to their `topics` and `partitions`, where -1 means by key. Opens the transaction."""

    def write_internal(self, records: Records) -> None:
        """The same for the pipeline's own topics, which `flush_internal` waits for."""

    def send_offsets(self, offsets: Mapping[Partition, int], metadata: object) -> None:
        """Add the group's offsets. The broker refuses an old generation, and holds up a next owner until the end."""

    def flush(self) -> None: ...

    def flush_internal(self) -> None:
        """Return once Kafka has the internal records. The others are on their way, and `commit` waits for them."""

    def commit(self) -> None:
        """After an exception the outcome may be either. The marks tell which, once `ready` has returned."""

    def abort(self) -> None:
        """Give up the open transaction, if any. Never raises."""

    def close(self) -> None: ...


class Progress(NamedTuple):
    """The part of a mark that Redis has a copy of."""

    offset: int
    caught_up: int


@dataclass(slots=True)
class Status:
    """What Redis holds, and which server it is. Times are in milliseconds by its clock."""

    now: int
    server: str
    epoch: int | None = None
    """The epoch that it holds in full, or None with the cause in `loss`."""

    oldest_epoch: int = -1
    """The earliest epoch whose claims still count, since later ones kept them."""

    loss: str = ""
    identified: bool = True
    """Whether the server says who it is. If not, only the workers can tell whether it has lost writes."""

    ready: bool = False
    restorer_alive: bool = False
    restored_percent: int = 0
    expires: int | None = None
    """When the epoch's lease ends, if it does."""

    progress: dict[int, Progress] = field(default_factory=dict)  # by source
    judged: dict[int, int] = field(default_factory=dict)  # by source: the offset after the last one judged
    borrowed: dict[int, set[int]] = field(default_factory=dict)
    """By source, the offsets of the records that were undecided when a restore loaded their borrowed claims."""

    evicted: int = 0
    used_bytes: int = 0
    max_bytes: int = 0
    policy: str | None = None
    """The eviction policy, or None where the server does not tell."""


class OffsetRange(NamedTuple):
    """The offsets of one input partition that a call is about. `source` is its number, from `source_of`."""

    source: int
    start: int
    """Its committed offset, as this worker knows it."""

    end: int


class Receipt(msgspec.Struct, kw_only=True, frozen=True, array_like=True):
    """The calls to Redis that a transaction rests on. Marks hold it, so this is a stored format."""

    epoch: int
    worker: str
    calls: tuple[int, ...]
    """For each shard, the number of the worker's last call."""


class Checkpoint(NamedTuple):
    """How much of the journal a shard is sure to hold."""

    journal: int
    """It has applied every `forget` below this offset, and the claims of sources that it has no mark of."""

    offsets: Mapping[int, int]
    """By source, the offset of its copy of the mark. It holds the claims of the records below."""

    journal_by_source: Mapping[int, int]
    """By source, a journal offset below the claims of all other records."""

    barriers: Mapping[int, int]
    """By source, the offset of the last barrier that it was given, whether that was committed or not."""


class Begun(NamedTuple):
    """What a restore found in Redis when it began its epoch."""

    has_leftovers: bool
    """Whether old claims are left that a restore would not replace, as in shards that are no longer used."""

    lost: Sequence[int]
    """The shards that start empty."""

    kept: Mapping[int, Checkpoint]
    """The shards that keep their claims."""


class Judging(Protocol):
    """Redis, as a transaction uses it. A call that names an epoch raises `Redo` unless Redis still holds it."""

    def status(self) -> Status: ...

    def judge(self, epoch: int, candidates: Candidates, ranges: Sequence[OffsetRange]) -> Callable[[], Verdicts]:
        """Start judging, and return a function that waits for the verdicts.

        Several batches may be started. Call their functions in that order, and before any other use of the store.
        The store remembers nothing of a batch, so the caller may commit the batches up to any one and drop the rest.
        """

    def confirm(self, epoch: int) -> Callable[[], object]:
        """Ask whether Redis still holds the epoch. The function returned waits, and raises `Redo` if it does not."""

    def latest_barriers(self, epoch: int, names: Sequence[bytes], ranges: Sequence[OffsetRange]) -> dict[bytes, bytes]:
        """For each name that has any, its last barrier below the start of its source's range."""

    def add_barriers(self, epoch: int, barriers: Mapping[bytes, bytes], ranges: Sequence[OffsetRange], /) -> int:
        """Keep these barriers, by name, for as long as a claim. Returns Redis's time."""

    def settle(
        self,
        epoch: int,
        ranges: Sequence[OffsetRange],
        progress: Mapping[int, Progress],
        lease: int,
        journal_end: int,
        deferred: Sequence[Deferred],
    ) -> None:
        """After a commit, write what its verdicts deferred, copy the marks, and let the epoch live until `lease`.

        `journal_end` must have been read before the commit. This does not wait for Redis, so a later call raises
        any refusal.
        """

    def receipt(self, epoch: int) -> Receipt | None:
        """This worker's answered calls. None where the server says who it is."""

    def require_calls(self, epoch: int, receipts: Iterable[Receipt]) -> None:
        """Raise `Redo` unless Redis holds this worker's calls, and those that these receipts of the epoch name."""


class Restoring(Protocol):
    """Redis, as it is rebuilt. A call that names an epoch raises `Redo` unless Redis still holds it."""

    def status(self) -> Status: ...

    def reconnect(self) -> None:
        """Look the primary up afresh."""

    def check_writable(self) -> None:
        """Raise `Unavailable` if writes would be refused."""

    def begin(self, epoch: int, until: int, void: int, follows: int, shed: bool) -> Begun:
        """Start restoring a new epoch, whose claims live at least until then, on the server that `status` saw.

        It keeps the shards that it safely can, but none with claims from epoch `void` or earlier, and none that
        has missed epoch `follows`, the last in which anybody can have worked. `shed` says whether it or an earlier
        one has shed keys.
        """

    def empty(self, epoch: int, waiting: Callable[[], None]) -> bool:
        """Delete all claims, in an epoch that has just begun and kept none. False if Redis does not allow it."""

    def load(self, epoch: int, entries: Iterable[Entry], into: Collection[int]) -> int:
        """Apply journal entries to these shards, and count the claims. Borrowed claims come after all others."""

    def keep_restoring(self, epoch: int, percent: int) -> None:
        """Tell the waiting workers that the restorer lives, and how far it has come."""

    def finish(self, epoch: int, progress: Mapping[int, Progress], lease: int, journal_end: int) -> None:
        """Declare the epoch ready."""

    def bytes_needed(self, claims: int, key_bytes: int) -> int:
        """Estimate the memory for this many claims, whose logical keys are of this total size."""


class Shedding(Protocol):
    """Redis, as far as keeping it below its memory limit goes."""

    def memory(self) -> list[Memory]:
        """Each primary's figures as of its last reply. This makes no call."""

    def put_back(self, epoch: int, claims: Entry) -> None:
        """Add committed claims to a ready epoch. It may come between `judge` and its verdicts."""


class Store(Judging, Restoring, Shedding, Protocol):
    """Redis, as the index of the journal."""

    def close(self) -> None: ...
