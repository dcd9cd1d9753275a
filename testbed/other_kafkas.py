"""Brokers unlike the usual one: old releases on ZooKeeper, and a stand-in for a managed service."""

import subprocess
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from testbed.errors import SetupError
from testbed.kafka import QUICK_JVM, QUIET, SETTINGS, Kafka, jars
from testbed.ports import HOST, free_port
from testbed.process import Process, Server, scratch_directory
from testbed.programs import locate

OLDEST_SUPPORTED, WITHOUT_TOPIC_IDS = "2.8.2", "2.7.2"


class ZooKeeperKafka(Server):
    """One broker of a release before 3.0, whose KRaft mode has no transactions."""

    def __init__(self, version: str) -> None:
        self._version = version
        self.brokers = f"{HOST}:{free_port()}"
        self.config = {"bootstrap.servers": self.brokers}

    def _open(self) -> None:
        directory, port = self._cleanup.enter_context(scratch_directory("kafka")), free_port()
        keeper = {"clientPortAddress": HOST, "clientPort": port, "admin.enableServer": "false"}
        self._launch("org.apache.zookeeper.server.ZooKeeperServerMain", directory / "keeper", "dataDir", keeper)
        broker = {name: value for name, value in SETTINGS.items() if not name.startswith(("process.", "controller."))}
        broker |= {
            "zookeeper.connect": f"{HOST}:{port}",
            "zookeeper.connection.timeout.ms": 120_000,
            "listeners": f"PLAINTEXT://{self.brokers}",
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
        }
        self._runner = self._launch("kafka.Kafka", directory / "broker", "log.dirs", broker)
        self.wait_ready()

    def _launch(self, main: str, data: Path, data_setting: str, settings: dict[str, object]) -> Process:
        properties = data.with_suffix(".properties")
        properties.write_text("".join(f"{name}={value}\n" for name, value in (settings | {data_setting: data}).items()))
        java = [locate("java"), "-cp", jars(self._version) / "*", *QUICK_JVM]
        process = Process([*java, main, properties], data.with_suffix(".log"), cwd=data.parent)
        self._cleanup.callback(process.kill)
        process.start()
        return process

    def _answers(self) -> bool:
        admin = AdminClient(self.config | {"reconnect.backoff.max.ms": 200, "logger": QUIET})
        try:
            return bool(admin.list_topics(timeout=2).brokers)
        except KafkaException:
            return False


class ManagedKafka(Kafka):
    """A broker that refuses to create a topic with any setting but the few that StrictPolicy.java lists."""

    def __init__(self) -> None:
        super().__init__({"create.topic.policy.class.name": "StrictPolicy"}, local=True)

    def _open(self) -> None:
        classes = self._cleanup.enter_context(scratch_directory("policy"))
        # The compiler as a module, which a runtime without the javac command has too.
        javac = [locate("java"), "-m", "jdk.compiler/com.sun.tools.javac.Main", "-proc:none", "-d", classes]
        source, [clients] = Path(__file__).with_name("StrictPolicy.java"), jars().glob("kafka-clients-*.jar")
        compiled = subprocess.run([*javac, "-cp", clients, source], capture_output=True, text=True)
        if compiled.returncode:
            raise SetupError(f"Java could not compile {source.name}:\n{compiled.stdout}{compiled.stderr}")
        self.nodes[0].classpath.append(classes)
        super()._open()
