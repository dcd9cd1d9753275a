"""Decoding Protobuf payloads into normal values, as values.py defines them."""

import base64
import importlib
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path as File
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.unknown_fields import UnknownFieldSet

from firstseen.identity.keys import encode_part
from firstseen.identity.oddities import Unparsable
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Members
from firstseen.identity.protoc import compile_file
from firstseen.identity.values import TYPE_NAME, UNKNOWN_FIELDS, normal_float, normalise, text_or_bytes

# These files are built into the registry, so a schema imports them without listing them as references.
_BUILT_IN = {"google/": "google.", "confluent/": "confluent_kafka.schema_registry.confluent."}
_IMPORT = re.compile(r"""["']((?:google|confluent)/[\w/]+\.proto)["']""")
_EPOCH = datetime(1970, 1, 1)
_Convert = Callable[[Any], Any]


class Converter(dict[type, _Convert]):
    """For each class of message, the function that gives its fields by name, as normal values.

    The library's JSON form would round floats and turn int64 into text.
    """

    def __init__(self) -> None:
        self.defaults = {encode_part(0), encode_part(False)}
        """The encoded key parts that proto3's default values give: zero, false, and each enum's first value."""

    def convert(self, message: Any) -> Any:
        return self[type(message)](message)

    def convert_all(self, messages: list[Any], members: Members) -> list[Any]:
        """Convert a batch. Given `members`, the other top-level fields may be left out."""
        kinds: set[Any] = set(map(type, messages))
        if not members or len(kinds) != 1:
            return [self[type(message)](message) for message in messages]
        descriptor = kinds.pop().DESCRIPTOR
        fields = [descriptor.fields_by_name.get(name) for name in members]
        if None in fields or descriptor.file.name.startswith("google/protobuf/"):
            return self.convert_all(messages, None)
        documents: list[Any] = [{} for _ in messages]
        for field in fields:
            name, pairs = field.name, zip(documents, messages)
            change = self._of_field(field)
            for document, message in (
                (pair for pair in pairs if pair[1].HasField(name)) if field.has_presence else pairs
            ):
                document[name] = change(getattr(message, name)) if change else getattr(message, name)
        return documents

    def __missing__(self, kind: Any) -> _Convert:
        descriptor = kind.DESCRIPTOR
        if descriptor.full_name == "google.protobuf.Timestamp":
            self[kind] = _timestamp
        elif descriptor.file.name == "google/protobuf/wrappers.proto":
            self[kind] = lambda wrapper: normalise(wrapper.value)
        else:
            self[kind] = self._of_message(descriptor)
        return self[kind]

    def _of_message(self, descriptor: Any) -> _Convert:
        always = [(field.name, self._of_field(field)) for field in descriptor.fields if not field.has_presence]
        optional = [(field.name, self._of_field(field)) for field in descriptor.fields if field.has_presence]
        extensible = bool(descriptor.extension_ranges)

        def convert(message: Any) -> Any:
            members = {}
            for name, change in always:
                members[name] = change(getattr(message, name)) if change else getattr(message, name)
            for name, change in optional:
                if message.HasField(name):
                    members[name] = change(getattr(message, name)) if change else getattr(message, name)
            # Extensions and unknown fields are content too, or payloads that differ there would look equal.
            for field, value in message.ListFields() if extensible else ():
                if field.is_extension:
                    members[f"[{field.full_name}]"] = (self._of_field(field) or normalise)(value)
            if unknown := UnknownFieldSet(message):
                members[UNKNOWN_FIELDS] = normalise(_unknown(unknown))
            return members

        return convert

    def _of_field(self, field: Any) -> _Convert | None:
        """Return the function that makes a field's value normal, or None if it already is."""
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_value = self._of_item(field.message_type.fields_by_name["value"])
            return (lambda pairs: {name: of_value(pairs[name]) for name in pairs}) if of_value else dict
        of_item = self._of_item(field)
        if not field.is_repeated:
            return of_item
        return (lambda items: list(map(of_item, items[:]))) if of_item else lambda items: items[:]

    def _of_item(self, field: Any) -> _Convert | None:
        if field.message_type:
            return self.convert
        if field.enum_type:
            names = {number: value.name for number, value in field.enum_type.values_by_number.items()}
            self.defaults.update(encode_part(names.get(0), fold_case) for fold_case in (False, True))
            return lambda number: names.get(number, number)
        if field.type in (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT):
            return normal_float
        return text_or_bytes if field.type == FieldDescriptor.TYPE_BYTES else None


def are_unset(message: Any, paths: Sequence[Path | None]) -> bool:
    """Whether all these fields hold the zero that proto3 gives a field which was never set.

    What an expression reads is not known, so its zero counts as such.
    """
    return all(path is None or _is_unset(message, path) for path in paths)


def _is_unset(message: Any, path: Path) -> bool:
    value, field = message, None
    for step in path.steps:
        if hasattr(value, "DESCRIPTOR"):
            field = value.DESCRIPTOR.fields_by_name.get(step)
            value = getattr(value, field.name) if field else None
        elif value and ((isinstance(step, int) and step < len(value)) or step in value):
            value, field = value[step], None
        else:
            return False
    return field is not None and not field.has_presence and not value


class Reader:
    """Decodes the bodies of one registered schema.

    Each of its files may import those before it. A file is a descriptor in base 64, as Confluent's registry gives it,
    or .proto text, as Apicurio does.
    """

    def __init__(self, texts: dict[str, str], converter: Converter, *, name_types: bool, unnamed: str | None) -> None:
        self._converter, self._name_types, self._unnamed = converter, name_types, unnamed
        self._pool = descriptor_pool.DescriptorPool()
        names: list[str] = []
        for name, text in texts.items():
            if any(character in text for character in ";{"):
                self._file = _compiled(text, self._pool, names)
            else:
                self._file = descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(text))
            self._file.name = name or "firstseen-root.proto"
            add_file(self._pool, self._file)
            names.append(self._file.name)
        self._parsers: dict[bytes, Callable[[bytes], Any]] = {}

    @property
    def main_type(self) -> str | None:
        """The full name of the file's first message."""
        return str(self._find_class((0,)).DESCRIPTOR.full_name) if self._file.message_type else None

    def read_all(self, bodies: list[bytes], members: Members = None) -> list[Any]:
        """Decode every body, or raise."""
        messages = list(map(self.message, bodies))
        documents = self._converter.convert_all(messages, members)
        if self._name_types and (not members or TYPE_NAME in members):
            for document, message in zip(documents, messages):
                if type(document) is dict and (name := message.DESCRIPTOR.full_name) != self._unnamed:
                    document[TYPE_NAME] = name
        return documents

    def message(self, body: bytes) -> Any:
        """Parse a body, which begins with the indexes that lead to its message in the file."""
        end = 1 + body[0] // 2  # if each index takes one byte, as the first 64 do
        if parse := self._parsers.get(body[:end]):
            return parse(body[end:])
        stream = BytesIO(body)
        indexes = tuple(_read_index(stream) for _ in range(_read_index(stream))) or (0,)
        parse = self._find_class(indexes).FromString
        if stream.tell() == end:
            self._parsers[body[:end]] = parse
        return parse(stream.read())

    def _find_class(self, indexes: tuple[int, ...]) -> Any:
        message = self._file.message_type[indexes[0]]
        names = [self._file.package, message.name]
        for index in indexes[1:]:
            message = message.nested_type[index]
            names.append(message.name)
        descriptor = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return message_factory.GetMessageClass(descriptor)


def _compiled(text: str, pool: Any, references: list[str]) -> Any:
    """Return the descriptor of .proto text. It can import only these files of the pool, and the well-known ones."""
    files: dict[str, Any] = {}

    def gather(file: Any) -> None:
        if file.name not in files:
            files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
            for dependency in file.dependencies:
                gather(dependency)

    for name in (*references, *_IMPORT.findall(text)):
        with suppress(ValueError):  # It may stand in a comment. If it is imported, protoc will say that it is missing.
            gather(_require_file(pool, name))
    with tempfile.TemporaryDirectory() as scratch:
        File(scratch, "imports").write_bytes(descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString())
        (source := File(scratch, "firstseen-schema.proto")).write_text(text, "utf-8")
        compiled = compile_file(source, ["-I.", "--descriptor_set_in=imports"])
    return descriptor_pb2.FileDescriptorSet.FromString(compiled).file[0]


def add_file(pool: Any, file: Any) -> None:
    """Add a file's descriptor to a pool, after any well-known files that it imports."""
    for name in file.dependency:
        _require_file(pool, name)
    pool.Add(file)


def _require_file(pool: Any, name: str) -> Any:
    try:
        return pool.FindFileByName(name)
    except KeyError:
        add_file(pool, _built_in(name))
        return pool.FindFileByName(name)


def _built_in(name: str) -> Any:
    folder, _, rest = name.removesuffix(".proto").partition("/")
    if folder == "confluent" and not find_spec(_BUILT_IN["confluent/"] + "type"):
        rest = rest.replace("type/", "types/")  # as older releases of the client spell it
    try:
        module = importlib.import_module(_BUILT_IN[folder + "/"] + rest.replace("/", ".") + "_pb2")
    except (KeyError, ImportError):
        raise ValueError(f"it imports {name}, which is missing") from None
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


def _timestamp(message: Any) -> Any:
    seconds, nanos = message.seconds, message.nanos
    if not (0 <= seconds < 2**37 and 0 <= nanos < 10**9):
        with suppress(ValueError):
            return message.ToJsonString()
        return {"seconds": seconds, "nanos": nanos}
    fraction = f".{nanos:09d}".removesuffix("000").removesuffix("000") if nanos else ""
    return f"{(_EPOCH + timedelta(0, seconds)).isoformat()}{fraction}Z"


def _unknown(fields: Any) -> list[Any]:
    return [
        [field.field_number, field.data if isinstance(field.data, int | bytes) else _unknown(field.data)]
        for field in fields
    ]
