"""Servers in Docker, through testcontainers."""

import functools
import os
from collections.abc import Mapping, Sequence

import docker
import requests

from testbed.ports import HOST


@functools.cache
def docker_answers() -> bool:
    """Whether to use containers. TESTBED_LOCAL=1 chooses local processes even where an engine runs."""
    if os.environ.get("TESTBED_LOCAL") == "1":
        return False
    # A remote engine would publish the ports on its own loopback, out of our reach.
    if not os.environ.get("DOCKER_HOST", "unix://").startswith("unix://"):
        return False
    try:
        return bool(docker.from_env(timeout=5).ping())
    except (docker.errors.DockerException, requests.RequestException):
        return False


class Container:
    """A container that publishes one port, under the same number, on the host's loopback."""

    def __init__(
        self, image: str, port: int, *, command: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        # Imported late: it is slow to load, and of no use without an engine.
        from testcontainers.core.container import DockerContainer

        self._spec = DockerContainer(image, command=list(command) or None, env=dict(env or {}))
        self._spec.with_bind_ports(port, (HOST, port))
        self._container = None

    def start(self) -> None:
        if self._container is None:
            self._container = self._spec.start().get_wrapped_container()
        else:
            self._container.start()

    def _state(self) -> dict:
        self._container.reload()
        return self._container.attrs["State"]

    @property
    def pid(self) -> int:
        """The id on the engine's kernel, which is this machine's only on Linux."""
        return self._state()["Pid"]

    @property
    def running(self) -> bool:
        return self._container is not None and self._state()["Running"]

    @property
    def output(self) -> str:
        return self._container.logs().decode("utf-8", "replace")

    def signal(self, number: int) -> None:
        self._container.kill(int(number))

    def kill(self) -> None:
        if self.running:
            self._container.kill()
            self._container.wait()

    def remove(self) -> None:
        if self._container is not None:
            self._spec.stop()
