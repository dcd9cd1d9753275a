"""What the tables hold of a record's value and of the headers that firstseen added."""

from xxhash import xxh3_64_intdigest

from firstseen.model import headers
from firstseen.model.records import Headers


def body_of(value: bytes | None) -> int:
    return -1 if value is None else xxh3_64_intdigest(value) >> 1


def named_place(own: Headers) -> tuple[str, int, int] | tuple[None, None, None]:
    return headers.named_place(own) or (None, None, None)
