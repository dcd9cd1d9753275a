"""Choosing the parser for --format, and reading a topic whose records are in several formats."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity.framing import is_confluent
from firstseen.identity.paths import Path
from firstseen.identity.payloads import JsonParser, MsgpackParser, Parser
from firstseen.identity.values import MISSING
from firstseen.model.records import Headers, Records
from firstseen.settings.model import Settings

_JSON_STARTS = b"{[\xef"  # an object, an array, or a byte-order mark
_MSGPACK_STARTS = bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)])  # a map or an array


def parser_for(settings: Settings, *, name_types: bool) -> Parser:
    """Return the parser of whole payloads. With `name_types`, Avro and Protobuf records carry their type's name."""
    parsers: dict[str, Parser] = {}
    if settings.registry_formats:
        from firstseen.identity.registry import registry_parser

        parsers["registry"] = registry_parser(settings, name_types=name_types)
    if "msgpack" in settings.formats:
        parsers["msgpack"] = MsgpackParser()
    if "json" in settings.formats:
        parsers["json"] = JsonParser()
    if settings.proto and settings.message:
        try:
            from firstseen.identity.proto_file import ProtoFileParser
        except ImportError:
            raise SettingsError("--proto needs an extra. Run: pip install 'firstseen[protobuf]'") from None
        parsers["proto"] = ProtoFileParser(settings.proto, settings.message)
    return MixedParser(parsers) if len(parsers) > 1 else next(iter(parsers.values()))


class MixedParser(Parser):
    """Tells each payload's format by how it begins, and never by trying: most short texts are valid MessagePack.

    The last of the parsers takes a payload that begins like none of the others.
    """

    def __init__(self, parsers: dict[str, Parser]) -> None:
        self._parsers, self._registry = parsers, parsers.get("registry")
        *_, self._otherwise = parsers.values()
        starts = {"json": _JSON_STARTS, "msgpack": _MSGPACK_STARTS}
        self._by_start = {bytes([byte]): parsers[name] for name in starts.keys() & parsers for byte in starts[name]}

    def for_topic(self, topic: str) -> Parser:
        return MixedParser({name: parser.for_topic(topic) for name, parser in self._parsers.items()})

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        return self._parser_of(value, headers).decode(value, headers, oddities)

    def parse_all(self, records: Records, oddities: Counter[str]) -> list[Any]:
        documents = [MISSING] * len(records)
        for parser, indexes in self._by_parser(records):
            for index, document in zip(indexes, parser.parse_all(records.take(indexes), oddities)):
                documents[index] = document
        return documents

    def why_unparsable(self, value: bytes, headers: Headers | None) -> str:
        return self._parser_of(value, headers).why_unparsable(value, headers)

    def unset(self, records: Records, paths: Sequence[Path | None], first_parts: list[bytes | None]) -> list[int]:
        return [
            indexes[at]
            for parser, indexes in self._by_parser(records)
            for at in parser.unset(records.take(indexes), paths, [first_parts[index] for index in indexes])
        ]

    def warnings(self) -> dict[str, str]:
        return self._registry.warnings() if self._registry else {}

    def _parser_of(self, value: bytes, headers: Headers | None) -> Parser:
        if self._registry and (headers or value[:1] < b"\x02") and is_confluent(value, headers):
            return self._registry
        return self._by_start.get(value[:1], self._otherwise)

    def _by_parser(self, records: Records) -> Iterator[tuple[Parser, list[int]]]:
        indexes = defaultdict(list)
        for index, (value, headers) in enumerate(zip(records.values, records.headers)):
            if value is not None:
                indexes[self._parser_of(value, headers)].append(index)
        return iter(indexes.items())
