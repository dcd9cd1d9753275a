"""A stand-in for a Schema Registry: the few calls that serializers and readers make, over real HTTP on loopback."""

import base64
import json
import threading
import uuid
from collections.abc import Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, unquote, urlsplit

from testbed.ports import HOST, free_port

Reply = tuple[int, Any]


class MockRegistry:
    """Use it in a `with` block. `stop` and `start` make an outage, after which the port and the schemas are the same.

    It checks no schema. A Protobuf schema is held as the Python client sends it, a file descriptor in base 64.
    """

    def __init__(self, login: str | None = None) -> None:
        self.port = free_port()
        self.login = login
        """USER:PASSWORD that every request must bring, if any."""
        self.failing_with: int | None = None
        """An HTTP status to answer every request with."""
        self.knows_guids = True
        """If not, a look-up by GUID gets a bare 404, as from Apicurio."""
        self.requests: list[str] = []
        self._schemas: list[dict[str, Any]] = []
        self._subjects: dict[str, list[dict[str, Any]]] = {}
        self._lock = threading.Lock()
        self._server: ThreadingHTTPServer | None = None

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._server = ThreadingHTTPServer((HOST, self.port), lambda *arguments: _Handler(self, *arguments))
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def register(self, subject: str, schema: str, kind: str = "AVRO", references: Sequence[dict[str, Any]] = ()) -> int:
        """Add a schema to a subject, unless it is there, and return its id."""
        return int(self._register(subject, schema, kind, references)["id"])

    def _register(self, subject: str, schema: str, kind: str, references: Sequence[dict[str, Any]]) -> dict[str, Any]:
        entry: dict[str, Any] = {"schema": schema, "references": list(references)}
        if kind != "AVRO":  # A real registry leaves the default out.
            entry["schemaType"] = kind
        with self._lock:
            if entry not in self._schemas:
                self._schemas.append(entry)
            number = self._schemas.index(entry) + 1
            versions = self._subjects.setdefault(subject, [])
            if all(version["id"] != number for version in versions):
                names = {"id": number, "guid": str(uuid.UUID(int=number)), "subject": subject}
                versions.append(entry | names | {"version": len(versions) + 1})
            return next(version for version in versions if version["id"] == number)

    def _visible(self, wanted: list[str]) -> list[dict[str, Any]]:
        """A subject such as `:.team:orders-value` is in a context, whose ids are found only through a subject."""
        return [
            version
            for subject, versions in self._subjects.items()
            if not subject.startswith(":.") or subject.rpartition(":")[2] in wanted
            for version in versions
        ]

    def answer(self, method: str, path: str, authorization: str | None, body: Any) -> Reply:
        """Return the status and the JSON body for one request."""
        self.requests.append(f"{method} {path}")
        if self.failing_with:
            return _error(self.failing_with, self.failing_with)
        if self.login and authorization != "Basic " + base64.b64encode(self.login.encode()).decode():
            return _error(401, 401)
        match method, *map(unquote, urlsplit(path).path.strip("/").split("/")):
            case "GET", "schemas", "ids" | "guids" as kind, wanted if kind == "ids" or self.knows_guids:
                return _find(self._visible(parse_qs(urlsplit(path).query).get("subject", [])), kind[:-1], wanted, 40403)
            case "GET", "subjects", subject, "versions", wanted:
                return _find(self._subjects.get(subject, []), "version", wanted, 40402)
            case "POST", "subjects", subject, "versions":
                return 200, self._register(
                    subject, body["schema"], body.get("schemaType", "AVRO"), body.get("references") or ()
                )
            case "POST", "subjects", subject:
                return _find(self._subjects.get(subject, []), "schema", body["schema"], 40403)
        return _error(404, 404)


def _find(versions: list[dict[str, Any]], field: str, wanted: str, missing_code: int) -> Reply:
    return next(((200, version) for version in versions if str(version[field]) == wanted), _error(404, missing_code))


def _error(status: int, code: int) -> Reply:
    return status, {"error_code": code, "message": f"Error {code}"}


class _Handler(BaseHTTPRequestHandler):
    """Speaks HTTP/1.0, so no connection outlives `stop`."""

    def __init__(self, registry: MockRegistry, *arguments: Any) -> None:
        self._registry = registry
        super().__init__(*arguments)

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self._registry.answer(
            self.command, self.path, self.headers["Authorization"], json.loads(sent or "{}")
        )
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        """Keep the tests' output clean."""
