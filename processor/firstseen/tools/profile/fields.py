"""The values that each possible key part has in some records."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from firstseen.identity import Identity
from firstseen.identity.keys import encode_parts
from firstseen.identity.parts import parse_part
from firstseen.identity.paths import Path
from firstseen.identity.values import MISSING
from firstseen.tools.profile.history import Column
from firstseen.tools.profile.inputs import Chunk, Input

FIELDS_MAX = 150
_DEPTH_MAX = 6
_DOCUMENTS_SEARCHED = 500
_PRESET_SIGNS = {"cloudevents": {"specversion", "header:ce_id"}, "debezium": {"op", "payload.op"}}


@dataclass(slots=True)
class Fields:
    """Each column numbers its distinct values, with 0 for a record that has none. Tombstones are left out."""

    parts: dict[str, Column]
    """By their spelling for --key."""
    in_payload: list[str]
    payloads: Column
    presets: dict[str, tuple[Column, Column]]
    """The keys, and the compared payloads."""
    unparsable: int


def read_fields(source: Input, chunks: list[Chunk]) -> Fields:
    settings = source.settings
    table = settings.format in ("csv", "tsv")
    documents = [source.documents(chunk) for chunk in chunks]
    flat = [document for some in documents for document in some]
    searched = flat[:: len(flat) // _DOCUMENTS_SEARCHED + 1]
    paths = Counter(path for document in searched for path in _leaves(document, ()))
    in_payload = [str(path[0] if table else Path(path)) for path, _ in paths.most_common(FIELDS_MAX)]
    headers = Counter(name for chunk in chunks for pairs in chunk.records.headers for name, _ in pairs or () if name)
    names = [*in_payload, *(f"header:{name}" for name, _ in headers.most_common(FIELDS_MAX // 3)), "record:key"]
    values = [value for chunk in chunks for value in chunk.records.values]
    alive = np.array([value is not None for value in values], bool)

    def numbered(items: list[Any]) -> Column:
        numbers: dict[Any, int] = {None: 0}
        column: Column = np.array([numbers.setdefault(item, len(numbers)) for item in items], np.int32)[alive]
        return column

    def part(name: str) -> Column:
        read = parse_part(name, "--key", table=table).read
        found = [value for chunk, some in zip(chunks, documents) for value in read(chunk.records, some)]
        return numbered(encode_parts(found, settings.fold_case, Counter()))

    def preset(name: str) -> tuple[Column, Column]:
        identity = Identity(settings.model_copy(update={"preset": name}))
        found = [identity.identify(chunk.records) for chunk in chunks]
        return numbered([key for it in found for key in it.keys]), numbered(
            [p for it in found for p in it.fingerprints]
        )

    # With no key set, a record's key is its whole payload, less what --ignore names.
    whole = [key for chunk in chunks for key in chunk.identities.keys]
    return Fields(
        {name: part(name) for name in names},
        in_payload,
        numbered([key or value for key, value in zip(whole, values)]),
        {name: preset(name) for name, signs in _PRESET_SIGNS.items() if not table and signs.intersection(names)},
        sum(document is MISSING and value is not None for document, value in zip(flat, values)),
    )


def _leaves(node: Any, steps: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Arrays count as one value: a key is seldom one of their items."""
    if type(node) is dict and len(steps) < _DEPTH_MAX:
        for name, value in node.items():
            if type(name) is str:
                yield from _leaves(value, (*steps, name))
    elif steps and node is not None:
        yield steps
