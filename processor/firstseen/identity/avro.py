"""Decoding Avro payloads into normal values, as values.py defines them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from functools import cache
from io import BytesIO
from itertools import chain
from operator import itemgetter
from secrets import token_hex
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer
from fastavro.read import LOGICAL_READERS

from firstseen.identity.oddities import DEPTH_MAX, Unparsable
from firstseen.identity.payloads import Members
from firstseen.identity.values import LOSSLESS, TYPE_NAME, normal_float, normalise, text_or_bytes
from firstseen.times import EPOCH

# Our logical types have names of their own, so that a program which embeds firstseen keeps fastavro's.
_OURS = "firstseen-"
_SECRET = token_hex(6)
_DECIMAL_BYTES_MAX = 2000  # Turning more into digits takes quadratic time.
_CANONICAL_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class Reader:
    """Decodes the bodies of the last of these schemas, which may use the types of those before it.

    With `name_types`, a record carries its type's name, unless that is `unnamed`.
    """

    def __init__(self, texts: dict[str, str], *, name_types: bool, unnamed: str | None) -> None:
        *self._imported, self._root = (_prepared(json.loads(text)) for text in texts.values())
        self._name_types, self._unnamed = name_types, unnamed
        schema, named = _parsed(self._root, self._imported)
        arrays = (each for each in _types_in([schema, *named.values()]) if _is(each, "array"))
        if any(_takes_no_bytes(array["items"], named) for array in arrays):
            raise ValueError("it has an array of nulls, of which a few bytes could claim billions")
        self.main_type: str | None = schema["name"] if _is(schema, "record") else None
        self._is_normal = _is_shallow(schema, named)
        self._batch_schemas: dict[Members, tuple[Any, list[str]]] = {}

    def read_all(self, bodies: list[bytes], members: Members = None) -> list[Any]:
        """Decode every body, or raise. Given `members`, the other top-level fields are checked but are not normal."""
        if members not in self._batch_schemas:
            self._batch_schemas[members] = self._batch_schema(members)
        schema, unread_texts = self._batch_schemas[members]
        documents = _decode_together(bodies, schema)
        for name in unread_texts:  # They were read as bytes, since checking their UTF-8 all at once is quicker.
            b"\n".join(map(itemgetter(name), documents)).decode()
        if not self._is_normal:
            documents = list(map(normalise, documents))
        if (
            self._name_types
            and self.main_type
            and self.main_type != self._unnamed
            and (not members or TYPE_NAME in members)
        ):
            for document in documents:
                document[TYPE_NAME] = self.main_type
        if members:
            return documents
        # A new optional field that is not set leaves a record what it was under the older schema.
        return [
            {name: value for name, value in each.items() if value is not None}
            if (self.main_type or (type(each) is dict and TYPE_NAME in each)) and None in each.values()
            else each
            for each in documents
        ]

    def _batch_schema(self, members: Members) -> tuple[Any, list[str]]:
        """Return the schema for `_decode_together`, and the string fields that it reads as bytes."""
        root, texts = self._root, []
        if members and self.main_type and self._is_normal:
            fields = [
                each if each["name"] in members else each | {"type": _bare(each["type"])} for each in root["fields"]
            ]
            texts = [each["name"] for each in fields if each["type"] == "string" and each["name"] not in members]
            root = root | {"fields": [each | {"type": "bytes"} if each["name"] in texts else each for each in fields]}
        bodies = {"name": "bodies", "type": {"type": "map", "values": root}}
        schema, named = _parsed({"type": "record", "name": "firstseen_batch", "fields": [bodies]}, self._imported)
        if self._name_types:
            root = [] if self.main_type else schema["fields"][0]["type"]["values"]
            _name_records(schema, named, root, self._unnamed)
        return schema, texts


def _decode_together(bodies: list[bytes], schema: Any) -> list[Any]:
    """Decode the bodies as the values of one Avro map, since each call of fastavro costs as much as several fields.

    The map's keys cannot be guessed. So if they all come back, each body ended just where the next one began.
    """
    keys, encoded = _map_keys(1 << len(bodies).bit_length())
    schemaless_writer(count := BytesIO(), "long", len(bodies))
    stream = BytesIO(b"".join([count.getvalue(), *chain.from_iterable(zip(encoded, bodies)), b"\0"]))
    batch: Any = schemaless_reader(stream, schema, None)
    if stream.read(1) or list(batch["bodies"]) != keys[: len(bodies)]:
        raise Unparsable
    return list(batch["bodies"].values())


@cache
def _map_keys(count: int) -> tuple[list[str], list[bytes]]:
    keys = [f"{_SECRET}{number}" for number in range(count)]
    return keys, [bytes([2 * len(key)]) + key.encode() for key in keys]


def _bare(schema: Any) -> Any:
    """Take our logical types, which call Python, off a type. Named types keep theirs, since others may use them."""
    if isinstance(schema, list):
        return list(map(_bare, schema))
    if isinstance(schema, str) or "name" in schema:
        return schema
    inner = {name: _bare(schema[name]) for name in ("items", "values") if name in schema}
    return {"type": schema["type"], **inner} if inner else schema["type"]


def _parsed(root: Any, imported: list[Any]) -> tuple[Any, dict[str, Any]]:
    named: dict[str, Any] = {}
    return [parse_schema(each, named) for each in (*imported, root)][-1], named


def _name_records(schema: Any, named: dict[str, Any], root: Any, unnamed: str | None) -> None:
    """Have a record carry its type's name if it is the whole payload, or one of several records in a union."""

    def records_among(branches: Any) -> list[str]:
        listed = branches if isinstance(branches, list) else [branches]
        types = (named.get(each) if isinstance(each, str) else each for each in listed)
        return [each["name"] for each in types if each and _is(each, "record")]

    types = list(_types_in([schema, *named.values()]))
    unions = (records_among(each) for each in types[1:] if isinstance(each, list))
    names = {name for union in unions if len(union) > 1 for name in union}.union(records_among(root))
    for each in types:
        if _is(each, "record") and each["name"] in names and each["name"] != unnamed:
            each["logicalType"] = f"{_OURS}named"


def _is(schema: Any, kind: str) -> bool:
    return isinstance(schema, dict) and schema["type"] == kind


def _prepared(schema: Any) -> Any:
    """Return a schema under which fastavro gives normal values, so that no payload needs a second pass.

    Defaults are left out: reading needs none, and registries accept some that fastavro refuses.
    """
    if isinstance(schema, list):
        return list(map(_prepared, schema))
    if isinstance(schema, str):
        return _prepared({"type": schema}) if f"{schema}-{_OURS}plain" in LOGICAL_READERS else schema
    prepared = {name: _prepared(each) if name in ("items", "values") else each for name, each in schema.items()}
    if "fields" in schema:
        prepared["fields"] = [{"name": field["name"], "type": _prepared(field["type"])} for field in schema["fields"]]
    prepared.pop("default", None)
    for logical_type in (prepared.pop("logicalType", None), "plain"):
        if f"{schema['type']}-{_OURS}{logical_type}" in LOGICAL_READERS:
            return prepared | {"logicalType": f"{_OURS}{logical_type}"}
    return prepared


def _is_shallow(schema: Any, named: dict[str, Any]) -> bool:
    """Whether no payload can nest past the limit, as one of a recursive type can."""
    level = [schema]
    for _ in range(DEPTH_MAX // 2):
        types = [member for each in level for member in (each if isinstance(each, list) else [each])]
        types = [named.get(each) if isinstance(each, str) else each for each in types]
        inner = [each[name] for each in types if each for name in ("items", "values") if name in each]
        inner += [field["type"] for each in types if each for field in each.get("fields", ())]
        if not (level := list({id(each): each for each in inner}.values())):
            return True
    return False


def _decimal(data: bytes, schema: dict[str, Any], _: Any) -> Any:
    """fastavro rounds to the declared precision, which writers do not always keep to."""
    if len(data) > _DECIMAL_BYTES_MAX:
        return text_or_bytes(data)
    return normalise(LOSSLESS.scaleb(Decimal(int.from_bytes(data, signed=True)), -schema.get("scale", 0)))


def _timestamp(microseconds_in_unit: int) -> Callable[..., Any]:
    def read(number: int, _schema: Any, _: Any) -> Any:
        try:
            return (EPOCH + timedelta(0, 0, number * microseconds_in_unit)).isoformat()
        except OverflowError:
            return number

    return read


def _as_fastavro_reads(name: str) -> Callable[..., Any]:
    """A value that its logical type cannot hold stays what it was written as."""

    def read(data: Any, schema: Any, _: Any) -> Any:
        with suppress(ValueError, OverflowError):
            return normalise(LOGICAL_READERS[name](data, schema, None))
        return data

    return read


_any_uuid = _as_fastavro_reads("string-uuid")
_READERS: dict[tuple[str, str], Callable[..., Any]] = {
    **{(kind, "plain"): lambda data, _schema, _: normal_float(data) for kind in ("float", "double")},
    **{(kind, "plain"): lambda data, _schema, _: text_or_bytes(data) for kind in ("bytes", "fixed")},
    **{(kind, "decimal"): _decimal for kind in ("bytes", "fixed")},
    ("record", "named"): lambda record, schema, _: record | {TYPE_NAME: schema["name"]},
    ("long", "timestamp-millis"): _timestamp(1000),
    ("long", "timestamp-micros"): _timestamp(1),
    ("string", "uuid"): lambda text, schema, _: text if _CANONICAL_UUID.fullmatch(text) else _any_uuid(text, schema, _),
    **{("int", name): _as_fastavro_reads(f"int-{name}") for name in ("date", "time-millis")},
    **{
        ("long", name): _as_fastavro_reads(f"long-{name}")
        for name in ("time-micros", "local-timestamp-millis", "local-timestamp-micros")
    },
}
LOGICAL_READERS.update({f"{kind}-{_OURS}{name}": read for (kind, name), read in _READERS.items()})


def _types_in(schema: Any) -> Iterator[Any]:
    """Yield a type and every type that is written out inside it. A union is a list."""
    yield schema
    inner = schema if isinstance(schema, list) else []
    if isinstance(schema, dict):
        inner = [schema[name] for name in ("items", "values") if name in schema]
        inner += [field["type"] for field in schema.get("fields", ())]
    for each in inner:
        yield from _types_in(each)


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    schema = named.get(schema, schema) if isinstance(schema, str) else schema
    if not isinstance(schema, dict):
        return bool(schema == "null")
    if "fields" in schema:
        return all(_takes_no_bytes(field["type"], named) for field in schema["fields"])
    return schema["type"] == "null" or schema.get("size") == 0
