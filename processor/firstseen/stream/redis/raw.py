"""Removing any keys of a Redis by their names, except those that a pipeline relies on."""

import re
from collections.abc import Sequence

from redis.crc import key_slot

from firstseen.stream.redis.link import Command, Link
from firstseen.stream.redis.scanning import pages
from firstseen.stream.redis.scripts import Script, text_of

_PURGE = Script("purge", "allow-oom")
# What `shards.prefixes` makes, on one server and on a Cluster.
_PREFIXES = {False: re.compile(rb"[\w.-]+:[0-9a-f]{6}:"), True: re.compile(rb"[\w.-]+:[0-9a-f]{6}:\{[a-zA-Z]{2}\}")}


def unlink(link: Link, names: Sequence[bytes], *, really: bool) -> set[bytes]:
    """Remove keys, if `really`, and return those that are left alone because a pipeline's epoch vouches for them."""
    spared: set[bytes] = set()
    clustered = link.clustered
    for page in pages(names):
        plain: dict[int, list[bytes]] = {}
        guarded: dict[int, list[bytes]] = {}
        for name in page:
            slot = key_slot(name) if clustered else 0  # one command's keys must share a slot
            if prefix := _PREFIXES[clustered].match(name):
                guarded.setdefault(slot, []).extend((prefix[0] + b"e", name))
            elif really:
                plain.setdefault(slot, []).append(name)
        calls: list[tuple[bytes, Command]] = [
            (pairs[0], ("EVAL", text_of(_PURGE), len(pairs), *pairs, int(really))) for pairs in guarded.values()
        ]
        calls += [(keys[0], ("UNLINK", *keys)) for keys in plain.values()]
        spared.update(*link.call_each(calls)[: len(guarded)])
    return spared
