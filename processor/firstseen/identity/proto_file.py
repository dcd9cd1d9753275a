"""Bare Protobuf payloads, whose schema is the file that --proto names."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path as File
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from firstseen.errors import SettingsError
from firstseen.identity.framing import foreign_framing
from firstseen.identity.oddities import VALUE_BYTES_MAX, Unparsable
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Members, Parser
from firstseen.identity.protobuf import Converter, add_file, are_unset
from firstseen.identity.protoc import compile_file
from firstseen.logs import printable
from firstseen.model.records import Headers, Records
from firstseen.settings.values import closest, shown

FILE_BYTES_MAX = 16 * 2**20


class ProtoFileParser(Parser):
    """Raises SettingsError if the file cannot be used, or has no such message."""

    def __init__(self, file: str, message: str) -> None:
        descriptor = _find_message(_descriptor_set(File(file)), file, message)
        self._name = descriptor.full_name
        self._message = message_factory.GetMessageClass(descriptor).FromString
        self._converter = Converter()

    def decode(self, value: bytes, headers: Headers | None, oddities: Counter[str]) -> Any:
        try:
            return self._converter.convert(self._message(value))
        except (DecodeError, ValueError, RecursionError):
            raise Unparsable from None

    def skim_all(self, records: Records, oddities: Counter[str], members: Members) -> list[Any]:
        if records.longest <= VALUE_BYTES_MAX and None not in records.values:
            with suppress(DecodeError, ValueError, RecursionError):
                return self._converter.convert_all(list(map(self._message, records.values)), members)
        return self.parse_all(records, oddities)

    def why_unparsable(self, value: bytes, headers: Headers | None) -> str:
        if foreign := foreign_framing(value, headers):
            return foreign
        if value.startswith(b"\x00"):  # No field has the number 0.
            return "Its payload is in the Schema Registry's wire format. Give --schema-registry in place of --proto"
        return f"Its payload does not parse as {self._name}. Check --proto and --message"

    def unset(self, records: Records, paths: Sequence[Path | None], first_parts: list[bytes | None]) -> list[int]:
        defaults = self._converter.defaults
        if defaults.isdisjoint(first_parts):
            return []
        rows = enumerate(zip(first_parts, records.values))
        return [
            at for at, (part, value) in rows if part and part in defaults and are_unset(self._message(value), paths)
        ]


def _descriptor_set(file: File) -> bytes:
    try:
        with file.open("rb") as opened:
            data = opened.read(FILE_BYTES_MAX + 1)
    except OSError as error:
        raise SettingsError(f"Cannot read {printable(str(file))}: {error.strerror}. Check --proto.") from None
    if len(data) > FILE_BYTES_MAX:
        raise SettingsError(f"{file} is over {FILE_BYTES_MAX // 2**20} MiB. Is it the right --proto file?")
    return _compile(file.absolute()) if file.suffix.lower() == ".proto" else data


def _compile(file: File) -> bytes:
    """Imports are looked for in the file's directory and in each one above it, then among Google's common files."""
    # protoc splits a path at : and =, which relative ones are free of.
    roots = ["./" + "../" * level for level in range(len(file.parents))]
    roots += [f"google={folder}" for folder in sys.modules["google"].__path__]
    try:
        return compile_file(file, [*(f"-I{root}" for root in roots), "--include_imports"])
    except (ValueError, TimeoutError) as faults:
        raise SettingsError(
            f"{file} does not compile:\n{faults}\nImports are looked for in its directory and those above it. For "
            "others, give --proto the output of `protoc --include_imports --descriptor_set_out=FILE`."
        ) from None


def _find_message(descriptor_set: bytes, file: str, wanted: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    try:
        files = descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file
        for each in files:
            add_file(pool, each)
    except (DecodeError, TypeError, ValueError) as error:
        raise SettingsError(
            f"{file} is not a usable descriptor set: {printable(str(error)[:200])}. Give --proto a file whose name "
            "ends in .proto, or the output of `protoc --include_imports --descriptor_set_out=FILE`."
        ) from None
    names = [name for each in reversed(files) for name in _message_names(each.package, each.message_type)]
    wanted = wanted.removeprefix(".")
    found = [wanted] if wanted in names else [name for name in names if name.endswith(f".{wanted}")]
    if len(found) == 1:
        return pool.FindMessageTypeByName(found[0])
    if found:
        raise SettingsError(f"--message {shown(wanted)} could be {' or '.join(found[:5])}. Give its full name.")
    near = closest(wanted, [*names, *(name.rpartition(".")[2] for name in names)])
    hint = f"Did you mean --message {near}?" if near else f"It has {', '.join(names[:10]) or 'none'}."
    raise SettingsError(f"{file} has no message {shown(wanted)}. {hint}")


def _message_names(scope: str, messages: Any) -> Iterator[str]:
    for message in messages:
        name = f"{scope}.{message.name}".removeprefix(".")
        yield name
        yield from _message_names(name, message.nested_type)
