"""A quicker way to parse and compare JSON objects, once their members' names are known.

The payloads of a topic mostly share their top-level names. Decoded into a struct with those names, in sorted order,
a payload needs no dict built and no members sorted, and still gives the same canonical bytes.
"""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import msgspec

from firstseen.identity.values import MISSING, UNPACKABLE, canonical_all, pack_exact, read_number

# With more names, msgspec may write a longer MessagePack header than the canonical one for a struct that lacks some.
_MOST_NAMES = 15
_MOST_REBUILDS = 50  # Give up on payloads whose names keep changing, as when the names are ids.
_pack = msgspec.msgpack.Encoder(order="deterministic", enc_hook=pack_exact).encode  # sorts dicts, but not structs


class Structs(list[Any]):
    """A batch of documents, held as structs. Only `Path` and the comparison of whole payloads know how to read it."""

    def __init__(self, structs: Iterable[Any], attributes: dict[str, str]) -> None:
        super().__init__(structs)
        self._attributes = attributes

    def member(self, name: str | int) -> list[Any]:
        if name not in self._attributes:
            return [MISSING] * len(self)
        return list(map(attrgetter(self._attributes[name]), self))

    def remove(self, name: str | int) -> None:
        if name in self._attributes:
            for struct in self:
                setattr(struct, self._attributes[name], MISSING)

    def canonical(self) -> list[bytes]:
        try:
            return list(map(_pack, self))
        except UNPACKABLE:
            return canonical_all(self.as_dicts())

    def as_dicts(self) -> list[Any]:
        members = [(name, self.member(name)) for name in self._attributes]
        return [
            {name: values[index] for name, values in members if values[index] is not MISSING}
            for index in range(len(self))
        ]


class StructDecoder:
    """Learns the top-level names of the payloads that it is shown."""

    def __init__(self) -> None:
        self._names: set[str] = set()
        self._attributes: dict[str, str] = {}
        self._decode: Any = None
        self._rebuilds = 0

    def parse_all(self, values: list[bytes]) -> Structs | None:
        """Return None unless every payload is an object with no name but the known ones."""
        if self._decode is None:
            return None
        try:
            return Structs(map(self._decode, values), self._attributes)
        except msgspec.ValidationError:
            return None

    def learn(self, documents: list[Any]) -> None:
        if self._rebuilds > _MOST_REBUILDS:
            return
        self._rebuilds += 1
        self._names.update(*(document for document in documents if type(document) is dict))
        self._decode = None
        if self._rebuilds > _MOST_REBUILDS or len(self._names) > _MOST_NAMES or not all(map(_is_plain, self._names)):
            self._rebuilds, self._names = _MOST_REBUILDS + 1, set()
            return
        self._attributes = {name: f"member{number}" for number, name in enumerate(sorted(self._names))}
        struct = msgspec.defstruct(
            "Payload",
            [(attribute, Any, MISSING) for attribute in self._attributes.values()],
            rename={attribute: name for name, attribute in self._attributes.items()},
            forbid_unknown_fields=True,
            omit_defaults=True,
            gc=False,
        )
        self._decode = msgspec.json.Decoder(struct, float_hook=read_number).decode


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isprintable() and '"' not in name and "\\" not in name
