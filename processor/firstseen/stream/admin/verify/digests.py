"""What the tables hold of a record's value and of the headers that firstseen added."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from xxhash import xxh3_64_intdigest

from firstseen.model import headers
from firstseen.model.records import Headers


def digests(texts: Sequence[bytes | None], null: int | None = -1) -> list[Any]:
    """63 bits of each text, which is what SQLite holds of a number that is not negative."""
    if None in texts:
        return [null if text is None else xxh3_64_intdigest(text) >> 1 for text in texts]
    hashes = np.fromiter(map(xxh3_64_intdigest, cast(Sequence[bytes], texts)), np.uint64, len(texts))
    return cast(list[int], (hashes >> np.uint64(1)).tolist())


def named_place(own: Headers) -> tuple[str, int, int] | tuple[None, None, None]:
    return headers.named_place(own) or (None, None, None)


def named_timestamp(own: Headers) -> int | None:
    """The timestamp that a dead letter had in the input."""
    given = dict(own).get(headers.TIMESTAMP) or b""
    return int(given) if given.removeprefix(b"-").isdigit() and len(given) < 19 else None
