"""Debezium's PostgreSQL connector in a real Kafka Connect. Run as a module, it only fetches the jars."""

import signal
from collections.abc import Mapping
from pathlib import Path

from testbed.cache import cached
from testbed.kafka import QUICK_JVM, fetch_jars
from testbed.ports import HOST, free_port
from testbed.postgres import Postgres
from testbed.process import START_TIMEOUT_S, Process, Server, scratch_directory
from testbed.programs import locate

CONNECT_VERSION = "4.0.0"


def jars() -> Path:
    pom = Path(__file__).with_name("debezium-pom.xml")
    return cached(f"debezium-{CONNECT_VERSION}", lambda directory: fetch_jars(pom, directory, CONNECT_VERSION))


class Debezium(Server):
    """Writes each table's changes to PREFIX.SCHEMA.TABLE. The database needs `wal_level=logical`.

    It saves its position only in `stop`, so after `kill` it sends again all that it has sent since.
    """

    def __init__(self, brokers: str, database: Postgres, prefix: str) -> None:
        self._brokers, self._database, self._prefix = brokers, database, prefix

    def _open(self) -> None:
        directory, database = self._cleanup.enter_context(scratch_directory("debezium")), self._database
        worker = {
            "bootstrap.servers": self._brokers,
            "listeners": f"http://{HOST}:{free_port()}",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": directory / "offsets",
            "offset.flush.interval.ms": 3_600_000,
            "plugin.discovery": "service_load",
        }
        connector = {
            "name": self._prefix,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "database.hostname": database.host,
            "database.port": database.port,
            "database.user": database.user,
            "database.password": database.password,
            "database.dbname": "postgres",
            "topic.prefix": self._prefix,
        }
        files = [_properties(directory / "worker", worker), _properties(directory / "connector", connector)]
        java = [locate("java"), *QUICK_JVM, "-cp", jars() / "*", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._runner = Process([*java, "org.apache.kafka.connect.cli.ConnectStandalone", *files], directory / "log")
        self._cleanup.callback(self._runner.kill)
        self.start()

    def stop(self) -> None:
        self._runner.signal(signal.SIGTERM)
        self._runner.wait(START_TIMEOUT_S)

    def _answers(self) -> bool:
        return bool(self._database.call("SELECT 1 FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')"))


def _properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


if __name__ == "__main__":
    jars()
