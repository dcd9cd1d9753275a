"""Payloads in Confluent's wire format, whose schemas come from a Schema Registry."""

import importlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import repeat
from time import monotonic
from typing import Any
from urllib.parse import unquote, urlsplit
from uuid import UUID

from pydantic import SecretStr

from firstseen.errors import FirstseenError, SettingsError, Unavailable
from firstseen.identity.framing import foreign_framing, is_confluent, unframe, with_schema_ids
from firstseen.identity.oddities import VALUE_BYTES_MAX, Unparsable
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Members, Parser, parse_json
from firstseen.identity.values import MISSING
from firstseen.logs import printable
from firstseen.model.records import Headers, Records
from firstseen.settings.model import Settings

TIMEOUT_S = 5
ASK_AGAIN_S = 10  # how long "no such schema" is believed, so that a run of bad records is not a run of requests
_UNKNOWN_IDS_MAX = 10_000
_NO_SUCH_ID = 2**31 - 1
_NOT_FOUND = (40401, 40402, 40403)  # The registry's own codes. Any web server can say 404.
_NOT_UNDERSTOOD = (400, 404, 405, 422, 501)
_MISSING = "a schema that it refers to is missing"
_VERSIONS_MAX = 1000
_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json-schema"}
_READER_MODULES = {"avro": "firstseen.identity.avro", "protobuf": "firstseen.identity.protobuf"}


def registry_parser(settings: Settings, *, name_types: bool) -> Parser:
    """Return the parser of the formats whose payloads begin with a schema's id."""
    if settings.schema_registry is not None:
        return RegistryParser(_Registry(settings, settings.schema_registry, name_types))
    if (form := settings.registry_formats[0]) == "json-schema":
        return FramedJsonParser()
    otherwise = ", or --proto FILE and --message NAME" if form == "protobuf" else ""
    raise SettingsError(f"--format {form} needs --schema-registry, such as http://localhost:8081{otherwise}.")


class FramedJsonParser(Parser):
    """JSON reads without its schema, so this format also works where no registry is given."""

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        return parse_json(unframe(value, headers)[1], oddities)


class RegistryParser(Parser):
    """Decodes each payload with the schema that wrote it.

    Each topic has a parser of its own, since an id names a schema only within the context of the topic's subject.
    """

    def __init__(self, registry: "_Registry", topic: str = "") -> None:
        self._registry = registry
        self._subject = f"{topic}-value" if topic else None
        self._topics: dict[str, RegistryParser] = {}
        self._readers: dict[bytes, Any] = {}
        self._unusable: dict[bytes, tuple[float, str]] = {}  # until when, and why

    def for_topic(self, topic: str) -> "RegistryParser":
        if topic not in self._topics:
            self._topics[topic] = RegistryParser(self._registry, topic)
        return self._topics[topic]

    def parse_all(self, records: Records, oddities: Counter[str]) -> list[Any]:
        return self.skim_all(records, oddities, None)

    def skim_all(self, records: Records, oddities: Counter[str], members: Members) -> list[Any]:
        if records.longest <= VALUE_BYTES_MAX:
            with suppress(Exception):  # A new schema or a bad payload. The loop below tells which.
                return self._read_by_schema(records, members)
        rows = zip(records.topics, records.values, records.headers)
        documents = []
        try:
            for topic, value, headers in rows:
                documents.append(self.for_topic(topic).parse(value, headers, oddities))
        except Unavailable as error:
            raise Unavailable(f"{error} The record at {records.place(len(documents))} needs it.") from None
        return documents

    def _read_by_schema(self, records: Records, members: Members) -> list[Any]:
        """Decode the payloads of each topic and schema together."""
        values: list[Any] = with_schema_ids(records)
        if len(records.topic_names) == 1 and all(values) and values[0][0] == 0:
            schema_id = values[0][:5]
            if all(map(bytes.startswith, values, repeat(schema_id))):
                reader = self.for_topic(records.topics[0])._readers[schema_id]
                return reader.read_all([value[5:] for value in values], members)  # type: ignore[no-any-return]
        groups: defaultdict[tuple[str, bytes], dict[int, bytes]] = defaultdict(dict)
        for index, (topic, value) in enumerate(zip(records.topics, values)):
            if value is not None:
                schema_id, body = unframe(value, None)
                groups[topic, schema_id][index] = body
        documents: dict[int, Any] = {}
        for (topic, schema_id), bodies in groups.items():
            reader = self.for_topic(topic)._readers[schema_id]
            documents |= dict(zip(bodies, reader.read_all(list(bodies.values()), members)))
        return list(map(documents.get, range(len(values)), repeat(MISSING)))

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        schema_id, body = unframe(value, headers)
        if schema_id not in self._readers:
            self._learn(schema_id)
        read = self._readers[schema_id]
        if read is None:
            return parse_json(body, oddities)
        try:
            return read.read_all([body])[0]
        except Unparsable:
            raise
        except RecursionError:
            raise Unparsable("too_deep") from None
        except Exception:  # The decoders raise a dozen kinds of error for damaged bytes, and use no server.
            raise Unparsable from None

    def why_unparsable(self, value: bytes, headers: Headers | None) -> str:
        if foreign := foreign_framing(value, headers):
            return foreign
        if not is_confluent(value, headers):
            remedy = "Check --format" + ", or give bare Protobuf's schema with --proto" * (
                "protobuf" in self._registry.formats
            )
            return f"Its payload does not begin with a schema id, as the Schema Registry's wire format does. {remedy}"
        schema_id, _ = unframe(value, headers)
        if schema_id in self._unusable and schema_id not in self._readers:
            return self._unusable[schema_id][1]
        return f"Its payload does not fit its schema, {_id_of(schema_id)}. Check its producer and --schema-registry"

    def warnings(self) -> dict[str, str]:
        return self._registry.warnings

    def unset(self, records: Records, paths: Sequence[Path | None], first_parts: list[bytes | None]) -> list[int]:
        converter = self._registry.converter
        if converter is None or converter.defaults.isdisjoint(first_parts):
            return []
        from firstseen.identity.protobuf import Reader, are_unset

        found = []
        for index, part in enumerate(first_parts):
            if part and part in converter.defaults:
                schema_id, body = unframe(records.values[index] or b"", records.headers[index])
                read = self.for_topic(records.topics[index])._readers[schema_id]
                if isinstance(read, Reader) and are_unset(read.message(body), paths):
                    found.append(index)
        return found

    def _learn(self, schema_id: bytes) -> None:
        if schema_id in self._unusable and self._unusable[schema_id][0] > monotonic():
            raise Unparsable("unknown_schema")
        try:
            self._readers[schema_id] = self._registry.reader(_id_of(schema_id), self._subject)
        except _Unusable as cause:  # Waiting would not cure it.
            if len(self._unusable) >= _UNKNOWN_IDS_MAX:
                self._unusable.clear()
            self._unusable[schema_id] = monotonic() + ASK_AGAIN_S, str(cause)
            raise Unparsable("unknown_schema") from None


def _format_of(schema: Any) -> str:
    return _FORMATS.get(schema.schema_type or "AVRO", "raw")


def _id_of(schema_id: bytes) -> int | UUID:
    return int.from_bytes(schema_id[1:], signed=True) if len(schema_id) == 5 else UUID(bytes=schema_id[1:])


class _Unusable(Exception):
    """The registry has no schema with this id that can be read. The argument says why, and what to do."""


class _TurnedDown(Unavailable):
    """Some server, which may not be the registry, did not understand a request."""


class _Registry:
    """Fetches schemas, and makes their decoders."""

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
        self._fetch_as = "serialized" if "protobuf" in self.formats else None  # Descriptors need no protoc.
        options = _client_options(url.get_secret_value())
        self._address = options["url"]
        self._client = SchemaRegistryClient(options)

    def reader(self, schema_id: int | UUID, subject: str | None) -> Any:
        """Return the schema's Reader, or None for JSON. Raises _Unusable."""
        try:
            schema = self._schema(schema_id, subject)
        except LookupError:
            raise _Unusable(
                f"The Schema Registry at {self._address} has no schema {schema_id}, which its payload names. "
                "Give --schema-registry the registry that its producer uses"
            ) from None
        if (form := _format_of(schema)) not in self.formats:
            raise _Unusable(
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
            raise _Unusable(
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
            with suppress(LookupError):  # Subjects may be named after records, and not after topics.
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
