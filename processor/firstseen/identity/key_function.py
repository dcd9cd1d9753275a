"""A key of the user's own, as a Python function."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from firstseen.errors import FirstseenError
from firstseen.identity.keys import SEPARATOR, Column, encode_part
from firstseen.identity.oddities import Unparsable
from firstseen.identity.values import MISSING, normalise
from firstseen.model.records import Headers, Records


@dataclass
class Record:
    """One record, as a key function sees it. `value` is None for a tombstone, and `timestamp` is in milliseconds."""

    value: bytes | None
    key: bytes | None
    headers: Headers
    timestamp: int
    topic: str
    partition: int
    offset: int
    _parse: Callable[[], Any] = field(repr=False, compare=False)

    @cached_property
    def payload(self) -> Any:
        """The value, parsed on first use. If it does not parse, the function ends here and the record has no key."""
        document = self._parse()
        if document is MISSING:
            raise Unparsable
        return document


KeyFunction = Callable[[Record], object]
"""Returns a record's key, a tuple for a key of several parts, or None if the record has no key."""


def call_key_function(
    function: KeyFunction, records: Records, parse: Callable[[int], Any], *, fold_case: bool, skipped: Collection[int]
) -> Column:
    """Return each record's encoded key. `parse(index)` gives a document that the function may keep or change."""
    keys: Column = []
    rows = zip(
        records.values,
        records.keys,
        records.headers,
        records.timestamps,
        records.topics,
        records.partitions,
        records.offsets,
    )
    for index, (value, key, headers, timestamp, topic, partition, offset) in enumerate(rows):
        if index in skipped:
            keys.append(None)
            continue
        record = Record(value, key, list(headers or ()), timestamp, topic, partition, offset, partial(parse, index))
        try:
            keys.append(_encode(function(record), fold_case))
        except Unparsable:
            keys.append(None)
        except FirstseenError:  # The Schema Registry is down, or refuses us.
            raise
        except Exception as error:
            raise FirstseenError(
                f"The key function failed on the record at {records.place(index)} with {error!r}. Nothing was dropped. "
                "Make it return text, a number, bytes or a tuple of those, or None for a record with no key."
            ) from error
    return keys


def _encode(key: object, fold_case: bool) -> bytes | None:
    parts: list[Any] = [encode_part(normalise(part), fold_case) for part in (key if isinstance(key, tuple) else [key])]
    return SEPARATOR.join(parts) if parts and all(parts) else None
