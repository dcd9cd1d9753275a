"""The window rule of mode `first`: a record is a duplicate if a record with its key was kept less than a window away.

The Lua scripts apply the same rule inside Redis, and a property test holds each of them to these functions. `verify`
does not use them, so that it would notice a mistake here.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, overload

from numpy.typing import NDArray

from firstseen.model.claims import POSITION_BYTES, time_of

_Timed = TypeVar("_Timed", bound=tuple[Any, ...])


@overload
def within_window(time: int, other: int, window_ms: int) -> bool: ...
@overload
def within_window(time: NDArray[Any], other: NDArray[Any], window_ms: int) -> NDArray[Any]: ...
def within_window(time: Any, other: Any, window_ms: int) -> Any:
    """Whether two record times are less than a window apart, in either direction. Arrays are compared in pairs."""
    return abs(time - other) < window_ms


def near_in_time(ordered: Sequence[_Timed], time: int, window_ms: int) -> Sequence[_Timed]:
    """Those of the items that are within a window of this time. Each begins with its time, and they are sorted."""

    def side(item: _Timed) -> int:
        return 0 if within_window(item[0], time, window_ms) else -1 if item[0] < time else 1

    return ordered[bisect_left(ordered, 0, key=side) : bisect_left(ordered, 1, key=side)]


def is_own(packed: bytes, claim: bytes) -> bool:
    """Rule *owner*: whether the claim was made by this very record, which is therefore being delivered again."""
    return packed[:POSITION_BYTES] == claim[:POSITION_BYTES]


def original_among(claims: Iterable[bytes], packed: bytes, time: int, window_ms: int) -> bytes | None:
    """Return the claim, among those of its key, that a record is dropped against. None means that it is kept.

    A record that finds its own claim is kept whatever else it finds, since its first delivery may never have been
    published.
    """
    original = None
    for claim in claims:
        if is_own(packed, claim):
            return None
        if original is None and within_window(time_of(claim), time, window_ms):
            original = claim
    return original
