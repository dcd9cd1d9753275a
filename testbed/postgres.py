"""One real PostgreSQL server."""

import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psycopg

from testbed.errors import SetupError
from testbed.ports import HOST, free_port
from testbed.process import START_TIMEOUT_S, Process, Server, scratch_directory
from testbed.programs import locate


class Postgres(Server):
    """`with Postgres({"wal_level": "logical"}) as server:` gives a server at `server.url`.

    `user` is a superuser, who may also replicate, and logs in with `password`.
    """

    user = "postgres"

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        self.host = HOST
        self.port = free_port()
        self.password = secrets.token_hex(8)
        defaults = {"port": self.port, "listen_addresses": HOST, "unix_socket_directories": "", "fsync": "off"}
        self._config = defaults | dict(config or {})

    @property
    def url(self) -> str:
        return self.url_of("postgres")

    def url_of(self, database: str) -> str:
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def connect(self, database: str = "postgres", *, autocommit: bool = True) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url_of(database), autocommit=autocommit, connect_timeout=30)

    def call(self, statement: str, database: str = "postgres") -> list[tuple[Any, ...]]:
        """Run SQL on a connection of its own, and return its rows."""
        with self.connect(database) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def _open(self) -> None:
        directory = self._cleanup.enter_context(scratch_directory("postgres"))
        postgres = Path(locate("postgres")).resolve()
        as_user = []
        if os.geteuid() == 0:  # PostgreSQL does not run as root.
            shutil.chown(directory, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        (directory / "password").write_text(self.password)
        (directory / "password").chmod(0o644)
        options = ["--no-sync", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256", "--pwfile=password"]
        initdb = [*as_user, postgres.with_name("initdb"), *options, f"--username={self.user}", "data"]
        made = subprocess.run(initdb, cwd=directory, capture_output=True, text=True)
        if made.returncode:
            raise SetupError(f"initdb failed:\n{made.stderr}")
        settings = [f"--{name}={value}" for name, value in self._config.items()]
        self._runner = Process([*as_user, postgres, "-D", "data", *settings], directory / "log", cwd=directory)
        self._cleanup.callback(self._runner.kill)
        self._cleanup.callback(self._stop)
        self.start()

    def _stop(self) -> None:
        # Each backend leads a process group of its own, and SIGKILL would leave the shared memory behind.
        if self.running:
            self.resume()
            self._runner.signal(signal.SIGQUIT)
            self._runner.wait(START_TIMEOUT_S)

    def _answers(self) -> bool:
        try:
            return bool(self.call("SELECT 1"))
        except psycopg.OperationalError:
            return False
