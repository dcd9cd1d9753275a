"""One real MySQL server from conda-forge, with a binary log and GTIDs."""

import getpass
import secrets
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pymysql

from testbed.errors import SetupError
from testbed.install import conda_package
from testbed.ports import HOST, free_port
from testbed.process import Process, Server, scratch_directory
from testbed.waiting import wait_until

VERSION = "8.4"


def program() -> Path:
    return conda_package("mysql-server", VERSION) / "bin/mysqld"


class MySQL(Server):
    """`with MySQL({"binlog_transaction_compression": "ON"}) as server:` gives a server with one empty database.

    `user` may do anything, and logs in with `password`.
    """

    user = "tester"
    database = "public"

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        self.host = HOST
        self.port = free_port()
        self.password = secrets.token_hex(8)
        self._config = {
            "port": self.port,
            "bind_address": HOST,
            "mysqlx": "OFF",
            "server_id": self.port,
            "log_bin": f"binlog-{self.port}",
            "gtid_mode": "ON",
            "enforce_gtid_consistency": "ON",
            "mysql_native_password": "ON",
            "default_time_zone": "+00:00",
            "sync_binlog": 0,
            "innodb_flush_log_at_trx_commit": 0,
            **(config or {}),
        }

    def connect(self) -> pymysql.Connection:
        login = {"user": self.user, "password": self.password, "database": self.database}
        return pymysql.connect(host=self.host, port=self.port, **login, autocommit=True)

    def call(self, statement: str) -> list[tuple[Any, ...]]:
        """Run one statement on a connection of its own, and return its rows."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def replicate(self, source: "MySQL") -> None:
        """Copy all that another server has done. It keeps its GTIDs, under this server's own files and positions."""
        self.call(
            f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '{source.host}', SOURCE_PORT = {source.port}, "
            "SOURCE_AUTO_POSITION = 1"
        )
        self.call(f"START REPLICA USER = '{source.user}' PASSWORD = '{source.password}'")
        [(executed,)] = source.call("SELECT @@gtid_executed")
        wait_until(lambda: self.call(f"SELECT GTID_SUBSET('{executed}', @@gtid_executed)")[0][0], 180, "the replica")
        self.call("STOP REPLICA")

    def _open(self) -> None:
        directory = self._cleanup.enter_context(scratch_directory("mysql"))
        mysqld = [program(), "--no-defaults", f"--user={getpass.getuser()}", f"--datadir={directory / 'data'}"]
        made = subprocess.run([*mysqld, "--initialize"], capture_output=True, text=True)
        if made.returncode:
            raise SetupError(f"mysqld could not make its data directory:\n{made.stderr}")
        (directory / "init.sql").write_text(
            "SET sql_log_bin = 0;\n"
            f"CREATE DATABASE IF NOT EXISTS {self.database};\n"
            f"CREATE USER IF NOT EXISTS {self.user} IDENTIFIED WITH mysql_native_password BY '{self.password}';\n"
            f"GRANT ALL ON *.* TO {self.user};\n"
        )
        config = {"socket": directory / "socket", "init_file": directory / "init.sql", **self._config}
        self._runner = Process([*mysqld, *(f"--{name}={value}" for name, value in config.items())], directory / "log")
        self._cleanup.callback(self._runner.kill)
        self.start()

    def _answers(self) -> bool:
        try:
            return bool(self.call("SELECT 1"))
        except pymysql.OperationalError:
            return False
