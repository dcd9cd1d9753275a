"""A real Apicurio Registry, reached through its Confluent-compatible API. Run as a module, it only fetches the jars."""

import json
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from testbed.cache import cached
from testbed.kafka import QUICK_JVM, fetch_jars
from testbed.ports import HOST, free_port
from testbed.process import Process, Server, scratch_directory
from testbed.programs import locate


def runner_jar() -> Path:
    def fetch(directory: Path) -> None:
        fetch_jars(Path(__file__).with_name("apicurio-pom.xml"), directory)
        with tarfile.open(next(directory.glob("*.tar.gz"))) as archive:
            archive.extractall(directory, filter="data")

    return next(cached("apicurio-2.3.1", fetch).rglob("*-runner.jar"))


class Apicurio(Server):
    """It keeps its schemas in memory. It cannot look one up by GUID, and gives Protobuf schemas as .proto text."""

    def _open(self) -> None:
        directory, port = self._cleanup.enter_context(scratch_directory("apicurio")), free_port()
        self.url = f"http://{HOST}:{port}/apis/ccompat/v6"
        options = [f"-Dquarkus.http.host={HOST}", f"-Dquarkus.http.port={port}"]
        self._runner = Process([locate("java"), *QUICK_JVM, *options, "-jar", runner_jar()], directory / "log")
        self._cleanup.callback(self._runner.kill)
        self.start()

    def register(self, subject: str, schema: str, kind: str = "AVRO", references: Sequence[dict[str, Any]] = ()) -> int:
        """Add a schema to a subject, unless it is there, and return its id."""
        body = {"schema": schema, "schemaType": kind, "references": list(references)}
        return int(self._call("POST", f"subjects/{subject}/versions", body)["id"])

    def empty(self) -> None:
        """Delete every subject."""
        for subject in self._call("GET", "subjects"):
            self._call("DELETE", f"subjects/{subject}")

    def _answers(self) -> bool:
        try:
            return self._call("GET", "subjects") is not None
        except OSError:
            return False

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        data, headers = body and json.dumps(body).encode(), {"Content-Type": "application/json"}
        with urlopen(Request(f"{self.url}/{path}", data, headers, method=method), timeout=60) as reply:
            return json.load(reply)


if __name__ == "__main__":
    runner_jar()
