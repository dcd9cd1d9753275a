"""Uses a store the way a worker does, without Kafka."""

import secrets
from itertools import count
from typing import NamedTuple

from firstseen.identity import Identity
from firstseen.model.claims import Candidates, Claim
from firstseen.settings import Settings
from firstseen.stream.entries import Claims, Forget
from firstseen.stream.modes.store import open_store

KINDS = ["exact", "compact", "bloom"]
PRECISE = ["exact", "compact"]
W = 60_000
TAG = 7
_offsets = count()


class Sent(NamedTuple):
    key: bytes
    row: bytes
    time: int


def record(key, time=0, partition=0, offset=None, tag=TAG, fingerprint=0):
    offset = next(_offsets) if offset is None else offset
    return Sent(str(key).encode(), Claim(tag, partition, offset, time, fingerprint).packed, time)


def many(keys, time=0):
    return [record(key, time) for key in keys]


def candidates(records):
    return Candidates([r.key for r in records], [r.row for r in records], [r.time for r in records])


def claims(records, borrowed=False):
    batch = candidates(records)
    return Claims(epoch=0, at=0, keys=batch.keys, values=batch.claims, borrowed=borrowed)


def forgetting(*keys):
    return Forget(epoch=0, at=0, keys=[str(key).encode() for key in keys])


class Driver:
    def __init__(self, server, kind, namespace=None, **settings):
        self.server, self.epoch, self._deferred = server, 0, []
        self.namespace = namespace or f"t:{secrets.token_hex(3)}:".encode()
        defaults = {"mode": "changes"} if kind == "changes" else {"store": kind}
        if kind == "bloom":
            defaults["expected_keys"] = 1000
        self.settings = Settings(**{"key": "id", "window": W, "redis": server.url, **defaults, **settings})
        self.store = open_store(self.settings, Identity(self.settings), self.namespace)

    def now(self):
        return self.store.status().now

    def begin(self, until_ms=3_600_000):
        status = self.store.status()
        self.epoch = max(self.epoch, status.epoch or 0) + 1
        return self.store.begin(self.epoch, status.now + until_ms)

    def restore(self, *entries, progress=None):
        self.begin()
        self.store.load(self.epoch, entries)
        self.store.finish(self.epoch, progress or {}, 0)

    def expire_from_now_on(self):
        """Keep the epoch, but end the time after its restore in which no claim expires."""
        client = self.server.client()
        for prefix in self.store.session.prefixes:
            client.hset(prefix + b"e", "until", 1)

    def judge(self, *records, ranges=()):
        """Each duplicate's index and original. What was judged before, and not settled, stays uncommitted."""
        verdicts = self.store.judge(self.epoch, candidates(records), ranges)()
        self._deferred = [verdicts.deferred] if verdicts.deferred else []
        return verdicts.originals

    def kept(self, *records):
        dropped = self.judge(*records)
        return [each for index, each in enumerate(records) if index not in dropped]

    def settle(self, progress=None, lease=0):
        self.store.settle(self.epoch, [], progress or {}, lease, 0, self._deferred)
        self.store.confirm(self.epoch)()  # which waits for it
        self._deferred = []

    def commit(self, *records):
        """Judge and settle, and return the kept records."""
        kept = self.kept(*records)
        self.settle()
        return kept

    def delete(self, *keys):
        self.store.delete(self.epoch, forgetting(*keys).keys)

    def names(self):
        """The Redis keys of its claims."""
        link, epoch_keys = self.store.link, {prefix + b"e" for prefix in self.store.session.every_prefix()}
        pages = [page for node in link.nodes for page in link.scan(node, self.namespace + b"*")]
        return {name for page in pages for name in page} - epoch_keys

    def bytes_used(self):
        usage = self.store.link.call_each([(name, ("MEMORY", "USAGE", name, "SAMPLES", 0)) for name in self.names()])
        return sum(filter(None, usage))
