"""One real Redis or Valkey server."""

import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from testbed.certificates import issue_certificates
from testbed.containers import Container, docker_answers
from testbed.install import conda_package
from testbed.ports import HOST, free_port
from testbed.process import Process, Server, scratch_directory
from testbed.programs import locate

IMAGE = "redis:7.4.6"


class Redis(Server):
    """`with Redis({"maxmemory": "2mb"}) as server:` gives a server at `server.url`.

    It saves nothing by itself, so it restarts empty unless a client has sent SAVE.
    It runs in Docker where an engine answers, unless `local` is set.
    """

    program = "redis"
    directory: Path
    """Where a local server keeps its files, such as dump.rdb."""

    def __init__(self, config: Mapping[str, object] | None = None, *, local: bool = False) -> None:
        self.host = HOST
        self.port = free_port()
        self._config = {"port": self.port, "bind": HOST, "save": '""', "repl-diskless-sync-delay": 0, **(config or {})}
        self._local = local

    @property
    def address(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        return f"redis://{self.address}"

    def client(self, **options: Any) -> redis.Redis:
        """A client that reconnects once, so that it outlives a restart. It is closed with the server."""
        client = self._connect(**options)
        self._cleanup.callback(client.close)
        return client

    def call(self, *command: object) -> Any:
        """Run one command on a connection of its own, with replies as text."""
        with self._connect(decode_responses=True) as client:
            return client.execute_command(*command)

    def add_user(self, name: str, rules: str, password: str | None = None) -> str:
        """Add an ACL user with rules such as "~* +@all -info", and return its URL. A restart forgets it."""
        return add_user([self], self.url, name, rules, password)

    def _connect(self, **options: Any) -> redis.Redis:
        defaults = {"password": self._config.get("requirepass"), "socket_timeout": 30, "retry": Retry(NoBackoff(), 1)}
        return redis.Redis.from_url(self.url, **(defaults | options))

    def _open(self) -> None:
        if self._local or not docker_answers():
            self.directory = self._cleanup.enter_context(scratch_directory(self.program))
            self._runner = Process(self._command(), self.directory / "log", cwd=self.directory)
            self._cleanup.callback(self._runner.kill)
        else:
            # Only the host's loopback leads to the container's own interface.
            config = self._config | {"bind": "0.0.0.0", "protected-mode": "no"}
            script = 'printf "%s" "$CONFIG" > /tmp/redis.conf && exec redis-server /tmp/redis.conf'
            self._runner = Container(IMAGE, self.port, command=["sh", "-c", script], env={"CONFIG": _as_text(config)})
            self._cleanup.callback(self._runner.remove)
        self.start()

    def _command(self) -> list[str | Path]:
        # A file, not flags: Sentinel rewrites it, so that a restarted server keeps its role.
        path = self.directory / "redis.conf"
        path.write_text(_as_text(self._config))
        return [locate(self.program), path]

    def _answers(self) -> bool:
        try:
            return bool(self.call("PING"))
        except (redis.AuthenticationError, redis.ResponseError):
            return True  # A refusal is an answer too.
        except (redis.ConnectionError, redis.TimeoutError):
            return False


class Valkey(Redis):
    """Valkey, always as a local process."""

    program = "valkey"

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        super().__init__(config, local=True)


class Redis8(Redis):
    """The newest Redis, from conda-forge."""

    def __init__(self) -> None:
        super().__init__(local=True)

    def _command(self) -> list[str | Path]:
        return [conda_package("redis-server", "8.8") / "bin/redis-server", *super()._command()[1:]]


class TlsRedis(Redis):
    """A local server that speaks only TLS, under a throw-away CA. With `mutual`, clients need a certificate too."""

    def __init__(self, config: Mapping[str, object] | None = None, *, mutual: bool = False) -> None:
        super().__init__(config, local=True)
        self._mutual = mutual

    @property
    def url(self) -> str:
        files = {"ssl_ca_certs": self.certificates.ca}
        if self._mutual:
            files |= {"ssl_certfile": self.certificates.identity, "ssl_keyfile": self.certificates.identity}
        return f"rediss://{self.address}?{urlencode(files, safe='/')}"

    def _open(self) -> None:
        self.certificates = issue_certificates(self._cleanup.enter_context(scratch_directory("tls")))
        self._config |= {
            "port": 0,
            "tls-port": self.port,
            "tls-ca-cert-file": self.certificates.ca,
            "tls-cert-file": self.certificates.identity,
            "tls-key-file": self.certificates.identity,
            "tls-auth-clients": "yes" if self._mutual else "no",
        }
        super()._open()


def add_user(servers: Sequence[Redis], url: str, name: str, rules: str, password: str | None) -> str:
    """Add an ACL user to each server, since users are not replicated. Return `url` with the credentials in it."""
    password = password or secrets.token_hex(8)
    for server in servers:
        server.call("ACL", "SETUSER", name, "reset", "on", f">{password}", *rules.split())
    return url.replace("://", f"://{quote(name, safe='')}:{quote(password, safe='')}@", 1)


def _as_text(config: Mapping[str, object]) -> str:
    return "".join(f"{name} {value}\n" for name, value in config.items())
