"""What all records of the internal topics share: each is a msgpack map with a format version `v`.

A reader ignores fields that it does not know, so a field may be added freely. A change that older readers would misread
needs a higher version. Every later release must read what any earlier one wrote.
"""

import msgspec

VERSION = 3
"""A release stops at a record with a higher version than its own, so its workers cannot run beside a later one's."""

encode = msgspec.msgpack.Encoder().encode


class Stored(msgspec.Struct, kw_only=True):
    v: int = VERSION
