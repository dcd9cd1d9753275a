"""The records of the journal. Each kind of entry is a class here, and all of them are stored formats.

Entries hold logical keys and never Redis's key names, so any store can be built from them.
`firstseen.stream.journal.replay` says which of them count, and in what order.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Protocol, Self, TypeVar

import msgspec

from firstseen.model.claims import CLAIM_BYTES
from firstseen.model.copies import COPY_BYTES, original_of
from firstseen.model.stored import Stored, encode
from firstseen.rules.barriers import BARRIER_BYTES
from firstseen.rules.changes import READING_AT

_MOST_BYTES = 512 * 1024  # half of Kafka's default size limit

_Result = TypeVar("_Result", covariant=True)


class Index(Protocol[_Result]):
    """Whatever is built from the journal: Redis, or a worker's own index of the keys that were shed from Redis."""

    def add_claims(self, entry: "Claims") -> _Result: ...
    def add_copies(self, entry: "Copies") -> _Result: ...
    def add_states(self, entry: "States") -> _Result: ...
    def add_barriers(self, entry: "Barriers") -> _Result: ...
    def delete(self, keys: Sequence[bytes]) -> _Result: ...


class Entry(Stored, kw_only=True, tag_field="kind"):
    """What all kinds of entry share."""

    value_bytes: ClassVar[int] = CLAIM_BYTES
    replaces_earlier: ClassVar[bool] = False
    """Whether the earlier entries of its keys no longer count after it."""

    keys: list[bytes]
    values: list[bytes] = msgspec.field(default_factory=list, name="rows")
    """For each key, its claim, copy, state or barrier."""

    epoch: int
    at: int
    """Redis's clock in milliseconds. It is the Kafka timestamp too, by which the journal is trimmed."""

    borrowed: bool = False
    """Whether its claims belong to records that another transaction has yet to commit. See `modes.first`."""

    attempt: str = ""
    """The creation or rebuild that wrote it ahead of its epoch. It counts only if that attempt succeeded."""

    snapshot: str = ""
    """The snapshot that it belongs to. It counts only while the last trim names that one."""

    def apply_to(self, index: Index[_Result]) -> _Result:
        raise NotImplementedError

    def is_well_formed(self) -> bool:
        return len(self.values) == len(self.keys) and set(map(len, self.values)) <= {self.value_bytes}

    @property
    def follows_its_epoch(self) -> bool:
        """Whether it lies behind every committed entry of the epochs before its own, as a transaction's entries do."""
        return not self.snapshot

    @property
    def commits_with_its_records(self) -> bool:
        """Whether a Redis that has a mark is sure to have its values for the records below that mark too."""
        return False

    @property
    def depends_on_earlier(self) -> bool:
        """Whether all earlier entries must have been applied before it is."""
        return self.borrowed

    def published(self) -> Iterable[bytes]:
        """The claims of the records that it shows to have been published."""
        return () if self.borrowed else filter(None, self.values)

    def as_warm_up(self) -> "Entry":
        """Return the entry as it is written for records from before the pipeline's start, which count as published."""
        return self

    def only(self, indexes: Sequence[int]) -> Self:
        """Return the entry with just these of its keys."""
        keys, values = (
            [self.keys[index] for index in indexes],
            self.values and [self.values[index] for index in indexes],
        )
        return msgspec.structs.replace(self, keys=keys, values=values)

    def split_borrowed(self, borrowed: Sequence[bool]) -> Iterator[Self]:
        """Part the entry by which of its keys are borrowed."""
        flags = sorted(set(borrowed))
        for flag in flags:
            part = self.only([at for at, own in enumerate(borrowed) if own == flag]) if len(flags) > 1 else self
            yield msgspec.structs.replace(part, borrowed=flag)

    def encode_split(self) -> Iterator[bytes]:
        """Encode the entry as one record or, where it is too large, as several."""
        encoded, count = encode(self), len(self.keys)
        if len(encoded) <= _MOST_BYTES or count < 2:
            yield encoded
            return
        for half in (range(count // 2), range(count // 2, count)):
            yield from self.only(half).encode_split()


class Claims(Entry, tag="claims", kw_only=True):
    """The claims of kept records. Borrowed ones were not made by the batch: it only dropped records against them."""

    @classmethod
    def borrowing(cls, claims: Iterable[tuple[bytes, bytes]]) -> "Claims":
        """Each comes with its key behind it. A store adds borrowed claims beside all that their keys have."""
        values, keys = map(list, zip(*sorted(claims)))
        return cls(epoch=0, at=0, keys=keys, values=values, borrowed=True)

    def apply_to(self, index: Index[_Result]) -> _Result:
        return index.add_claims(self)

    @property
    def commits_with_its_records(self) -> bool:
        return not self.borrowed

    def as_warm_up(self) -> "WarmUp":
        return WarmUp(**msgspec.structs.asdict(self))


class WarmUp(Claims, tag="warm-up", kw_only=True):
    """The claims of records from before the pipeline's start, which it did not publish itself."""

    @property
    def commits_with_its_records(self) -> bool:
        return False


class Copies(Entry, tag="copies", kw_only=True):
    """Under --sliding, dropped copies that prolong claims. They are borrowed if their originals may be uncommitted."""

    value_bytes = COPY_BYTES

    def apply_to(self, index: Index[_Result]) -> _Result:
        return index.add_copies(self)

    @property
    def commits_with_its_records(self) -> bool:
        return True

    def published(self) -> Iterable[bytes]:
        return map(original_of, super().published())


class States(Entry, tag="states", kw_only=True):
    """In mode `changes`, the last state of each entity that a batch has changed. It is empty after a tombstone."""

    replaces_earlier = True

    def apply_to(self, index: Index[_Result]) -> _Result:
        return index.add_states(self)

    def is_well_formed(self) -> bool:
        return len(self.values) == len(self.keys) and not any(
            0 < size <= READING_AT for size in set(map(len, self.values))
        )


class Barriers(Entry, tag="barriers", kw_only=True):
    """New barriers. Its keys are the names of their Kafka keys: see `firstseen.rules.barriers`."""

    value_bytes = BARRIER_BYTES

    def apply_to(self, index: Index[_Result]) -> _Result:
        return index.add_barriers(self)


class Forget(Entry, tag="forget", kw_only=True):
    """Keys that `firstseen forget` has deleted. It has no values, and is written outside any transaction."""

    replaces_earlier = True

    def apply_to(self, index: Index[_Result]) -> _Result:
        return index.delete(self.keys)

    def is_well_formed(self) -> bool:
        return not self.values

    @property
    def follows_its_epoch(self) -> bool:
        return False

    @property
    def depends_on_earlier(self) -> bool:
        return True


AnyEntry = Claims | WarmUp | Copies | States | Barriers | Forget
