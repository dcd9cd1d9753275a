"""Finding the primaries behind `--redis`, with redis-py's own clients."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from redis import ConnectionPool, Redis, exceptions
from redis.cluster import ClusterNode, NodesManager

from firstseen.stream.redis.address import Address, Node

PASSING_CODES = ("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED")
"""Refusals that waiting may cure."""


class SentinelError(exceptions.RedisError):
    pass


class Topology(NamedTuple):
    primaries: Sequence[Node]
    slots: dict[int, Node] | None = None
    """Each slot's primary, in a Cluster that names them."""

    proxied: bool = False
    """Whether one address hides several shards, as Redis Enterprise does."""


class Discovery:
    """`prefix` begins the names of keys that this user may use."""

    def __init__(self, address: Address, timeout_s: float, prefix: bytes) -> None:
        self._address, self._timeout_s, self._prefix = address, timeout_s, prefix
        self._seeds = list(address.seeds)

    def find(self) -> Topology:
        """Raises redis-py's errors."""
        if self._address.service:
            return Topology([self._ask_sentinels(self._address.service)])
        if "path" in self._address.options:
            return Topology(self._seeds)
        try:
            return self._ask_cluster()
        except exceptions.RedisClusterException as failure:
            cause = _first_cause(failure)
        if not isinstance(cause, exceptions.ResponseError) or str(cause).startswith(PASSING_CODES):
            raise cause
        seed = self._address.seeds[0]
        return Topology([seed], proxied="cluster support disabled" not in str(cause) and self._has_slots(seed))

    def failed(self) -> None:
        """The seed that named the last primaries may be cut off from the others, and would name them again."""
        self._seeds = self._seeds[1:] + self._seeds[:1]

    def _ask_sentinels(self, service: str) -> Node:
        """`redis.Sentinel` would run SENTINEL MASTERS, which a user with the documented permission may not."""
        failure = exceptions.RedisError()
        for seed in self._seeds:
            try:
                with _client(seed, self._address.options_for(self._timeout_s, sentinel=True)) as client:
                    primary = client.sentinel_get_master_addr_by_name(service, return_responses=True)
            except exceptions.AuthenticationError:
                failure = SentinelError("the user name or password was refused")
            except exceptions.ResponseError as refusal:
                failure = SentinelError(f"{seed[0]}:{seed[1]} gave no primary: {refusal}")
            except exceptions.RedisError as error:
                failure = error
            else:
                if primary:
                    self._seeds = list(dict.fromkeys([seed, *self._seeds]))
                    return primary[0].decode(), primary[1]
                failure = exceptions.ConnectionError(f"the Sentinels watch no primary named {service!r}")
        raise failure

    def _ask_cluster(self) -> Topology:
        # The stock cluster client would also run COMMAND, which a user with the planned permissions may not.
        seeds = [ClusterNode(*seed) for seed in self._seeds]
        try:
            manager = NodesManager(seeds, from_url=True, **self._address.options_for(self._timeout_s))
        except IndexError:
            raise exceptions.ConnectionError("the Cluster has no slots assigned") from None
        with closing(manager):
            slots = {slot: (nodes[0].host, nodes[0].port) for slot, nodes in manager.slots_cache.items()}
            known = sorted((node.host, node.port) for node in manager.nodes_cache.values())
        self._seeds = list(dict.fromkeys([*self._address.seeds, *known]))
        return Topology(sorted(set(slots.values())), slots)

    def _has_slots(self, node: Node) -> bool:
        """Whether a server that refuses CLUSTER SLOTS still keeps a script to one slot."""
        with _client(node, self._address.options_for(self._timeout_s)) as client:
            try:
                client.eval("return 1", 2, self._prefix + b"{a}", self._prefix + b"{b}")
            except (exceptions.ClusterCrossSlotError, exceptions.AskError):
                return True
            except exceptions.ResponseError as refusal:  # any other comes up again, where it can be explained
                if str(refusal).startswith(PASSING_CODES):
                    raise
                return "CROSSSLOT" in str(refusal)
        return False


def _client(node: Node, options: dict[str, Any]) -> Redis:
    return Redis.from_pool(ConnectionPool(host=node[0], port=node[1], **options))


def _first_cause(error: BaseException) -> BaseException:
    """redis-py wraps what a seed answered in one or two errors of its own."""
    while isinstance(error, exceptions.RedisClusterException) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error if isinstance(error, exceptions.RedisError | OSError) else exceptions.ConnectionError(str(error))
