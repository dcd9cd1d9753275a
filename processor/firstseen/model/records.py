"""A batch of records, and what identity makes of it. Both are held as columns, so that loops over them run in C."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

Headers = list[tuple[str, bytes | None]]
Rank = int | float | Decimal
_HEADER_BYTES = 200  # Python's objects for one header


@dataclass
class Records:
    """Records in the order they were read. Every column has one item for each record."""

    values: list[bytes | None] = field(default_factory=list)
    keys: list[bytes | None] = field(default_factory=list)
    headers: list[Headers | None] = field(default_factory=list)
    timestamps: list[int] = field(default_factory=list)  # milliseconds; -1 where a record has none
    topics: list[str] = field(default_factory=list)
    partitions: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def longest(self) -> int:
        """The size of the longest value. Ask only once the values are final."""
        return max(map(len, filter(None, self.values)), default=0)

    @cached_property
    def longest_key(self) -> int:
        return max(map(len, filter(None, self.keys)), default=0)

    @property
    def topic_names(self) -> set[str]:
        topics = self.topics
        return set(topics[:1] if topics and topics.count(topics[0]) == len(topics) else topics)  # counting is quicker

    def partition_stretches(self) -> Iterator[tuple[tuple[str, int], int, int]]:
        """Yield each unbroken stretch of one partition's records: the partition, its first index, and its end."""
        end = 0
        for topic, of_topic in groupby(self.topics):
            for number, stretch in groupby(self.partitions[end : end + len(list(of_topic))]):
                start, end = end, end + len(list(stretch))
                yield (topic, number), start, end

    def take(self, indexes: Sequence[int]) -> "Records":
        """Return the records at these indexes."""
        if len(indexes) < 2:  # `itemgetter` would not return a tuple
            return Records(*([column[index] for index in indexes] for column in self._columns()))
        return Records(*map(list, map(itemgetter(*indexes), self._columns())))

    def part(self, which: slice) -> "Records":
        return Records(*(column[which] for column in self._columns()))

    def cut(self, which: slice) -> "Records":
        """Remove these records, and return them."""
        part = self.part(which)
        for column in self._columns():
            del column[which]
        return part

    def extend(self, more: "Records") -> None:
        for column, added in zip(self._columns(), more._columns()):
            column += added

    def size(self) -> int:
        """About how many bytes of memory the values, keys and headers take."""
        headers = list(chain.from_iterable(filter(None, self.headers)))
        texts = chain(self.values, self.keys, chain.from_iterable(headers))
        return sum(map(len, filter(None, texts))) + _HEADER_BYTES * len(headers)

    def _columns(self) -> tuple[list[Any], ...]:
        return self.values, self.keys, self.headers, self.timestamps, self.topics, self.partitions, self.offsets

    def place(self, index: int) -> str:
        """Name one record as TOPIC:PARTITION:OFFSET, unless it has no offset, as a dict has none."""
        if self.offsets[index] < 0:
            return f"position {index + 1} of the batch"
        return f"{self.topics[index]}:{self.partitions[index]}:{self.offsets[index]}"


class Change(NamedTuple):
    """What a change-data-capture event says of itself, apart from its key."""

    operation: str
    """Debezium's `op`: `c` (insert), `u` (update), `d` (delete), `t` (truncate), `r` (snapshot), or else empty."""

    made_at: int
    """When the database made the change, which stays the same when it is sent again. Zero if it does not say."""

    connector: bytes
    position: bytes
    """Its MySQL transaction, or else its place in the database's log. Empty for a row of a snapshot."""

    binlog_file: bytes = b""
    binlog_position: int = 0
    """Within a MySQL transaction: its place on the server that sent it."""


@dataclass(slots=True)
class Identities:
    """The key, time and content of each record of a batch."""

    keys: list[bytes | None]
    """The logical key. None for a record with no usable key and, in mode `first`, for a tombstone.

    A binary-mode CloudEvent with a null value is an event that has no data, so it has its key.
    """

    times: list[int]
    """Milliseconds since 1970, within 2**52 of zero."""

    fingerprints: list[int]
    """32 bits of the compared payload, to tell a conflict from a true copy. Zero where there is none to compare."""

    readings: list[bytes | None] = field(default_factory=list)
    """Mode `changes` only: the compared value, never empty. None for a tombstone or a record with no key."""

    oddities: Counter[str] = field(default_factory=Counter)
    """How many records were odd in each way, such as `unparsable` or `time_fallback`."""

    warnings: dict[str, str] = field(default_factory=dict)
    """What the user should be told, once for each subject, such as that no record has a --compare field."""

    changes: Sequence[Change | None] = ()
    """Only for Debezium's records, under a preset. None for one that is no change, such as a tombstone."""

    excluded: Collection[int] = ()
    """The indexes of the records that --only leaves out. They have no key, and pass."""

    time_values: Sequence[object] = ()
    """With --time: what each record holds there, for a message or for `parse_nanoseconds`."""

    ranks: Sequence[Rank] = ()
    """Unless --keep is `first`: the greatest is the copy to keep. Only `last` takes the later of two equals."""

    def keyless(self, records: Records) -> list[int]:
        """The indexes of the records that should have a key and have none. Tombstones and excluded ones need none."""
        if all(self.keys):
            return []
        pairs = enumerate(zip(self.keys, records.values))
        return [at for at, (key, value) in pairs if key is None and value is not None and at not in self.excluded]
