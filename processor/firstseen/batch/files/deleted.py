"""--deleted: the keys that the state has and a full export lacks, written as the export spells its rows."""

import json
import logging
from collections.abc import Sequence
from typing import Any

from firstseen.batch.engine.saved import SavedState, life_ms
from firstseen.batch.files.atomic import OutputFile
from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.dialect import Dialect
from firstseen.batch.files.reader import FileReader
from firstseen.batch.files.sink import Sink
from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity.keys import BINARY, DIGEST, LITERAL, SEPARATOR, encode_part
from firstseen.identity.parts import parse_part
from firstseen.identity.placeholders import Placeholders
from firstseen.settings import Settings

_log = logging.getLogger(__name__)


def check_deleted(settings: Settings, path: str) -> None:
    """Refuse the settings under which a key could go unreported."""
    if not settings.key or settings.preset or any(part.startswith("record:") for part in settings.key):
        raise SettingsError(
            "--deleted writes the fields of each key that has gone. Name them with --key, and no preset."
        )
    if settings.only:
        raise SettingsError("--deleted would report the key of a row that --only now leaves out. Leave one out.")
    if settings.hash_keys:
        raise SettingsError("With --hash-keys the state holds no key that --deleted could write. Leave one out.")
    if life_ms(settings):
        raise SettingsError("A key that has expired cannot be reported by --deleted. Use --window forever.")
    if path.lower().endswith(".parquet"):
        raise SettingsError("--deleted writes CSV or JSON Lines, not Parquet. Give the file another name.")


class Deleted:
    def __init__(self, reader: FileReader, state: SavedState, path: str, *, confirmed: bool) -> None:
        self._reader, self._state, self._confirmed = reader, state, confirmed
        self._file = OutputFile(path)
        self._names, self._as_table = reader.settings.key, reader.settings.format != "json"
        self._parts = [parse_part(name, "--key", table=self._as_table) for name in self._names]
        self._placeholders = Placeholders(reader.settings.placeholder)
        self._unreadable = 0

    def meet(self, batch: FileBatch) -> None:
        """Note a batch's keys as present. A long key is stored as a digest, so its parts are saved beside that."""
        keys = batch.identities.keys
        self._state.load(present := list(filter(None, keys)))
        self._state.meet(present)
        self._unreadable += batch.identities.oddities["unparsable"]
        if _is_spelled(b"".join(filter(None, keys))):
            return
        indexes = [index for index, key in enumerate(keys) if key and not _is_spelled(key)]
        records, documents = batch.records.take(indexes), [self._reader.document(batch, index) for index in indexes]
        rows = zip(indexes, zip(*(part.read(records, documents) for part in self._parts)))
        self._state.save_spellings(
            {
                keys[at] or b"": json.dumps(values, default=_as_text).encode()
                for at, values in rows
                if self._names_a_row(values)
            }
        )

    def write(self, doubt: str | None) -> list[bytes]:
        """Write the keys that have gone, and return them. Raises FirstseenError if the export may be incomplete."""
        gone, stored = self._state.gone()
        if self._unreadable:
            doubt = f"{self._unreadable:,} rows could not be read"
        elif 2 * len(gone) > stored:
            doubt = "the export may be cut short"
        if gone and doubt and not self._confirmed:
            raise FirstseenError(
                f"{len(gone):,} of {stored:,} keys are not in the input, and {doubt}. No state was saved, and "
                f"{self._file.name} was not written. If they have really gone, run again with --yes."
            )
        saved = self._state.spellings([key for key in gone if not _is_spelled(key)])
        rows = [
            json.loads(saved[key]) if key in saved else _parts(key) for key in gone if key in saved or _is_spelled(key)
        ]
        if unnamed := len(gone) - len(rows):
            _log.warning(
                "%s keys that have gone are not in %s: they hold a placeholder, or are long and no run with --deleted "
                "has met them.",
                f"{unnamed:,}",
                self._file.name,
            )
        sink = Sink(self._file.file, self._file.name, lone_cr=True, flushes=False)
        sink.begin(self._reader.first.bom, self._reader.first.encoding)
        lines = map(self._table_line, [self._names, *rows]) if self._as_table else map(self._json_line, rows)
        sink.write("".join(lines).encode(errors="surrogateescape"))
        self._file.finish()
        return gone

    def publish(self) -> None:
        self._file.publish()

    def close(self) -> None:
        self._file.close()

    def _names_a_row(self, values: Sequence[Any]) -> bool:
        """A key such as `N/A` names no single row, and a reader who deleted by it would delete other rows too."""
        encoded = [encode_part(value, self._reader.settings.fold_case) for value in values]
        return all(encoded) and not self._placeholders.find(encoded)

    def _table_line(self, values: Sequence[Any]) -> str:
        dialect = self._reader.table.dialect if self._reader.table else Dialect(",")
        texts = (value if isinstance(value, str) else json.dumps(value) for value in values)
        special = {dialect.separator, *'"\\\r\n'}
        return (
            dialect.separator.join(text if special.isdisjoint(text) else dialect.spell(text) for text in texts) + "\n"
        )

    def _json_line(self, values: Sequence[Any]) -> str:
        texts = (each if type(each) is _Digits else json.dumps(each, separators=(",", ":")) for each in values)
        return "{" + ",".join(f"{json.dumps(name)}:{text}" for name, text in zip(self._names, texts)) + "}\n"


class _Digits(str):
    """A fraction with all the digits of its key. Rounded to a float, it could be the key of another row."""


def _as_text(value: object) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _is_spelled(key: bytes) -> bool:
    """Whether the key holds only text and numbers, so that its values can be read from its own bytes."""
    return DIGEST not in key and BINARY not in key


def _parts(key: bytes) -> list[Any]:
    parts = key.split(SEPARATOR)
    return [json.loads(part[1:], parse_float=_Digits) if part.startswith(LITERAL) else part.decode() for part in parts]
