"""The bytes that serializers put in front of a payload to name its schema."""

from itertools import chain

from firstseen.identity.oddities import Unparsable
from firstseen.model.records import Headers, Records

ID_HEADER = "__value_schema_id"
_ID_BYTES = {b"\x00": 5, b"\x01": 17}  # by magic byte: a 32-bit id, or a GUID
_GLUE_PREFIXES = (b"\x03\x00", b"\x03\x05")  # its version, then no compression or zlib
_GLUE_BYTES = 18
_BY_BYTES = "use --format raw with a key from record:key or header:NAME"


def unframe(value: bytes, headers: Headers | None) -> tuple[bytes, bytes]:
    """Return the schema's id and the body. A header with the id also holds Protobuf's message indexes."""
    framed = (dict(headers).get(ID_HEADER) or b"") + value if headers else value
    size = _ID_BYTES.get(framed[:1])
    if size is None or len(framed) < size:
        raise Unparsable
    return framed[:size], framed[size:]


def with_schema_ids(records: Records) -> list[bytes | None]:
    """Return the values, each behind its schema's id if that came in a header."""
    if not any(name == ID_HEADER for name, _ in chain.from_iterable(filter(None, records.headers))):
        return records.values
    pairs = zip(records.values, records.headers)
    return [value if value is None else (dict(own or ()).get(ID_HEADER) or b"") + value for value, own in pairs]


def is_confluent(value: bytes, headers: Headers | None) -> bool:
    try:
        unframe(value, headers)
    except Unparsable:
        return False
    return True


def foreign_framing(value: bytes, headers: Headers | None) -> str | None:
    """Say so, with the remedy, if a payload that does not parse looks framed for a registry other than Confluent's."""
    # No Confluent id is 0, but the first half of Apicurio's 8-byte id is.
    if any(name.startswith("apicurio.value.") for name, _ in headers or ()) or value.startswith(bytes(5)):
        return (
            "Its payload looks framed by Apicurio's own serializer, and firstseen reads only Confluent's wire format. "
            f"Have the producer write a 4-byte content id in the payload, or {_BY_BYTES}"
        )
    if value.startswith(_GLUE_PREFIXES) and len(value) >= _GLUE_BYTES:
        return (
            "Its payload looks framed for the AWS Glue Schema Registry, and firstseen reads only Confluent's wire "
            f"format. To deduplicate it, {_BY_BYTES}"
        )
    return None
