"""The rows of a table as documents, held as columns that are read only once something asks for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec

from firstseen.identity.structs import Structs
from firstseen.identity.values import MISSING, canonical_all, pack_exact

_pack = msgspec.msgpack.Encoder(order="deterministic", enc_hook=pack_exact).encode


class Columns(Structs):
    """`read` returns the columns that have the given names. Iterating yields a new dict for each row."""

    def __init__(self, count: int, names: Sequence[str], read: Callable[[list[str]], list[list[Any]]]) -> None:
        super().__init__(repeat(None, count), {})
        self._names, self._read = dict.fromkeys(names), read
        self._columns: dict[str, list[Any]] = {}

    def __iter__(self) -> Iterator[Any]:
        return iter(self.as_dicts())

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.as_dicts()[index]
        return {name: column[index] for name, column in zip(self._names, self.members(list(self._names)))}

    def copy(self) -> "Columns":
        """Return the same rows, to be changed without changing these."""
        return Columns(len(self), list(self._names), self.members)

    def members(self, names: list[str]) -> list[list[Any]]:
        if unread := [name for name in names if name not in self._columns]:
            self._columns.update(zip(unread, self._read(unread)))
        return list(map(self._columns.__getitem__, names))

    def member(self, name: str | int) -> list[Any]:
        return self.members([str(name)])[0] if name in self._names else [MISSING] * len(self)

    def remove(self, name: str | int) -> None:
        self._names.pop(str(name), None)

    def change(self, name: str | int, change: Callable[[Any], Any]) -> None:
        if name in self._names:
            self._columns[str(name)] = list(map(change, self.member(name)))

    def canonical(self) -> list[bytes]:
        names = sorted(self._names)
        with suppress(ValueError, TypeError, OverflowError):  # Some names and values do not fit a struct.
            return list(map(_pack, map(_struct_with(tuple(names)), *self.members(names))))
        return canonical_all(self.as_dicts())

    def as_dicts(self) -> list[Any]:
        names = list(self._names)
        rows = zip(*self.members(names)) if names else repeat((), len(self))
        return list(map(dict, map(zip, repeat(names), rows)))


@lru_cache(maxsize=8)
def _struct_with(names: tuple[str, ...]) -> Any:
    attributes = {f"member{number}": name for number, name in enumerate(names)}
    return msgspec.defstruct("Row", list(attributes), rename=attributes, gc=False)
