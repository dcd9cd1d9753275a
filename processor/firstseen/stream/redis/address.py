"""The forms of `--redis`."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit, urlunsplit

from redis.connection import Connection, parse_url

from firstseen.errors import SettingsError
from firstseen.stream.redis.packing import Packer

Node = tuple[str, int]

_FORMS = (
    "--redis is not a Redis address. Use redis://[USER:PASSWORD@]HOST:PORT[/DB], rediss://... for TLS, or "
    "redis+sentinel://HOST:PORT,HOST:PORT/NAME. In a password, write /, ?, # and @ as %2F, %3F, %23 and %40."
)


@dataclass(frozen=True)
class Address:
    """Where to look for Redis, and how to connect. `str()` of it holds no secret."""

    seeds: list[Node]
    service: str | None
    """The primary's name, where the seeds are Sentinels."""

    options: dict[str, Any] = field(repr=False)
    sentinel_options: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        seeds = ",".join(f"{host}:{port}" if port else host for host, port in self.seeds)
        return "/".join(str(part) for part in (seeds, self.service, self.options.get("db")) if part)

    def masked(self, text: str) -> str:
        """Take the passwords out of a server's words. One that does not know AUTH quotes its arguments."""
        for options in (self.options, self.sentinel_options):
            if password := options.get("password"):
                text = text.replace(f"'{password}'", "'***'")
        return text

    def options_for(self, timeout_s: float, *, sentinel: bool = False) -> dict[str, Any]:
        """The options of a connection, less its place. It never retries: to repeat a command is the caller's choice."""
        options = {"socket_timeout": timeout_s, "socket_connect_timeout": min(timeout_s, 3)}
        options |= self.sentinel_options if sentinel else self.options
        fixed = {"protocol": 2, "decode_responses": False, "retry_on_timeout": False, "health_check_interval": 0}
        return {name: value for name, value in options.items() if name not in ("host", "port")} | fixed

    def connection(self, node: Node, timeout_s: float) -> Connection:
        """Make a connection, not yet open."""
        options = self.options_for(timeout_s)
        kind = options.pop("connection_class", Connection)
        place = {} if "path" in options else {"host": node[0], "port": node[1], "socket_keepalive": True}
        connection: Connection = kind(**options | place, command_packer=Packer())
        return connection


def parse_address(url: str) -> Address:
    """Read a URL. Errors repeat no part of it, because a mistyped one may have its password anywhere."""
    try:
        address = _parse(url.strip())
        address.connection(address.seeds[0], 1)  # refuses unknown options
    except (ValueError, TypeError):
        raise SettingsError(_FORMS) from None
    return address


def _parse(url: str) -> Address:
    parts = urlsplit(url if "://" in url else f"redis://{url}")
    if "@" in parts.path + parts.fragment or (parts.query and "=" not in parts.query):
        raise ValueError
    scheme, _, variant = parts.scheme.partition("+")
    if not variant:
        options = parse_url(parts.geturl() if scheme != "unix" else url)
        if scheme != "unix" and parts.path.strip("/") and "db" not in options:
            raise ValueError
        seed = (
            (options["path"], 0) if "path" in options else (options.get("host", "localhost"), options.get("port", 6379))
        )
        return Address([seed], None, options, {})

    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, db = parts.path.strip("/").partition("/")
    if variant != "sentinel" or not service:
        raise ValueError
    options = parse_url(urlunsplit((scheme, f"{credentials}{at}primary", db, parts.query, "")))
    sentinel_options = {name: value for name, value in options.items() if name.startswith(("ssl_", "connection_"))}
    for name in ("username", "password"):
        sentinel_options[name] = options.pop(f"sentinel_{name}", None)
    seeds = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
    nodes = [(seed.hostname or "localhost", seed.port or 26379) for seed in seeds]
    return Address(list(dict.fromkeys(nodes)), unquote(service), options, sentinel_options)
