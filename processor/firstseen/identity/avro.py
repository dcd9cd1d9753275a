"""Avro bodies, as normal values."""

import json
from collections.abc import Callable
from io import BytesIO
from typing import Any

import fastavro

from firstseen.identity.oddities import Unparsable
from firstseen.identity.values import normalise


def reader(texts: dict[str, str]) -> Callable[[bytes], Any]:
    """Return a decoder for the last of these schemas, which may use the types of those before it."""
    named: dict[str, Any] = {}
    schema: Any = [fastavro.parse_schema(json.loads(text), named) for text in texts.values()][-1]
    is_record = isinstance(schema, dict) and schema["type"] == "record"

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        document = normalise(fastavro.schemaless_reader(stream, schema, None))
        if stream.read(1):
            raise Unparsable
        # A new optional field that is not set leaves a record what it was under the older schema.
        return {name: value for name, value in document.items() if value is not None} if is_record else document

    return read
