"""One real Apache Kvrocks, which speaks Redis's protocol and keeps its data in RocksDB."""

import os
from collections.abc import Mapping
from pathlib import Path

from testbed.redis import Redis


class Kvrocks(Redis):
    """Always a local process. Unlike `Redis`, it restarts with all that it was sent."""

    program = "kvrocks"

    def __init__(self, config: Mapping[str, object] | None = None) -> None:
        super().__init__(local=True)
        self._config = {"port": self.port, "bind": self.host, "dir": "data", "log-dir": "stdout", **(config or {})}

    def _command(self) -> list[str | Path]:
        program, config = super()._command()
        return [program, "--config", config]

    @property
    def write_ahead_log(self) -> Path:
        return max((self.directory / "data" / "db").glob("*.log"))

    def lose_power(self, log_bytes: int) -> None:
        """Kill it and cut its write-ahead log to this size, as if the rest had never reached the disk."""
        self.kill()
        os.truncate(self.write_ahead_log, log_bytes)
