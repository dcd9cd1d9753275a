"""Payloads in Confluent's wire format, whose schemas come from a Schema Registry."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from time import monotonic
from typing import Any
from uuid import UUID

from firstseen.errors import SettingsError, Unavailable
from firstseen.identity.framing import foreign_framing, is_confluent, unframe, with_schema_ids
from firstseen.identity.oddities import VALUE_BYTES_MAX, Unparsable
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Members, Parser, parse_json
from firstseen.identity.registry_client import Registry, UnusableSchema
from firstseen.identity.values import MISSING
from firstseen.model.records import Headers, Records
from firstseen.settings.model import Settings

ASK_AGAIN_S = 10  # An unknown id is remembered this long, so that many bad records cause few requests.
_UNKNOWN_IDS_MAX = 10_000


def registry_parser(settings: Settings, *, name_types: bool) -> Parser:
    """Return the parser of the formats whose payloads begin with a schema's id."""
    if settings.schema_registry is not None:
        return RegistryParser(Registry(settings, settings.schema_registry, name_types))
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

    def __init__(self, registry: Registry, topic: str = "") -> None:
        self._registry = registry
        self._subject = f"{topic}-value" if topic else None
        self._topics: dict[str, RegistryParser] = {}
        self._readers: dict[bytes, Any] = {}
        self._unusable: dict[bytes, tuple[float, str]] = {}  # for each id: when to ask again, and the cause

    def for_topic(self, topic: str) -> "RegistryParser":
        if topic not in self._topics:
            self._topics[topic] = RegistryParser(self._registry, topic)
        return self._topics[topic]

    def parse_all(self, records: Records, oddities: Counter[str]) -> list[Any]:
        return self.skim_all(records, oddities, None)

    def skim_all(self, records: Records, oddities: Counter[str], members: Members) -> list[Any]:
        if records.longest <= VALUE_BYTES_MAX:
            with suppress(Exception):  # A schema is new or a payload is bad. The loop below deals with either.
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
        except UnusableSchema as cause:  # This is no outage, so the record passes as unparsable.
            if len(self._unusable) >= _UNKNOWN_IDS_MAX:
                self._unusable.clear()
            self._unusable[schema_id] = monotonic() + ASK_AGAIN_S, str(cause)
            raise Unparsable("unknown_schema") from None


def _id_of(schema_id: bytes) -> int | UUID:
    return int.from_bytes(schema_id[1:], signed=True) if len(schema_id) == 5 else UUID(bytes=schema_id[1:])
