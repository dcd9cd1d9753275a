"""Reading an amount of memory, spelled as in redis.conf or as in Kubernetes."""

import re

from firstseen.settings.values import shown

_LEAST = 4 * 2**20
_SIZE = re.compile(r"(\d{1,15}(?:\.\d{1,3})?) ?(?:([kmgt])(b|ib?)?|b)?")


def memory_size(value: object) -> int | None:
    """As in Redis, `1g` is 1000³ bytes and `1gb` is 1024³."""
    if value is None:
        return None
    if not (match := _SIZE.fullmatch(str(value).strip().lower())):
        raise ValueError(f"{shown(value)} is not a size. Give one as for Redis's maxmemory, such as 500mb or 4gb")
    number, prefix, binary = match.groups()
    size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    if size < _LEAST:
        raise ValueError("must be at least 4mb, since it counts all that Redis uses. A bare number is in bytes")
    return size
