"""What the tables hold of a record's value and of the headers that firstseen added."""

from xxhash import xxh3_64_intdigest

from firstseen.model import headers
from firstseen.model.records import Headers


def body_of(value: bytes | None) -> int:
    return -1 if value is None else xxh3_64_intdigest(value) >> 1


def named_place(own: Headers) -> tuple[str, int, int] | tuple[None, None, None]:
    last = dict(own)
    topic, partition, offset = (last.get(name) or b"" for name, _ in headers.place("", 0, 0))
    if not all(number.isdigit() and len(number) < 19 for number in (partition, offset)):
        return None, None, None
    return topic.decode(errors="replace"), int(partition), int(offset)
