"""Protobuf bodies, as normal values."""

import base64
import importlib
from collections.abc import Callable
from io import BytesIO
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, unknown_fields

from firstseen.identity.oddities import Unparsable
from firstseen.identity.values import normalise

# The registry knows these files by heart, so a schema imports them without a reference.
_BUILT_IN = {"google/": "google.", "confluent/": "confluent_kafka.schema_registry.confluent."}


def reader(texts: dict[str, str]) -> Callable[[bytes], Any]:
    """Return a decoder for the last of these files, each a descriptor in base 64 that may import those before it."""
    pool = descriptor_pool.DescriptorPool()
    for name, text in texts.items():
        file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
        file.name = name or "firstseen-root.proto"
        _add(pool, file)
    classes: dict[tuple[int, ...], Any] = {}

    def read(body: bytes) -> Any:
        stream = BytesIO(body)
        indexes = tuple(_read_index(stream) for _ in range(_read_index(stream))) or (0,)
        if indexes not in classes:
            message = file.message_type[indexes[0]]
            names = [file.package, message.name]
            for index in indexes[1:]:
                message = message.nested_type[index]
                names.append(message.name)
            classes[indexes] = message_factory.GetMessageClass(
                pool.FindMessageTypeByName(".".join(filter(None, names)))
            )
        return normalise(_plain(classes[indexes].FromString(stream.read())))

    return read


def _add(pool: Any, file: Any) -> None:
    for name in file.dependency:
        try:
            pool.FindFileByName(name)
        except KeyError:
            _add(pool, _built_in(name))
    pool.Add(file)


def _built_in(name: str) -> Any:
    folder, _, rest = name.removesuffix(".proto").partition("/")
    module = importlib.import_module(_BUILT_IN[folder + "/"] + rest.replace("/", ".") + "_pb2")
    file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    file.name = name
    return file


def _read_index(stream: BytesIO) -> int:
    """Read one zigzag varint of the list that says which of the file's messages the body is."""
    number = 0
    for shift in (0, 7, 14):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80 and number % 2 == 0:
            return number >> 1
        if byte < 0x80:
            break
    raise Unparsable


def _plain(message: Any) -> Any:
    """Return a message's fields by name. The library's JSON form would round floats and turn int64 into text."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Timestamp":
        return message.ToJsonString()
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    present = [field for field in descriptor.fields if not field.has_presence or message.HasField(field.name)]
    members = {field.name: _field(field, getattr(message, field.name)) for field in present}
    # Whatever the schema does not explain still makes two payloads different.
    members |= {
        f"[{field.full_name}]": _field(field, value) for field, value in message.ListFields() if field.is_extension
    }
    if unknown := _unknown(unknown_fields.UnknownFieldSet(message)):
        members["[unknown]"] = unknown
    return members


def _unknown(fields: Any) -> list[Any]:
    return [
        [field.field_number, field.data if isinstance(field.data, int | bytes) else _unknown(field.data)]
        for field in fields
    ]


def _field(field: Any, value: Any) -> Any:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {name: _field(field.message_type.fields_by_name["value"], value[name]) for name in value}
    return [_item(field, item) for item in value] if field.is_repeated else _item(field, value)


def _item(field: Any, value: Any) -> Any:
    if field.message_type:
        return _plain(value)
    named = field.enum_type.values_by_number.get(value) if field.enum_type else None
    return named.name if named else value
