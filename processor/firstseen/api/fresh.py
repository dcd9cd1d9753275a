"""The messages that `Deduplicator.unique` lets through."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import length_hint
from typing import Any, TypeVar

T = TypeVar("T")


class Fresh(list[T]):
    """The messages of a batch that are not copies, in order.

    It notes which messages the caller takes from it, so that those left over by a `break` or a slice claim no key.
    """

    def __init__(self, messages: Iterable[T], conflicts: list[T]) -> None:
        super().__init__(messages)
        self._conflicts = conflicts
        self._count = len(self)
        self._taken: list[list[T]] = []
        self._loops: list[tuple[list[T], Iterator[T]]] = []
        self.conflicts_were_read = False

    @property
    def conflicts(self) -> list[T]:
        """The messages that were left out though their content differs from that of the first with their key."""
        self.conflicts_were_read = True
        return self._conflicts

    def taken(self) -> set[int] | None:
        """The `id` of each message that the caller took. None stands for all, as when it used the list as a whole."""
        if not (self._taken or self._loops):
            return None
        taken = list(chain.from_iterable(self._taken))
        for messages, iterator in self._loops:
            reached = len(messages) - length_hint(iterator)
            if reached == len(messages) == self._count:
                return None
            taken += messages[:reached]
        return set(map(id, taken))

    def __iter__(self) -> Iterator[T]:
        return self._loop_over(self.copy())

    def __reversed__(self) -> Iterator[T]:
        return self._loop_over(self.copy()[::-1])

    def __getitem__(self, at: Any) -> Any:
        found = super().__getitem__(at)
        self._taken.append(found.copy() if isinstance(at, slice) else [found])
        return found

    def pop(self, at: Any = -1) -> T:
        self._taken.append([message := super().pop(at)])
        return message

    def _loop_over(self, messages: list[T]) -> Iterator[T]:
        """A list's own iterator says afterwards how far it got, so the caller's loop runs none of our code."""
        self._loops.append((messages, iterator := iter(messages)))
        return iterator
