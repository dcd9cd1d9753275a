"""Connections to a Redis of any form, on which commands are sent now and answered later.

redis-py's clients wait for each reply. A worker sends one batch to every node, publishes an earlier batch, and
only then reads the replies, so this holds redis-py's connections itself.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from redis import exceptions
from redis.connection import Connection
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from firstseen.errors import FirstseenError, Unavailable
from firstseen.signals import StoreFull
from firstseen.stores.address import Address, Node, parse_address

Command = Sequence[Any]

_MOVING = (exceptions.AskError, exceptions.TryAgainError)
_PASSING_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")
_MOVE_PATIENCE_S = 30


class _SentinelError(exceptions.RedisError):
    pass


@dataclass(eq=False)
class _Sent:
    nodes: list[Node]
    """Where each command went."""

    replies: list[Any] | None = None


class Link:
    """Finds the primaries behind a URL and talks to them. It connects on first use and again after any failure."""

    def __init__(self, url: str, timeout_s: float = 5) -> None:
        self.address = parse_address(url)
        self.generation = 0
        """Counts the times it has connected."""
        self._timeout_s = timeout_s
        self._connections: dict[Node, Connection] = {}
        self._slots: list[Node | None] = []
        self._seeds = list(self.address.seeds)
        self._unread: deque[_Sent] = deque()

    @property
    def clustered(self) -> bool:
        self._connect()
        return bool(self._slots)

    @property
    def nodes(self) -> list[Node]:
        """Every primary."""
        self._connect()
        return list(self._connections)

    def node_for(self, key: bytes) -> Node:
        """The primary that holds this key."""
        if not self.clustered:
            return next(iter(self._connections))
        if node := self._slots[key_slot(key)]:
            return node
        self.close()
        raise Unavailable(f"The Redis Cluster at {self.address} has slots with no primary. Check `CLUSTER INFO`.")

    def send(self, calls: Sequence[tuple[Node, Command]]) -> Callable[[], list[Any]]:
        """Send commands, and return a function that waits for their replies, which need not be called.

        A command that Redis refuses has the exception as its reply: see `checked`.
        """
        self._connect()
        chunks: dict[Node, list[bytes]] = {}
        with self._translating():
            for node, command in calls:
                if node not in self._connections:
                    raise exceptions.ConnectionError("the primary has changed")
                chunks.setdefault(node, []).extend(self._connections[node].pack_command(*command))
            for node, packed in chunks.items():
                self._connections[node].send_packed_command([b"".join(packed)], check_health=False)
        self._unread.append(sent := _Sent([node for node, _ in calls]))
        return partial(self._receive, sent)

    def checked(self, replies: list[Any]) -> list[Any]:
        """Return the replies, or raise what the first refusal among them means."""
        for reply in replies:
            if isinstance(reply, Exception):
                with self._translating():
                    raise reply
        return replies

    def call(self, node: Node, *command: Any) -> Any:
        """Run one command on one node."""
        return self.checked(self.send([(node, command)])())[0]

    def call_each(self, calls: Sequence[tuple[bytes, Command]]) -> list[Any]:
        """Run each command where its key lives, waiting for slots that are on the move."""
        replies: list[Any] = [None] * len(calls)
        waiting = list(range(len(calls)))
        deadline = time.monotonic() + _MOVE_PATIENCE_S
        while True:
            answers = self.send([(self.node_for(calls[index][0]), calls[index][1]) for index in waiting])()
            for index, answer in zip(waiting, answers):
                replies[index] = answer
            waiting = [index for index in waiting if isinstance(replies[index], _MOVING)]
            if not waiting or time.monotonic() > deadline:
                return self.checked(replies)
            self.close()
            time.sleep(0.1)

    def scan(self, node: Node, pattern: bytes, count: int = 1000) -> Iterator[list[bytes]]:
        """Yield the names of one node's matching keys, a page at a time. A page may be empty."""
        cursor = b"0"
        while True:
            cursor, keys = self.call(node, "SCAN", cursor, "MATCH", pattern, "COUNT", count)
            yield keys
            if cursor == b"0":
                return

    def close(self) -> None:
        """Drop the connections, so that the next command looks the primaries up afresh."""
        for connection in self._connections.values():
            connection.disconnect()
        self._connections, self._slots, self._unread = {}, [], deque()

    def _receive(self, sent: _Sent) -> list[Any]:
        with self._translating():
            while sent.replies is None:
                if sent not in self._unread:
                    raise exceptions.ConnectionError("the connection was closed before the reply")
                oldest = self._unread.popleft()
                oldest.replies = [_reply(self._connections[node]) for node in oldest.nodes]
        return sent.replies

    def _connect(self) -> None:
        if self._connections:
            return
        with self._translating():
            for seed in self._seeds:
                try:
                    primaries = self._ask_sentinel(seed) if self.address.service else self._ask_node(seed)
                    break
                except exceptions.RedisError:
                    if seed == self._seeds[-1]:
                        raise
            self._seeds = list(dict.fromkeys([seed, *self._seeds]))
            for node in primaries:
                self._connections[node] = self.address.connection(node, self._timeout_s)
                self._connections[node].connect()
        self.generation += 1

    def _ask(self, node: Node, *command: Any, sentinel: bool = False) -> Any:
        connection = self.address.connection(node, self._timeout_s, sentinel=sentinel)
        try:
            connection.send_command(*command)
            return _reply(connection)
        finally:
            connection.disconnect()

    def _ask_sentinel(self, sentinel: Node) -> list[Node]:
        try:
            reply = self._ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.address.service, sentinel=True)
        except exceptions.AuthenticationError:
            raise _SentinelError("the user name or password was refused") from None
        if isinstance(reply, Exception):
            raise _SentinelError(f"{sentinel[0]}:{sentinel[1]} gave no primary: {reply}")
        if not reply:
            raise exceptions.ConnectionError(f"the Sentinels watch no primary named {self.address.service!r}")
        return [(reply[0].decode(), int(reply[1]))]

    def _ask_node(self, seed: Node) -> list[Node]:
        ranges = self._ask(seed, "CLUSTER", "SLOTS")
        if isinstance(ranges, Exception):
            if str(ranges).startswith(_PASSING_CODES):
                raise ranges
            return [seed]  # not a Cluster, or a user who may not ask
        if not ranges:
            raise exceptions.ConnectionError("the Cluster has no slots assigned")
        self._slots = [None] * REDIS_CLUSTER_HASH_SLOTS
        primaries, known = set(), set()
        for first, last, *members in ranges:
            nodes = [(member[0].decode() if member[0] else seed[0], member[1]) for member in members]
            self._slots[first : last + 1] = nodes[:1] * (last + 1 - first)
            primaries.add(nodes[0])
            known.update(nodes)
        self._seeds = [*self.address.seeds, *sorted(known - set(self.address.seeds))]
        return sorted(primaries)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Turn redis-py's errors into ours: those that waiting may cure, and those that need a person."""
        clustered = bool(self._slots)
        try:
            yield
        except exceptions.OutOfMemoryError:
            raise StoreFull(f"Redis at {self.address} is out of memory.") from None
        except (exceptions.RedisError, OSError) as error:
            self.close()
            # The seed that named these primaries may be cut off from the others, and would name them again.
            self._seeds = self._seeds[1:] + self._seeds[:1]
            raise _explain(error, self.address, clustered) from None


def _reply(connection: Connection) -> Any:
    try:
        return connection.read_response()
    except exceptions.ResponseError as refusal:
        return refusal


def _explain(error: Exception, address: Address, clustered: bool) -> FirstseenError:
    redis, said = f"Redis at {address}", address.masked(str(error)).rstrip(". ")
    if isinstance(error, _SentinelError):
        return Unavailable(
            f"Cannot ask the Sentinels at {address} ({said}). --redis must list Sentinels, not servers, and their own "
            "login goes in ?sentinel_username=USER&sentinel_password=PASSWORD."
        )
    if isinstance(error, exceptions.AuthenticationError):
        return Unavailable(f"{redis} refused the user name or password. Check them in --redis.")
    if isinstance(error, (*_MOVING, exceptions.ClusterCrossSlotError)) and not clustered:
        return FirstseenError(f"{redis} is a Cluster, but this user may not run CLUSTER SLOTS. Grant +cluster|slots.")
    if isinstance(error, _MOVING):
        return Unavailable(f"The Cluster of {redis} is moving slots.")
    if isinstance(error, exceptions.ReadOnlyError):
        return Unavailable(f"{redis} is a read-only replica. Point --redis at the primary, or finish the failover.")
    if isinstance(error, exceptions.ClusterDownError) or said.startswith(_PASSING_CODES):
        return Unavailable(f"{redis} refuses work for now ({said}).")
    if said.lower().startswith("unknown command 'eval'"):
        return FirstseenError(f"{redis} runs no scripts. If it is a Sentinel, use redis+sentinel://HOST:PORT/NAME.")
    if isinstance(error, exceptions.ResponseError):
        return FirstseenError(
            f"{redis} refused a command ({said}). It must be Redis 7 or later, or Valkey, "
            "and its user needs the permissions that `firstseen plan` lists."
        )
    if "ssl" in said.lower() or ("No such file" in said and "path" not in address.options):
        return Unavailable(
            f"Cannot set up TLS with {redis} ({said}). In --redis, ?ssl_ca_certs=FILE names the server's CA, and "
            "&ssl_certfile=FILE&ssl_keyfile=FILE this client's certificate."
        )
    hint = " One that wants TLS needs rediss://." if "reset by peer" in said or "closed by server" in said else ""
    return Unavailable(f"Cannot reach {redis} ({said}). Check the server, and the address in --redis.{hint}")
