"""Fetching schemas from a Schema Registry, and telling an unknown schema from an outage."""

import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from pydantic import SecretStr

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.logs import printable
from firstseen.settings.model import Settings

TIMEOUT_S = 5
_NO_SUCH_ID = 2**31 - 1
_NOT_FOUND = (40401, 40402, 40403)  # These error codes are the registry's own. A bare 404 may be a proxy's.
_NOT_UNDERSTOOD = (400, 404, 405, 422, 501)
_MISSING = "a schema that it refers to is missing"
_VERSIONS_MAX = 1000
_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}
_READER_MODULES = {"avro": "firstseen.identity.avro", "protobuf": "firstseen.identity.protobuf"}


class UnusableSchema(Exception):
    """The registry has no schema with this id that can be read. The argument says why, and what to do."""


class _TurnedDown(Unavailable):
    """Some server, which may not be the registry, did not understand a request."""


class Registry:
    """Fetches schemas, and makes a Reader for each."""

    def __init__(self, settings: Settings, url: SecretStr, name_types: bool) -> None:
        self.formats, self._settings, self._name_types = settings.registry_formats, settings, name_types
        self.warnings: dict[str, str] = {}
        self._modules: dict[str, Any] = {}
        for form in self.formats:
            try:
                from confluent_kafka.schema_registry import SchemaRegistryClient

                self._modules[form] = form in _READER_MODULES and importlib.import_module(_READER_MODULES[form])
            except ImportError:
                raise SettingsError(f"--format {form} needs an extra. Run: pip install 'firstseen[{form}]'") from None
        self.converter = self._modules["protobuf"].Converter() if "protobuf" in self.formats else None
        self._fetch_as = "serialized" if "protobuf" in self.formats else None  # Ask for compiled descriptors.
        options = _client_options(url.get_secret_value())
        self._address = options["url"]
        self._client = SchemaRegistryClient(options)

    def reader(self, schema_id: int | UUID, subject: str | None) -> Any:
        """Return the schema's Reader, or None for JSON. Raises UnusableSchema."""
        try:
            schema = self._schema(schema_id, subject)
        except LookupError:
            raise UnusableSchema(
                f"The Schema Registry at {self._address} has no schema {schema_id}, which its payload names. "
                "Give --schema-registry the registry that its producer uses"
            ) from None
        if (form := _format_of(schema)) not in self.formats:
            raise UnusableSchema(
                f"Its schema, {schema_id}, is not for --format {self._settings.format}. Give --format {form}"
            )
        if not self._modules[form]:
            return None
        try:
            return self._reader(schema, self._unnamed_type(form, subject))
        except FirstseenError:
            raise
        except OSError as error:  # Compiling needs a temporary directory and a process. The schema is not at fault.
            raise Unavailable(f"Schema {schema_id} could not be compiled ({error}). Check TMPDIR.") from None
        except Exception as error:  # The libraries raise many kinds of error for a schema that they cannot read.
            raise UnusableSchema(
                f"Its schema, {schema_id}, cannot be read: {printable(str(error)[:200].rstrip('.'))}. Mend the schema "
                "or the registry, or use --format raw with a key from record:key or header:NAME"
            ) from None

    def _reader(self, schema: Any, unnamed: str | None) -> Any:
        texts, form = self._with_references("", schema, {}), _format_of(schema)
        converter = [self.converter] * (form == "protobuf")
        return self._modules[form].Reader(texts, *converter, name_types=self._name_types, unnamed=unnamed)

    def _unnamed_type(self, form: str, subject: str | None) -> str | None:
        """Among several formats, the topic's own type carries no name, so that it equals its copy in JSON.

        That is --message, or else the type that was first registered for the topic, which never changes.
        """
        if len(self._settings.formats) == 1 or (self._settings.message and not self._settings.proto):
            return self._settings.message
        with suppress(LookupError):
            for version in range(1, _VERSIONS_MAX) if subject else ():
                if _format_of(schema := self._ask(self._client.get_version, subject, version, True).schema) == form:
                    return self._reader(schema, None).main_type  # type: ignore[no-any-return]
        self.warnings["--format"] = (
            f"The Schema Registry has no {form} schema under {subject or 'a topic'}, so it is not known which type the "
            "other format's records stand for, and no copy matches across formats. Give its full name with --message."
        )
        return None

    def _schema(self, schema_id: int | UUID, subject: str | None) -> Any:
        if isinstance(schema_id, UUID):
            return self._ask(self._client.get_schema_by_guid, str(schema_id))
        if subject:
            with suppress(LookupError):  # Under RecordNameStrategy the topic has no subject.
                return self._ask(self._client.get_schema, schema_id, subject)
        return self._ask(self._client.get_schema, schema_id, None)

    def _with_references(self, name: str, schema: Any, texts: dict[str, str]) -> dict[str, str]:
        """Add this schema's text by name, after the texts of all those that it refers to."""
        for reference in schema.references or ():
            if reference.name not in texts:
                version = self._ask(self._client.get_version, reference.subject, reference.version, True)
                self._with_references(reference.name, version.schema, texts)
        texts[name] = schema.schema_str
        return texts

    def _ask(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Raises LookupError only where waiting would not help.

        A registry turns down a request that it does not understand, such as one for the GUID that a malformed record
        seems to name, with the same status as a proxy whose registry is away. To tell the two apart, ask for an id that
        every registry can answer about, and then ask again.
        """
        with suppress(_TurnedDown):
            return self._request(call, *arguments)
        with suppress(LookupError):
            self._request(self._client.get_schema, _NO_SUCH_ID, None)
        try:
            return self._request(call, *arguments)
        except _TurnedDown:
            raise LookupError(_MISSING) from None

    def _request(self, call: Callable[..., Any], *arguments: Any) -> Any:
        from confluent_kafka.schema_registry.error import SchemaRegistryError

        registry, failure = f"The Schema Registry at {self._address}", Unavailable
        try:
            return call(*arguments, self._fetch_as)
        except SchemaRegistryError as error:
            if error.http_status_code == 404 and error.error_code in _NOT_FOUND:
                raise LookupError(_MISSING) from None
            if error.http_status_code in (401, 403):
                raise FirstseenError(
                    f"{registry} refused access (HTTP {error.http_status_code}). Give --schema-registry a user that "
                    "may read schemas, as https://USER:PASSWORD@HOST."
                ) from None
            cause = f"HTTP {error.http_status_code}"
            if error.http_status_code in _NOT_UNDERSTOOD:
                failure = _TurnedDown
        except Exception as error:  # The HTTP library differs between versions of the client, and so do its errors.
            cause = type(error).__name__
        raise failure(f"{registry} gives no schema ({cause}). Check the server, or the address in --schema-registry.")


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


def _format_of(schema: Any) -> str:
    return _FORMATS.get(schema.schema_type or "AVRO", "raw")
