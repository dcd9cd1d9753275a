"""The messages that `Deduplicator.unique` lets through."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


class Fresh(list[T]):
    """The messages of a batch that are not copies, in order.

    It notes which are taken from it, so that those left over by a `break` or a slice claim nothing.
    """

    conflicts: list[T]
    """The messages that were left out though their content differs from that of the first with their key."""

    def __init__(self, messages: Iterable[T], conflicts: Iterable[T]) -> None:
        super().__init__(messages)
        self.conflicts = list(conflicts)
        self._taken: set[int] = set()

    def was_left(self, message: T) -> bool:
        """Whether others were taken, and this one was not."""
        return bool(self._taken) and id(message) not in self._taken

    def __iter__(self) -> Iterator[T]:
        return map(self._take, super().__iter__())

    def __reversed__(self) -> Iterator[T]:
        return map(self._take, super().__reversed__())

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        return list(map(self._take, found)) if isinstance(at, slice) else self._take(found)

    def pop(self, at: Any = -1) -> T:
        return self._take(super().pop(at))

    def _take(self, message: T) -> T:
        self._taken.add(id(message))
        return message
