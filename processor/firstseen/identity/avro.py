"""Decoding Avro payloads into normal values, as values.py defines them."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from firstseen.identity.oddities import DEPTH_MAX, Unparsable
from firstseen.identity.values import LOSSLESS, TYPE_NAME, normal_float, normalise, text_or_bytes
from firstseen.times import EPOCH

# Our logical types have names of their own, so that a program which embeds firstseen keeps fastavro's.
_OURS = "firstseen-"
_DECIMAL_BYTES_MAX = 2000  # Turning more into digits takes quadratic time.
_CANONICAL_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def reader(texts: dict[str, str], *, name_types: bool) -> Callable[[bytes], Any]:
    """Return a decoder for the last of these schemas, which may use the types of those before it."""
    *imported, root = (_prepared(json.loads(text)) for text in texts.values())
    schema, named = _parsed(root, imported)
    if any(
        _takes_no_bytes(each["items"], named) for each in _types_in([schema, *named.values()]) if _is(each, "array")
    ):
        raise ValueError("it has an array of nulls, of which a few bytes could claim billions")
    is_record = _is(schema, "record")
    if not is_record:  # Only a record carries the named types that it refers to. The wrapper adds no bytes.
        wrapper = {"type": "record", "name": "firstseen_body", "fields": [{"name": "body", "type": root}]}
        schema, named = _parsed(wrapper, imported)
    if name_types:
        _name_records(schema, named, [] if is_record else schema["fields"][0]["type"])
    is_normal = _is_shallow(schema, named)

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        document: Any = schemaless_reader(stream, schema, None)
        if stream.read(1):
            raise Unparsable
        if not is_record:
            document = document["body"]
        elif name_types:
            document[TYPE_NAME] = schema["name"]
        if not is_normal:
            document = normalise(document)
        if (is_record or (type(document) is dict and TYPE_NAME in document)) and None in document.values():
            # A new optional field that is not set leaves a record what it was under the older schema.
            return {name: value for name, value in document.items() if value is not None}
        return document

    return read


def _parsed(root: Any, imported: list[Any]) -> tuple[Any, dict[str, Any]]:
    named: dict[str, Any] = {}
    return [parse_schema(each, named) for each in (*imported, root)][-1], named


def _name_records(schema: Any, named: dict[str, Any], root: Any) -> None:
    """Have a record carry its type's name if it is the whole payload, or one of several records in a union."""

    def records_among(branches: Any) -> list[str]:
        listed = branches if isinstance(branches, list) else [branches]
        types = (named.get(each) if isinstance(each, str) else each for each in listed)
        return [each["name"] for each in types if each and _is(each, "record")]

    types = list(_types_in([schema, *named.values()]))
    unions = (records_among(each) for each in types[1:] if isinstance(each, list))
    names = {name for union in unions if len(union) > 1 for name in union}.union(records_among(root))
    for each in types:
        if _is(each, "record") and each["name"] in names:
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
