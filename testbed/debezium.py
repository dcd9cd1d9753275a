"""Debezium's connectors for PostgreSQL and MySQL in a real Kafka Connect. Run as a module, it only downloads."""

import signal
from collections.abc import Mapping
from pathlib import Path

from testbed import mysql
from testbed.cache import cached
from testbed.kafka import QUICK_JVM, fetch_jars
from testbed.mysql import MySQL
from testbed.ports import HOST, free_port
from testbed.postgres import Postgres
from testbed.process import START_TIMEOUT_S, Process, Server, scratch_directory
from testbed.programs import locate

CONNECT_VERSION = "4.0.0"


def jars() -> Path:
    pom = Path(__file__).with_name("debezium-pom.xml")
    return cached(f"debezium-connectors-{CONNECT_VERSION}", lambda folder: fetch_jars(pom, folder, CONNECT_VERSION))


class Debezium(Server):
    """Writes each table's changes, truncates included, to PREFIX.public.TABLE. PostgreSQL needs `wal_level=logical`.

    It saves its position only in `stop`, so after `kill` it sends again all that it has sent since.
    """

    def __init__(self, brokers: str, database: Postgres | MySQL, prefix: str) -> None:
        self._brokers, self._database, self._prefix = brokers, database, prefix

    def _open(self) -> None:
        self._directory = directory = self._cleanup.enter_context(scratch_directory("debezium"))
        worker = {
            "bootstrap.servers": self._brokers,
            "listeners": f"http://{HOST}:{free_port()}",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "offset.storage.file.filename": directory / "offsets",
            "offset.flush.interval.ms": 3_600_000,
            "plugin.discovery": "service_load",
        }
        files = [_properties(directory / "worker", worker), self.follow(self._database)]
        java = [locate("java"), *QUICK_JVM, "-cp", jars() / "*", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        self._runner = Process([*java, "org.apache.kafka.connect.cli.ConnectStandalone", *files], directory / "log")
        self._cleanup.callback(self._runner.kill)
        self.start()

    def follow(self, database: Postgres | MySQL) -> Path:
        """Read from this server from the next start on, as after a failover. Return the connector's settings file."""
        self._database = database
        settings: dict[str, object] = {
            "name": self._prefix,
            "topic.prefix": self._prefix,
            "skipped.operations": "none",
            "database.hostname": database.host,
            "database.port": database.port,
            "database.user": database.user,
            "database.password": database.password,
        }
        if isinstance(database, Postgres):
            settings |= {
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "plugin.name": "pgoutput",
                "database.dbname": "postgres",
            }
        else:
            settings |= {
                "connector.class": "io.debezium.connector.mysql.MySqlConnector",
                "database.server.id": 1,
                "database.include.list": database.database,
                "include.schema.changes": "false",
                "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
                "schema.history.internal.file.filename": self._directory / "schemas",
            }
        return _properties(self._directory / "connector", settings)

    def stop(self) -> None:
        self._runner.signal(signal.SIGTERM)
        self._runner.wait(START_TIMEOUT_S)

    def _answers(self) -> bool:
        if isinstance(self._database, Postgres):
            query = "SELECT 1 FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')"
        else:
            query = "SELECT 1 FROM performance_schema.processlist WHERE command LIKE 'Binlog Dump%'"
        return bool(self._database.call(query))


def _properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


if __name__ == "__main__":
    jars()
    mysql.program()
