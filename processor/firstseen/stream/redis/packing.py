"""Spelling commands in Redis's protocol. With thousands of arguments, redis-py takes several times as long."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class Names(NamedTuple):
    """Stands in a command for many arguments: each of the keys, behind the prefix."""

    prefix: bytes
    keys: Sequence[bytes]


class Packer:
    """A `command_packer` for redis-py's connections."""

    def pack(self, name: str, *arguments: Any) -> list[bytes]:
        count, pieces = 0, []
        for word in (*name.split(), *arguments):
            if type(word) is Names:
                count += len(word.keys)
                pieces += _spell(*word)
            else:
                count += 1
                text = word if type(word) is bytes else str(word).encode()
                pieces += b"\r\n$%d\r\n" % len(text), text
        return [b"".join([b"*%d" % count, *pieces, b"\r\n"])]


def _spell(prefix: bytes, keys: Sequence[bytes]) -> list[bytes]:
    fronts = {size: b"\r\n$%d\r\n%b" % (len(prefix) + size, prefix) for size in set(map(len, keys))}
    if len(fronts) == 1:
        [front] = fronts.values()
        return [front, front.join(keys)]
    pieces = [*keys, *keys]
    pieces[::2], pieces[1::2] = map(fronts.__getitem__, map(len, keys)), keys
    return pieces
