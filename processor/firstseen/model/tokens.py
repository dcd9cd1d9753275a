"""A token stands in the output for a duplicate, and points to the kept record in the input."""

from collections.abc import Container
from typing import Literal, NamedTuple

import msgspec

from firstseen.model import headers
from firstseen.model.records import Headers

HEADER = "firstseen-token"
"""Marks a record as a token. Its value is the token's format version."""

VERSION = b"1"


class Token(msgspec.Struct, frozen=True):
    """A token's value, as JSON. Users keep these, so this is a stored format."""

    topic: str
    topic_id: str
    partition: int
    offset: int


class StandIn(NamedTuple):
    """A record of the output that stands for a duplicate."""

    own_headers: Headers
    """The duplicate's headers, without those that firstseen added."""

    form: Literal["tag", "token"]
    place: tuple[str, int, int]
    """In the input: a tagged duplicate's own place, or that of a token's original."""


def as_stand_in(own: Headers | None, value: bytes | None, inputs: Container[str]) -> StandIn | None:
    """Read a record as a stand-in of the pipeline with these inputs. An earlier pipeline's name other topics."""
    if not own:
        return None
    if own[-1][0] == HEADER:
        try:
            token = msgspec.json.decode(value or b"", type=Token)
        except (msgspec.DecodeError, ValueError):
            return None
        if token.topic in inputs and 0 <= token.partition | token.offset < 2**63:
            return StandIn(own[:-1], "token", (token.topic, token.partition, token.offset))
    for index in reversed(range(len(own))):
        if own[index][0] == headers.DUPLICATE and (place := headers.named_place(own[index:])) and place[0] in inputs:
            return StandIn(own[:index], "tag", place)
    return None
