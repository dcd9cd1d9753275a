"""Redis Cluster, as local processes."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import redis

from testbed.ports import free_port
from testbed.process import Resource
from testbed.redis import Redis, add_user
from testbed.waiting import wait_until

SLOTS = 16384
TIMEOUT_S = 120
SETTINGS = {
    "cluster-enabled": "yes",
    "cluster-node-timeout": 2000,
    "cluster-replica-validity-factor": 0,  # However long a busy machine stalled it, a replica may take over.
    "cluster-allow-replica-migration": "no",  # A primary that gives away its last slot stays a primary.
}


class Node(Redis):
    def __init__(self, config: Mapping[str, object]) -> None:
        self.bus_port = free_port()
        super().__init__({**SETTINGS, "cluster-port": self.bus_port, **config}, local=True)

    def _open(self) -> None:
        super()._open()
        self.id: str = self.call("CLUSTER", "MYID")

    def slot_ranges(self) -> list[tuple[range, str]]:
        """Each range of slots with its owner's id, as this node believes."""
        ranges = sorted(self.call("CLUSTER", "SLOTS"))
        return [(range(first, last + 1), owner[2]) for first, last, owner, *_ in ranges]


@dataclass
class Move:
    """A slot on its way to another primary. Until `finish`, clients get ASK and TRYAGAIN for it."""

    slot: int
    source: Node
    target: Node

    def carry(self, count: int) -> int:
        """Move up to `count` keys, and return how many were found."""
        with self.source.client() as client:  # Not `call`, since keys need not be text.
            keys = client.execute_command("CLUSTER", "GETKEYSINSLOT", self.slot, count)
            if keys:
                client.migrate(self.target.host, self.target.port, keys, 0, TIMEOUT_S * 1000)
        return len(keys)

    def finish(self, keys_at_once: int = 1000, pause_s: float = 0) -> None:
        while self.carry(keys_at_once):
            time.sleep(pause_s)
        for node in (self.target, self.source):
            node.call("CLUSTER", "SETSLOT", self.slot, "NODE", self.target.id)


class Cluster(Resource):
    """Three primaries, and with `replicas` one replica of each. `url` names one of the `nodes`."""

    def __init__(self, config: Mapping[str, object] | None = None, *, replicas: bool = False) -> None:
        self.nodes = [Node(config or {}) for _ in range(6 if replicas else 3)]

    @property
    def url(self) -> str:
        return self._live[0].url

    @property
    def primaries(self) -> list[Node]:
        return [node for node in self._live if node.call("ROLE")[0] == "master"]

    @property
    def _live(self) -> list[Node]:
        return [node for node in self.nodes if node.running]

    def client(self, **options: Any) -> redis.RedisCluster:
        return self._cleanup.enter_context(redis.RedisCluster.from_url(self.url, **{"socket_timeout": 30, **options}))

    def add_user(self, name: str, rules: str, password: str | None = None) -> str:
        """Add an ACL user to every node, and return its URL."""
        return add_user(self.nodes, self.url, name, rules, password)

    def owner(self, slot: int) -> Node:
        owner_id = next(owner for slots, owner in self._live[0].slot_ranges() if slot in slots)
        return next(node for node in self.nodes if node.id == owner_id)

    def used_slots(self, least_keys: int = 1) -> list[int]:
        """The slots that hold at least this many keys."""
        keys = Counter[int]()
        for node in self.primaries:
            with node.client() as client:
                keys.update(map(redis.crc.key_slot, set(client.scan_iter(count=10_000))))
        return sorted(slot for slot, count in keys.items() if count >= least_keys)

    def begin_move(self, slot: int, target: Node | None = None) -> Move:
        """Start to move a slot, by default to the next primary, and leave all its keys where they are."""
        source, primaries = self.owner(slot), self.primaries
        target = target or primaries[(primaries.index(source) + 1) % len(primaries)]
        target.call("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
        source.call("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
        return Move(slot, source, target)

    def move_slots(
        self, slots: Iterable[int], target: Node | None = None, *, keys_at_once: int = 1000, pause_s: float = 0
    ) -> None:
        """Move slots with their keys, one slot after another, as `redis-cli --cluster reshard` does."""
        for slot in slots:
            if self.owner(slot) is not target:
                move = self.begin_move(slot, target)
                move.finish(keys_at_once, pause_s)
                # Or the next move could make its epoch from a stale one, and lose this slot to its old owner.
                self._wait_until_agreed()

    def failover(self, primary: Node | None = None) -> Node:
        """Kill a primary, wait until its replica has taken over, and return the dead one. `heal` brings it back."""
        primary = primary or self.primaries[0]
        if not primary.call("INFO", "replication")["connected_slaves"]:
            raise ValueError("This primary has no replica. Use Cluster(replicas=True), and heal() between failovers.")
        primary.kill()
        self._wait_until_agreed()
        return primary

    def heal(self) -> None:
        """Start the dead nodes, and wait until the cluster is fit for the next failover."""
        for node in self.nodes:
            if not node.running:
                node.start()
        self._wait_until_agreed()
        wait_until(self._replicas_ready, TIMEOUT_S, "the replicas to catch up", ignoring=(redis.RedisError,))

    def _open(self) -> None:
        for number, node in enumerate(self.nodes):
            self._cleanup.enter_context(node)
            node.call("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
            for other in self.nodes[:number]:
                node.call("CLUSTER", "MEET", other.host, other.port, other.bus_port)
        self._wait_until_agreed()
        for replica, primary in zip(self.nodes[3:], self.nodes):
            replica.call("CLUSTER", "REPLICATE", primary.id)
        self.heal()

    def _wait_until_agreed(self) -> None:
        def agreed() -> bool:
            live = self._live
            first, *others = [node.slot_ranges() for node in live]
            return (
                all(view == first for view in others)
                and {owner for _, owner in first} <= {node.id for node in live}
                and all("cluster_state:ok" in node.call("CLUSTER", "INFO") for node in live)
            )

        wait_until(agreed, TIMEOUT_S, "the cluster to serve every slot", ignoring=(redis.RedisError,))

    def _replicas_ready(self) -> bool:
        expected = len(self.nodes) - 3
        links = [node.call("INFO", "replication").get("master_link_status") for node in self.nodes]
        # A primary votes only for a node that it knows to be a replica.
        views = [node.call("CLUSTER", "NODES") for node in self.nodes]
        return links.count("up") == expected and all(v.count("slave") == expected and "fail" not in v for v in views)
