"""Real Apache Kafka in KRaft mode. Run as a module, it only fetches the jars."""

import logging
import os
import secrets
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from testbed.cache import cached
from testbed.containers import Container, docker_answers
from testbed.errors import SetupError
from testbed.ports import HOST, free_port
from testbed.process import START_TIMEOUT_S, Process, Resource, Server, scratch_directory
from testbed.programs import locate

VERSION = "4.4.0"
IMAGE = f"apache/kafka:{VERSION}"

QUICK_JVM = ("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
FULL_JVM = ("-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:-UsePerfData")

SETTINGS = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    # A quick start.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    # Quick handovers, in both group protocols. Under KIP-848 the broker sets these, not the client.
    "group.min.session.timeout.ms": 1000,
    "group.consumer.min.session.timeout.ms": 1000,
    "group.consumer.session.timeout.ms": 10_000,
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 500,
    # Compaction and retention that act while a test watches.
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 32 * 2**20,
    "log.retention.check.interval.ms": 1000,
    "log.initial.task.delay.ms": 1000,
    "log.segment.delete.delay.ms": 1000,
}

# For the testbed's own clients, to which a broker that is down is no news.
QUIET = logging.getLogger("testbed.librdkafka")
QUIET.disabled = True


@dataclass(frozen=True)
class Endpoint:
    """How to reach a Kafka that someone else runs."""

    brokers: str
    security: Mapping[str, Any] = field(default_factory=dict)

    @property
    def config(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.brokers, **self.security}

    @property
    def flags(self) -> list[str]:
        """The security properties as firstseen's -X flags."""
        return [flag for name, value in self.security.items() for flag in ("-X", f"{name}={value}")]


def fetch_jars(pom: Path, directory: Path, version: str = VERSION) -> None:
    print(f"Fetching the jars of {pom.name} into {directory}", file=sys.stderr)
    options = [f"-Dkafka.version={version}", f"-DoutputDirectory={directory}"]
    command = [locate("maven"), "-B", "-q", "-f", str(pom), *options, "dependency:copy-dependencies"]
    maven = subprocess.run(command, capture_output=True, text=True)
    if maven.returncode:
        raise SetupError(f"Maven could not fetch the jars. Check the network.\n{maven.stdout[-2000:]}{maven.stderr}")


def jars(version: str = VERSION) -> Path:
    """Return the directory of the broker's jars, which Maven fetches on first use."""
    pom = Path(__file__).with_name("pom.xml")
    return cached(f"kafka-{version}", lambda directory: fetch_jars(pom, directory, version))


class Broker(Server):
    """One node of a `Kafka`, both broker and controller. Entering it only launches it: a quorum starts together."""

    def __init__(self, node_id: int, cluster_id: str, jvm: Sequence[str], *, local: bool) -> None:
        self.id = node_id
        self.port = free_port()
        self.controller_port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.settings: dict[str, object] = {
            "node.id": node_id,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{HOST}:{self.controller_port}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
        }
        self.version = VERSION
        self.classpath: list[Path] = []
        """Where a local broker finds plug-ins."""
        self._cluster_id = cluster_id
        self._jvm = jvm
        self._local = local

    def _open(self) -> None:
        self._runner = self._as_process() if self._local else self._as_container()
        self._runner.start()

    def _as_process(self) -> Process:
        directory = self._cleanup.enter_context(scratch_directory("kafka"))
        properties = directory / "server.properties"
        settings = self.settings | {"log.dirs": directory / "data"}
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        classpath = os.pathsep.join(map(str, [jars(self.version) / "*", *self.classpath]))
        java = [locate("java"), "-cp", classpath, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]

        arguments = ["kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id}", "-c", properties]
        formatter = Process([*java, *QUICK_JVM, *arguments], directory / "log")
        formatter.start()
        try:
            if formatter.wait(START_TIMEOUT_S):
                raise SetupError(f"Kafka could not format its storage:\n{formatter.output[-4000:]}")
        finally:
            formatter.kill()

        process = Process([*java, *self._jvm, "kafka.Kafka", properties], directory / "log", cwd=directory)
        self._cleanup.callback(process.kill)
        return process

    def _as_container(self) -> Container:
        # Only the host's loopback leads to the container's own interface.
        listeners = f"PLAINTEXT://:{self.port},CONTROLLER://{HOST}:{self.controller_port}"
        settings = self.settings | {"listeners": listeners}
        env = {f"KAFKA_{name.upper().replace('.', '_')}": str(value) for name, value in settings.items()}
        env["CLUSTER_ID"] = self._cluster_id
        container = Container(IMAGE, self.port, env=env)
        self._cleanup.callback(container.remove)
        return container

    def _answers(self) -> bool:
        admin = AdminClient({"bootstrap.servers": self.address, "reconnect.backoff.max.ms": 200, "logger": QUIET})
        try:
            return self.id in admin.list_topics(timeout=2).brokers
        except KafkaException:
            return False


class Kafka(Resource):
    """`with Kafka() as kafka:` gives a broker at `kafka.brokers`.

    One node runs in Docker where an engine answers, unless `local` is set. Several nodes are always local processes;
    with three, topics have three replicas by default and everything survives the loss of any one of `kafka.nodes`.
    `full_jit` trades a quick start for the speed that a benchmark needs. `settings` are broker properties.
    """

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        nodes: int = 1,
        full_jit: bool = False,
        local: bool = False,
        version: str = VERSION,
    ) -> None:
        cluster_id = f"A{secrets.token_hex(10)}A"  # Reads as 16 bytes in base64, and never as a flag.
        jvm = FULL_JVM if full_jit else QUICK_JVM
        if nodes > 1:
            jvm = (*jvm, "-Xms128m", "-Xmx512m")
        local = local or nodes > 1 or version != VERSION or not docker_answers()
        self.nodes = [Broker(number, cluster_id, jvm, local=local) for number in range(1, nodes + 1)]
        self.brokers = ",".join(node.address for node in self.nodes)

        replicas = min(nodes, 3)
        in_sync_min = max(replicas - 1, 1)
        cluster = {
            "controller.quorum.voters": ",".join(f"{node.id}@{HOST}:{node.controller_port}" for node in self.nodes),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": in_sync_min,
            "transaction.state.log.min.isr": in_sync_min,
        }
        for node in self.nodes:
            node.settings |= SETTINGS | cluster | dict(settings or {})
            node.version = version

    @property
    def config(self) -> dict[str, Any]:
        """The librdkafka properties of a client that may do anything."""
        return {"bootstrap.servers": self.brokers}

    def _open(self) -> None:
        for node in self.nodes:
            self._cleanup.enter_context(node)
        for node in self.nodes:
            node.wait_ready()


if __name__ == "__main__":
    try:
        for version in sys.argv[1:] or [VERSION]:
            jars(version)
    except SetupError as error:
        sys.exit(str(error))
