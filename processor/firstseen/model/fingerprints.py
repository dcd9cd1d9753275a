"""The two kinds of fingerprint in a pipeline's claims. This is a stored format.

One is of a payload's parsed value, which every spelling shares. The other is of its bytes, which is quicker to make but
can only prove two payloads the same. The lowest bit tells them apart. Release 0.1.0 stored all 32 bits of the first
kind, so an odd fingerprint may be of either.
"""

import numpy as np
from numpy.typing import NDArray


def marked(fingerprints: NDArray[np.int64], *, of_bytes: bool) -> NDArray[np.int64]:
    """These fingerprints, as claims hold them."""
    return fingerprints & ~1 | of_bytes


def matches(stored: int, of_value: int, of_bytes: int) -> bool:
    """Whether a claim's fingerprint proves its record the same as one that has these two."""
    return stored in (of_value, of_value & ~1, of_bytes | 1)


def may_be_of_bytes(stored: int) -> bool:
    """If so and it does not match, only the claim's own record can tell a conflict from another spelling."""
    return bool(stored & 1)
