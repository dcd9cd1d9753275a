"""Avro bodies, as normal values."""

import json
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any

import fastavro

from firstseen.identity.oddities import Unparsable
from firstseen.identity.values import normalise


def reader(texts: dict[str, str]) -> Callable[[bytes], Any]:
    """Return a decoder for the last of these schemas, which may use the types of those before it."""
    named: dict[str, Any] = {}
    schema: Any = [fastavro.parse_schema(json.loads(text), named) for text in texts.values()][-1]
    if any(_takes_no_bytes(items, named) for items in _array_items([schema, *named.values()])):
        raise ValueError("A few bytes could claim an endless array of nothing, and the decoder would build it.")
    is_record = isinstance(schema, dict) and schema["type"] == "record"

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        document = normalise(fastavro.schemaless_reader(stream, schema, None))
        if stream.read(1):
            raise Unparsable
        # A new optional field that is not set leaves a record what it was under the older schema.
        return {name: value for name, value in document.items() if value is not None} if is_record else document

    return read


def _array_items(schema: Any) -> Iterator[Any]:
    """Yield the item type of every array in a schema."""
    if isinstance(schema, list):
        for member in schema:
            yield from _array_items(member)
    elif isinstance(schema, dict):
        if schema["type"] == "array":
            yield schema["items"]
        yield from _array_items([schema.get(name) for name in ("type", "items", "values", "fields")])


def _takes_no_bytes(schema: Any, named: dict[str, Any]) -> bool:
    schema = named.get(schema, schema) if isinstance(schema, str) else schema
    if not isinstance(schema, dict):
        return bool(schema == "null")
    if "fields" in schema:
        return all(_takes_no_bytes(field["type"], named) for field in schema["fields"])
    return schema["type"] == "null" or schema.get("size") == 0
