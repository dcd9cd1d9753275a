"""Redis under Sentinel, as local processes."""

from collections.abc import Mapping
from pathlib import Path

import redis

from testbed.process import Resource
from testbed.redis import Redis, add_user
from testbed.waiting import wait_until

TIMEOUT_S = 120
DOWN_AFTER_MS = 2000
# Replicas and sentinels act as this user, so taking its rights away cuts a server off from them and from no one else.
PEER = "peer"


class Watcher(Redis):
    """One Sentinel process."""

    def _command(self) -> list[str | Path]:
        return [*super()._command(), "--sentinel"]

    def wait_ready(self) -> None:
        super().wait_ready()
        # By default it learns of changes every 10 s, and after a stall on a busy machine does nothing for 30 s.
        self.call("SENTINEL", "DEBUG", "INFO-PERIOD", 1000, "PUBLISH-PERIOD", 200, "TILT-PERIOD", 1000)


class Sentinel(Resource):
    """A primary and a replica in `nodes`, watched by the three `sentinels`."""

    name = "main"

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        peer = {"user": f"{PEER} on >{PEER} ~* &* +@all", "masteruser": PEER, "masterauth": PEER}
        self._config = peer | dict(config or {})

    @property
    def url(self) -> str:
        return f"redis+sentinel://{','.join(sentinel.address for sentinel in self.sentinels)}/{self.name}"

    @property
    def primary(self) -> Redis:
        """The server that the sentinels name, once they agree."""

        def agreed() -> Redis | None:
            ports = {int(answer[1]) for answer in self._ask("GET-MASTER-ADDR-BY-NAME")}
            return next((node for node in self.nodes if ports == {node.port}), None)

        return wait_until(agreed, TIMEOUT_S, "the sentinels to agree")

    @property
    def replica(self) -> Redis:
        primary = self.primary
        return next(node for node in self.nodes if node is not primary)

    def client(self, **options: object) -> redis.Redis:
        """A client of the present primary. It does not follow a failover."""
        return self.primary.client(**options)

    def add_user(self, name: str, rules: str, password: str | None = None) -> str:
        """Add an ACL user to both servers, but not to the sentinels, and return its URL."""
        return add_user(self.nodes, self.url, name, rules, password)

    def failover(self) -> Redis:
        """Kill the primary, wait until the replica has taken over, and return the dead one. `heal` brings it back."""
        old = self.primary
        old.kill()
        self._wait_for_successor(old)
        return old

    def split_brain(self) -> Redis:
        """Cut the primary off from its replica and the sentinels, wait for the promotion, and return the old primary.

        It keeps its clients and takes their writes until `heal`.
        """
        old = self.primary
        old.call("ACL", "SETUSER", PEER, "-@all")
        old.call("CLIENT", "KILL", "USER", PEER)
        self._wait_for_successor(old)
        return old

    def heal(self) -> None:
        """Bring back a dead or cut-off server, and wait until it is a replica, fit for the next failover."""
        for node in self.nodes:
            if not node.running:
                node.start()
            node.call("ACL", "SETUSER", PEER, "+@all")
        wait_until(self._settled, TIMEOUT_S, "the sentinels to see a working replica", ignoring=(redis.RedisError,))

    def _open(self) -> None:
        primary = self._cleanup.enter_context(Redis(self._config, local=True))
        place = f"{primary.host} {primary.port}"
        replica = self._cleanup.enter_context(Redis(self._config | {"replicaof": place}, local=True))
        self.nodes = [primary, replica]
        watch = {
            f"sentinel monitor {self.name}": f"{place} 2",
            f"sentinel auth-user {self.name}": PEER,
            f"sentinel auth-pass {self.name}": PEER,
            f"sentinel down-after-milliseconds {self.name}": DOWN_AFTER_MS,
            f"sentinel failover-timeout {self.name}": 3000,
        }
        self.sentinels = [self._cleanup.enter_context(Watcher(watch, local=True)) for _ in range(3)]
        self.heal()

    def _ask(self, question: str) -> list:
        return [sentinel.call("SENTINEL", question, self.name) for sentinel in self.sentinels if sentinel.running]

    def _wait_for_successor(self, old: Redis) -> None:
        wait_until(lambda: self.primary is not old, TIMEOUT_S, "the sentinels to promote the replica")

    def _settled(self) -> bool:
        def working(replicas: list[dict[str, str]]) -> bool:
            return [(each["flags"], each["master-link-status"]) for each in replicas] == [("slave", "ok")]

        return (
            self.replica.call("INFO", "replication").get("master_link_status") == "up"
            and all(len(others) == len(self.sentinels) - 1 for others in self._ask("SENTINELS"))
            and all(map(working, self._ask("REPLICAS")))
        )
