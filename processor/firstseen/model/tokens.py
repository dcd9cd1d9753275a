"""A token stands in the output for a duplicate, and points to the kept record in the input."""

import msgspec

HEADER = "firstseen-token"
"""Marks a record as a token. Its value is the token's format version."""

VERSION = b"1"


class Token(msgspec.Struct, frozen=True):
    """A token's value, as JSON. Users keep these, so this is a stored format."""

    topic: str
    topic_id: str
    partition: int
    offset: int
