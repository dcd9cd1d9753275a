"""The same few operations on the simulation's fakes and on real servers. A test that takes one runs on both."""

import time
from contextlib import ExitStack, closing

import pytest

from firstseen.settings import Settings
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster
from firstseen.stream.kafka.group import KafkaGroup
from firstseen.stream.kafka.reader import KafkaReader
from firstseen.stream.kafka.writer import KafkaWriter
from firstseen.stream.redis.link import Link
from testbed.ports import free_port
from testbed.redis import Redis
from tests.simulation.broker import Broker
from tests.simulation.clients import FakeCluster, FakeReader, FakeWriter
from tests.simulation.coordinator import FakeGroup
from tests.simulation.redis_link import Deployment
from tests.simulation.scheduler import Process, Scheduler

PATIENCE_S = 90


class Side:
    clock = time

    def until(self, condition):
        deadline = self.clock.monotonic() + PATIENCE_S
        while not (found := condition()):
            assert self.clock.monotonic() < deadline, "the condition never came true"
            self.clock.sleep(0.05)
        return found


class FakeKafka(Side):
    def __init__(self, name):
        self.topic, self._broker = name, Broker(Scheduler(0))
        self.clock = Process(self._broker.scheduler, "test")
        self.cluster = FakeCluster(self._broker, self.clock, Settings(name=name, input=name, output=f"{name}-out"))
        self.create, self.grow, self.delete = self._broker.create, self._broker.grow, self._broker.delete

    def writer(self, own_id, timeout_s=60):
        self._broker.transaction_timeout_s = timeout_s
        return FakeWriter(self._broker, self.clock, own_id)

    def reader(self):
        return FakeReader(self._broker, self.clock)

    def group(self):
        return FakeGroup(self._broker, Process(self._broker.scheduler, "member"))


class RealKafka(Side):
    def __init__(self, name, kafka, topics, cleanup):
        self.topic, self._brokers, self._cleanup = name, kafka.brokers, cleanup
        self.cluster = self._closing(KafkaCluster(self._clients()))
        self.create, self.grow, self.delete = topics.create, topics.grow, topics.delete

    def writer(self, own_id, timeout_s=60):
        clients = self._clients(kafka={"transaction.timeout.ms": str(timeout_s * 1000)})
        return self._closing(KafkaWriter(clients, f"{self.topic}.{own_id}"))

    def reader(self):
        return self._closing(KafkaReader(self._clients()))

    def group(self):
        return self._closing(KafkaGroup(self._clients(), None))

    def _clients(self, **more):
        name = self.topic
        return Clients(Settings(name=name, input=name, output=f"{name}-out", brokers=self._brokers, **more))

    def _closing(self, client):
        return self._cleanup.enter_context(closing(client))


@pytest.fixture(params=["fake", "real"])
def any_kafka(request, name):
    """A cluster that has `.topic`, with two partitions."""
    with ExitStack() as cleanup:
        if request.param == "fake":
            side = FakeKafka(name)
        else:
            side = RealKafka(name, request.getfixturevalue("kafka"), request.getfixturevalue("topics"), cleanup)
        side.create(name, 2)
        yield side


class FakeRedis(Side):
    def __init__(self):
        self._deployment = Deployment(Scheduler(0))
        self._server = self._deployment.primaries[1]
        self.clock = Process(self._deployment.scheduler, "test")

    def link(self):
        return self._deployment.link(self.clock)

    def flush(self):
        self._server.data = {}

    def fill(self):
        self._server.full = True

    def demote(self):
        self._server.read_only = True

    def deny_info(self):
        self._server.identity = "denied"

    def evict(self):
        self._server.evicted += 1

    def restart_from_snapshot(self):
        self._server.running = False
        self._deployment.primaries[1] = self._deployment.new_server(self._server.data)


class RealRedis(Side):
    def __init__(self, server, cleanup):
        self._server, self._cleanup = server, cleanup

    def link(self):
        return self._cleanup.enter_context(closing(Link(self._server.url, PATIENCE_S)))

    def flush(self):
        self._server.call("FLUSHALL")

    def fill(self):
        self._server.call("CONFIG", "SET", "maxmemory", 1)

    def demote(self):
        self._server.call("REPLICAOF", self._server.host, free_port())

    def deny_info(self):
        self._server.call("ACL", "SETUSER", "default", "-info")

    def evict(self):
        """Evict just one key, which is not the store's."""
        used = self._server.call("INFO")["used_memory"]
        self._server.call("SET", "ballast", "x" * 8_000_000, "EX", 600)
        self._server.call("CONFIG", "SET", "maxmemory-policy", "volatile-ttl", "maxmemory", used + 4_000_000)
        self.until(lambda: self._server.call("INFO")["evicted_keys"])

    def restart_from_snapshot(self):
        self._server.call("SAVE")
        self._server.kill()
        self._server.start()


@pytest.fixture(params=["fake", "real"])
def any_redis(request):
    with ExitStack() as cleanup:
        yield FakeRedis() if request.param == "fake" else RealRedis(cleanup.enter_context(Redis(local=True)), cleanup)
