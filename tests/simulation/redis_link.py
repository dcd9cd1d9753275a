"""A Redis deployment of fake servers, and the product's own `Link` with fake connections to it."""

from collections import deque
from contextlib import contextmanager
from functools import lru_cache
from unittest import mock

import hiredis
from redis import exceptions
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from firstseen.stream.redis import shards
from firstseen.stream.redis.discovery import Topology
from firstseen.stream.redis.link import Link
from firstseen.stream.redis.packing import Packer
from tests.simulation.redis_server import Server, needs_room, writes
from tests.simulation.scheduler import FULL, REFUSED, UNANSWERED

SHARDS = 3
_SLOTS_EACH = REDIS_CLUSTER_HASH_SLOTS // SHARDS + 1


@contextmanager
def few_shards():
    """Every commit calls every shard, and three have the same races as all of them."""
    tags = shards._hash_tags()
    chosen = tags[:: len(tags) // SHARDS]
    table = shards.table(1)[:3]
    with mock.patch.multiple(shards, _hash_tags=chosen.copy, table=lambda _: table):
        yield


@lru_cache(4096)
def range_of(key):
    return key_slot(key) // _SLOTS_EACH


@lru_cache
def _slots(owners):
    return {slot: ("fake", owners[slot // _SLOTS_EACH]) for slot in range(REDIS_CLUSTER_HASH_SLOTS)}


class Deployment:
    """One primary, or a Cluster of two. A node's number is its port."""

    def __init__(
        self, scheduler, *, clustered=False, identity="shown", evicts=False, proxied=False, hides_shards=False,
        memory=None, most_skew_ms=0,
    ):  # fmt: skip
        self.scheduler, self.clustered, self.identity, self.evicts = scheduler, clustered, identity, evicts
        self.proxied = proxied
        """Whether connections outlive a failover."""
        self.hides_shards = hides_shards
        """Whether the one address asks for hash tags, as a proxy in front of several shards does."""
        self.memory, self._most_skew_ms = memory, most_skew_ms
        self.primaries = {node: self.new_server() for node in ((1, 2) if clustered else (1,))}
        self.deposed = {}  # by node: an old primary that some new connections still reach
        self.owners = [1, 2, 1]  # of each range of slots
        self.down_until = 0.0
        self.replies_to_lose = 0

    def new_server(self, data=(), **more):
        skew_ms = self.scheduler.rng.randint(0, self._most_skew_ms)
        more |= {"identity": self.identity, "evicts": self.evicts, "memory": self.memory}
        return Server(self.scheduler, data, skew_ms=skew_ms, **more)

    def link(self, process):
        link = Link("redis://fake:1")
        # The address is frozen, and makes every connection that the link uses.
        object.__setattr__(link.address, "connection", lambda node, *_, **__: _Connection(self, process, node[1]))
        link.discovery.find = lambda: self._topology(process)
        return link

    def _topology(self, process):
        process.call("discover")
        if not self.clustered:
            return Topology([("fake", 1)], proxied=self.hides_shards)
        return Topology([("fake", owner) for owner in sorted(set(self.owners))], _slots(tuple(self.owners)))

    def answer(self, node, server, command):
        if command[:2] == [b"CLUSTER", b"NODES"]:
            lines = (b"id address master - 0 0 0 connected" + b" 0" * (each in self.owners) for each in self.primaries)
            return b"\n".join(lines)
        if command[:2] == [b"CLUSTER", b"COUNTKEYSINSLOT"]:
            return sum(key_slot(key) == int(command[2]) for key in server.data)
        if self.clustered and command[0] == b"EVAL":
            [held] = set(map(range_of, command[3 : 3 + int(command[2])]))
            if self.owners[held] != node:
                raise exceptions.MovedError(f"{held * _SLOTS_EACH} fake:{self.owners[held]}")
        return server.execute(*command)


def _ways_to_fail(command):
    """INFO only follows other commands, so its failure is the same as the loss of their replies."""
    if command[0] == b"INFO":
        return ()
    return (REFUSED, *[UNANSWERED] * writes(command), *[FULL] * needs_room(command))


class _Connection:
    """What `Link` uses of redis-py's. The commands of one send run one by one, and others may come between them."""

    def __init__(self, deployment, process, node):
        self._deployment, self._process, self._node = deployment, process, node
        self._scheduler = deployment.scheduler
        self._server = None
        self._packed, self._replies = [], deque()

    def connect(self):
        deployment = self._deployment
        if self._process.call("connect", (REFUSED,)) or self._scheduler.now < deployment.down_until:
            raise exceptions.ConnectionError("Connection refused")
        misled = self._node in deployment.deposed and self._scheduler.rng.random() < 0.5
        self._server = (deployment.deposed if misled else deployment.primaries)[self._node]

    def disconnect(self):
        self._server = None

    def pack_command(self, *command):
        parser = hiredis.Reader()
        parser.feed(b"".join(Packer().pack(*command)))
        self._packed.append(parser.gets())
        return []

    def send_packed_command(self, *_, **__):
        commands, self._packed = self._packed, []
        if self._server is None:
            self.connect()
        for command in commands:
            failure = self._process.call("redis", _ways_to_fail(command))
            if self._deployment.proxied and not self._server.running:
                self._server = self._deployment.primaries[self._node]
            if failure == REFUSED or not self._server.running or self._scheduler.now < self._deployment.down_until:
                self._replies.append(exceptions.ConnectionError("Connection closed by server"))
                return
            if self._deployment.replies_to_lose:
                self._deployment.replies_to_lose -= 1
                # The client has given up, and the command runs all the same: now, or a good while later.
                delay = self._scheduler.rng.choice((0, self._scheduler.rng.uniform(0, 3)))
                self._scheduler.after(delay, self._run, self._server, command)
                self._replies.append(exceptions.TimeoutError("Timeout reading from socket"))
                return
            reply = exceptions.OutOfMemoryError() if failure == FULL else self._run(self._server, command)
            if failure == UNANSWERED or not self._server.running:  # or it died part of the way through
                self._replies.append(exceptions.ConnectionError("Connection closed by server"))
                return
            self._replies.append(reply)

    def _run(self, server, command):
        try:
            return self._deployment.answer(self._node, server, command)
        except exceptions.ResponseError as refusal:
            return refusal

    def read_response(self, **_):
        reply = self._replies.popleft()
        if isinstance(reply, Exception):
            raise reply
        return reply
