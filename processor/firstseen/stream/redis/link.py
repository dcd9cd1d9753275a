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
from redis.crc import key_slot

from firstseen.errors import FirstseenError, Unavailable
from firstseen.stream.redis.address import Address, Node, parse_address
from firstseen.stream.redis.discovery import PASSING_CODES, Discovery, SentinelError, Topology
from firstseen.stream.signals import StoreFull

Command = Sequence[Any]

_MOVING = (exceptions.AskError, exceptions.TryAgainError)
_MOVE_PATIENCE_S = 30


@dataclass(eq=False)
class _Sent:
    nodes: list[Node]
    """Where each command went."""

    replies: list[Any] | None = None


class Link:
    """Finds the primaries behind a URL and talks to them. It connects on first use and again after any failure.

    `prefix` begins the names of keys that this user may use.
    """

    def __init__(self, url: str, timeout_s: float = 5, prefix: bytes = b"") -> None:
        self.address = parse_address(url)
        self.discovery = Discovery(self.address, timeout_s, prefix)
        self.generation = 0
        """Counts the times it has connected."""
        self._timeout_s = timeout_s
        self._connections: dict[Node, Connection] = {}
        self._topology = Topology([])
        self._unread: deque[_Sent] = deque()

    @property
    def clustered(self) -> bool:
        """Whether the keys of one command must share a slot."""
        return self.proxied or self._topology.slots is not None

    @property
    def proxied(self) -> bool:
        """Whether one address hides several shards."""
        self._connect()
        return self._topology.proxied

    @property
    def nodes(self) -> list[Node]:
        """Every primary."""
        self._connect()
        return list(self._connections)

    def node_for(self, key: bytes) -> Node:
        """The primary that holds this key."""
        self._connect()
        if self._topology.slots is None:
            return self._topology.primaries[0]
        if node := self._topology.slots.get(key_slot(key)):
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
        """Yield the names of one node's matching keys, a page at a time. A page may be empty.

        The caller may delete them. Kvrocks skips a key if the one before is gone, so this stays a page ahead.
        """
        options = ("MATCH", pattern, "COUNT", count)
        cursor, keys = self.call(node, "SCAN", 0, *options)
        while cursor != b"0":
            cursor, following = self.call(node, "SCAN", cursor, *options)
            yield keys
            keys = following
        yield keys

    def close(self) -> None:
        """Drop the connections, so that the next command looks the primaries up afresh."""
        for connection in self._connections.values():
            connection.disconnect()
        self._connections, self._unread = {}, deque()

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
            self._topology = self.discovery.find()
            for node in self._topology.primaries:
                self._connections[node] = self.address.connection(node, self._timeout_s)
                self._connections[node].connect()
        self.generation += 1

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Turn redis-py's errors into ours: those that waiting may cure, and those that need a person."""
        try:
            yield
        except exceptions.OutOfMemoryError:
            raise StoreFull(f"Redis at {self.address} is out of memory.") from None
        except (exceptions.RedisError, OSError) as error:
            self.close()
            self.discovery.failed()
            raise _explain(error, self.address, self._topology) from None


def _reply(connection: Connection) -> Any:
    try:
        return connection.read_response()
    except exceptions.ResponseError as refusal:
        return refusal


def _explain(error: Exception, address: Address, topology: Topology) -> FirstseenError:
    redis, said = f"Redis at {address}", address.masked(str(error)).rstrip(". ")
    if isinstance(error, SentinelError):
        return Unavailable(
            f"Cannot ask the Sentinels at {address} ({said}). --redis must list Sentinels, not servers, and their own "
            "login goes in ?sentinel_username=USER&sentinel_password=PASSWORD."
        )
    if isinstance(error, exceptions.AuthenticationError):
        return Unavailable(f"{redis} refused the user name or password. Check them in --redis.")
    if isinstance(error, exceptions.ClusterCrossSlotError) and topology.proxied:
        return FirstseenError(
            f"{redis} puts keys with one hash tag in different shards, as Redis Enterprise's standard hashing policy "
            "does when a key has braces of its own. Choose its Redis hashing policy, or use --store compact."
        )
    if isinstance(error, (*_MOVING, exceptions.ClusterCrossSlotError)) and topology.slots is None:
        return FirstseenError(f"{redis} is a Cluster, but this user may not run CLUSTER SLOTS. Grant +cluster|slots.")
    if isinstance(error, _MOVING):
        return Unavailable(f"The Cluster of {redis} is moving slots.")
    if isinstance(error, exceptions.ReadOnlyError):
        return Unavailable(f"{redis} is a read-only replica. Point --redis at the primary, or finish the failover.")
    if isinstance(error, exceptions.ClusterDownError) or said.startswith(PASSING_CODES):
        return Unavailable(f"{redis} refuses work for now ({said}).")
    if "max-db-size" in said or said.startswith("IO error"):  # Kvrocks
        return Unavailable(f"{redis} cannot write to its disk ({said}). Free some space, or raise max-db-size.")
    if said.lower().startswith("unknown command 'eval'"):
        return FirstseenError(f"{redis} runs no scripts. If it is a Sentinel, use redis+sentinel://HOST:PORT/NAME.")
    if isinstance(error, exceptions.ResponseError):
        return FirstseenError(
            f"{redis} refused a command ({said}). It must be Redis 7 or later, Valkey or Kvrocks, "
            "and its user needs the permissions that `firstseen plan` lists."
        )
    if "ssl" in said.lower() or ("No such file" in said and "path" not in address.options):
        return Unavailable(
            f"Cannot set up TLS with {redis} ({said}). In --redis, ?ssl_ca_certs=FILE names the server's CA, and "
            "&ssl_certfile=FILE&ssl_keyfile=FILE this client's certificate."
        )
    hint = " One that wants TLS needs rediss://." if "reset by peer" in said or "closed by server" in said else ""
    return Unavailable(f"Cannot reach {redis} ({said}). Check the server, and the address in --redis.{hint}")
