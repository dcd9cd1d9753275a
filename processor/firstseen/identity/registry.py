"""Payloads in Confluent's wire format, whose schemas come from a Schema Registry."""

import importlib
from collections import Counter
from collections.abc import Callable
from time import monotonic
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from pydantic import SecretStr

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.identity.oddities import Unparsable
from firstseen.identity.payloads import Parser, parse_json
from firstseen.model.records import Headers

TIMEOUT_S = 5
ASK_AGAIN_S = 10  # how long "no such schema" is believed, so that a run of bad records is not a run of requests
_UNKNOWN_IDS_MAX = 10_000
_ID_HEADER = "__value_schema_id"
_ID_BYTES = {b"\x00": 5, b"\x01": 17}  # by magic byte: a 32-bit id, or a GUID
_NOT_FOUND = (40401, 40402, 40403)  # The registry's own codes. Any web server can say 404.
_SCHEMA_TYPES = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}
_READER_MODULES = {"avro": "firstseen.identity.avro", "protobuf": "firstseen.identity.protobuf"}


def registry_parser(form: str, url: SecretStr | None) -> Parser:
    """Return the parser of one of the registry's formats."""
    if url is not None:
        return RegistryParser(form, url)
    if form == "json-schema":
        return FramedJsonParser()
    raise SettingsError(f"--format {form} needs --schema-registry, such as http://localhost:8081.")


def _unframe(value: bytes, headers: Headers | None) -> tuple[bytes, bytes]:
    """Return the schema's id and the body. An id in a header is followed there by what would follow it in the value."""
    framed = (dict(headers or ()).get(_ID_HEADER) or b"") + value
    size = _ID_BYTES.get(framed[:1])
    if size is None or len(framed) < size:
        raise Unparsable
    return framed[:size], framed[size:]


class FramedJsonParser(Parser):
    """JSON reads without its schema, so this format also works where no registry is given."""

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        return parse_json(_unframe(value, headers)[1], oddities)


class RegistryParser(Parser):
    """Decodes each payload with the schema that wrote it. Each schema is fetched once."""

    def __init__(self, form: str, url: SecretStr) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient

            self._readers_of = importlib.import_module(_READER_MODULES[form]) if form in _READER_MODULES else None
        except ImportError:
            raise SettingsError(f"--format {form} needs an extra. Run: pip install 'firstseen[{form}]'") from None
        self._schema_type = _SCHEMA_TYPES[form]
        self._fetch_as = "serialized" if form == "protobuf" else None  # Descriptors need no protoc.
        options = _client_options(url.get_secret_value())
        self._address = options["url"]
        self._client = SchemaRegistryClient(options)
        self._readers: dict[bytes, Callable[[bytes], Any] | None] = {}
        self._unknown_until: dict[bytes, float] = {}

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        schema_id, body = _unframe(value, headers)
        if schema_id not in self._readers:
            self._learn(schema_id)
        read = self._readers[schema_id]
        if read is None:
            return parse_json(body, oddities)
        try:
            return read(body)
        except Unparsable:
            raise
        except RecursionError:
            raise Unparsable("too_deep") from None
        except Exception:  # The decoders raise a dozen kinds of error for damaged bytes, and use no server.
            raise Unparsable from None

    def _learn(self, schema_id: bytes) -> None:
        if self._unknown_until.get(schema_id, 0) > monotonic():
            raise Unparsable("unknown_schema")
        try:
            if len(schema_id) == 5:
                schema = self._ask(self._client.get_schema, int.from_bytes(schema_id[1:], signed=True), None)
            else:
                schema = self._ask(self._client.get_schema_by_guid, str(UUID(bytes=schema_id[1:])))
            if (schema.schema_type or "AVRO") != self._schema_type:
                raise Unparsable("unknown_schema")
            texts = self._with_references("", schema, {})
            self._readers[schema_id] = self._readers_of.reader(texts) if self._readers_of else None
        except FirstseenError:
            raise
        except Exception:  # There is no such schema, or our library cannot read it. Waiting would cure neither.
            if len(self._unknown_until) >= _UNKNOWN_IDS_MAX:
                self._unknown_until.clear()
            self._unknown_until[schema_id] = monotonic() + ASK_AGAIN_S
            raise Unparsable("unknown_schema") from None

    def _with_references(self, name: str, schema: Any, texts: dict[str, str]) -> dict[str, str]:
        """Add this schema's text by name, after the texts of all those that it refers to."""
        for reference in (schema.references or ()) if self._readers_of else ():
            if reference.name not in texts:
                version = self._ask(self._client.get_version, reference.subject, reference.version, True)
                self._with_references(reference.name, version.schema, texts)
        texts[name] = schema.schema_str
        return texts

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        registry = f"The Schema Registry at {self._address}"
        try:
            return call(*arguments, self._fetch_as)
        except SchemaRegistryError as error:
            if error.http_status_code == 404 and error.error_code in _NOT_FOUND:
                raise Unparsable("unknown_schema") from None
            if error.http_status_code in (401, 403):
                raise FirstseenError(
                    f"{registry} refused access (HTTP {error.http_status_code}). Give --schema-registry a user that "
                    "may read schemas, as https://USER:PASSWORD@HOST."
                ) from None
            cause = f"HTTP {error.http_status_code}"
        except Exception as error:  # The HTTP library differs between versions of the client, and so do its errors.
            cause = type(error).__name__
        raise Unavailable(
            f"{registry} gives no schema ({cause}). Check the server, or the address in --schema-registry."
        )


def _client_options(urls: str) -> dict[str, Any]:
    """Keep the password apart from the address, which messages show. The caller retries, so the client does not."""
    options: dict[str, Any] = {"timeout": TIMEOUT_S, "max.retries": 0}
    addresses = []
    for url in urls.split(","):
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            usable = usable and "@" not in parts.path + parts.query + parts.fragment
        except ValueError:
            usable = False
        if not usable:
            raise SettingsError(
                "--schema-registry must look like https://HOST:PORT or https://USER:PASSWORD@HOST:PORT, with any "
                "/ , ? or # in the password percent-encoded."
            )
        if parts.username:
            options["basic.auth.user.info"] = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        addresses.append(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")
    return options | {"url": ",".join(addresses)}
