"""The claims of an input that has an end, packed in arrays. None expires, and no key costs a Python object."""

from collections.abc import Mapping, Sequence
from itertools import compress
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from firstseen.batch.engine.digests import DigestTable, Numbers, digests_of
from firstseen.batch.engine.state import Slot

Matrix = NDArray[np.uint8]
"""Values of one length, each a row of bytes."""

_WIDTH_MAX = 128
_SPREAD = 0x2545F4914F6CDD1D  # odd, so that a key's buckets have different digests, far apart


class PackedState:
    """Values lie end to end, in the order of their slots' numbers, each behind a byte for its length.

    The longest of the first values sets the room for each, which is at least `least_bytes`. The rare one that needs
    more goes to a dict.
    """

    def __init__(self, least_bytes: int = 1) -> None:
        self._least_bytes = least_bytes
        self._table = DigestTable()
        self._width = 0
        self._cells = bytearray()
        self._long: dict[int, bytes] = {}

    def find(self, keys: Sequence[bytes], buckets: Sequence[int], steps: Sequence[int]) -> dict[Slot, bytes]:
        found: dict[Slot, bytes] = {}
        if not self._width:
            return found
        digests, own = (
            digests_of(keys),
            np.fromiter(buckets, np.int64, len(buckets)) if any(buckets) else np.zeros(len(keys), np.int64),
        )
        for step in steps:
            numbers = self._table.find(in_buckets(digests, own + step))
            held = numbers != 0
            slots = zip(compress(keys, held.tobytes()), (own[held] + step).tolist())
            found.update(zip(slots, self._read(numbers[held])))
        return found

    def save(self, values: Mapping[Slot, bytes]) -> None:
        if not values:
            return
        buckets = np.fromiter(map(itemgetter(1), values), np.int64, len(values))
        numbers, new = self._table.add(in_buckets(digests_of(list(map(itemgetter(0), values))), buckets))
        self._write(numbers, list(values.values()), int(np.count_nonzero(new)))

    # These take slots as digests that differ from each other, and work on a whole batch with no loop of Python's.

    def numbers_of(self, slots: Numbers) -> Numbers:
        """Return the number of each slot, or 0 for an empty one."""
        return self._table.find(slots)

    def fill(self, slots: Numbers, values: Matrix) -> tuple[Numbers, NDArray[np.bool_]]:
        """Put each value in its slot unless that holds one. Return the slots' numbers, and which were empty."""
        numbers, new = self._table.add(slots)
        length = values.shape[1]
        self._width = self._width or min(max(length, self._least_bytes), _WIDTH_MAX)
        if length > self._width:
            self._write(numbers[new], as_bytes(values[new]), int(np.count_nonzero(new)))
        else:
            cells = np.zeros((np.count_nonzero(new), self._width + 1), np.uint8)
            cells[:, 0], cells[:, 1 : length + 1] = length, values.compress(new, axis=0)
            self._cells += cells.tobytes()
        return numbers, new

    def beginnings(self, numbers: Numbers, length: int) -> tuple[Matrix, Numbers]:
        """Return the first bytes of these slots' values, and each value's length, or 0 if it is among the long ones."""
        cells = np.frombuffer(self._cells, np.uint8).reshape(-1, self._width + 1).take(numbers - 1, axis=0)
        found = np.zeros((len(numbers), length), np.uint8)
        found[:, : self._width] = cells[:, 1 : length + 1]
        return found, cells[:, 0].astype(np.int64) * (cells[:, 0] <= self._width)

    def _write(self, numbers: Numbers, contents: list[bytes], new: int) -> None:
        lengths = np.fromiter(map(len, contents), np.int64, len(contents))
        self._width = width = self._width or int(np.clip(lengths.max(), self._least_bytes, _WIDTH_MAX))
        self._cells += bytes((width + 1) * new)
        cells = self._view()
        cells["length"][numbers - 1] = np.minimum(lengths, width + 1)
        cells["value"][numbers - 1] = np.array(contents, f"S{width}").view(f"V{width}")
        self._long.update((int(numbers[at]), contents[at]) for at in np.flatnonzero(lengths > width).tolist())

    def _read(self, numbers: Numbers) -> list[bytes]:
        cells = self._view()[numbers - 1]
        values: list[bytes] = cells["value"].tolist()
        for at in np.flatnonzero(cells["length"] != self._width).tolist():
            length = int(cells["length"][at])
            values[at] = values[at][:length] if length < self._width else self._long[int(numbers[at])]
        return values

    def _view(self) -> "np.ndarray[tuple[int, ...], np.dtype[np.void]]":
        """The cells as an array. They cannot grow while a reference to it exists."""
        return np.frombuffer(self._cells, np.dtype([("length", "u1"), ("value", f"V{self._width}")]))


def in_buckets(digests: Numbers, buckets: Numbers) -> Numbers:
    """Turn the digests of keys into those of their slots. Bucket 0 changes nothing."""
    return digests + (buckets * _SPREAD)[:, None]


def as_matrix(values: Sequence[bytes]) -> Matrix:
    return np.frombuffer(b"".join(values), np.uint8).reshape(len(values), -1)


def as_bytes(values: Matrix) -> list[bytes]:
    rows: list[bytes] = np.ascontiguousarray(values).view(f"V{values.shape[1]}")[:, 0].tolist()
    return rows
