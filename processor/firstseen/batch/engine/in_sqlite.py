"""Saved claims in an SQLite file, which changes in one transaction or not at all. Its tables are a stored format."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from firstseen.errors import FirstseenError, SettingsError

_APPLICATION_ID = int.from_bytes(b"1see")
_FORMAT_VERSION = 1
_TABLES = (
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT_VERSION}",
    "CREATE TABLE IF NOT EXISTS note (key_settings BLOB NOT NULL)",
    "CREATE TABLE IF NOT EXISTS claims (key BLOB PRIMARY KEY, value BLOB NOT NULL, expires_ms INTEGER) WITHOUT ROWID",
)
_LIVE = "(expires_ms IS NULL OR expires_ms > ?)"
_KEYS_AT_ONCE = 900
_SCAN_IS_QUICKER_BY = 5  # Reading a key in order takes about a fifth of the time of looking it up.
_LOCK_PATIENCE_S = 60
_CACHE_KIB = 16_000


class SqliteStorage:
    """The file is made when a note is first written, so a run that saves nothing leaves none behind."""

    def __init__(self, path: str | Path) -> None:
        if not path:  # most likely a shell variable that is not set
            raise SettingsError("--state is empty. Name a file to keep the state in.")
        self.name = str(path)
        self.path: str | None = self.name
        self._path = Path(os.path.realpath(path))  # so that SQLite takes no name, such as :memory:, for an order
        self._database: sqlite3.Connection | None = None

    def check_writable(self) -> None:
        folder = self._path.parent  # SQLite's journal goes there too.
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise FirstseenError(f"Cannot save the state in {self.name}: its folder is missing or read-only.")
        if self._path.exists() and not os.access(self._path, os.W_OK):
            raise FirstseenError(f"Cannot save the state in {self.name}: it is read-only.")

    def note(self, proposed: bytes = b"", *, write: bool = False) -> bytes:
        if write:
            with self._transaction() as database:
                for statement in _TABLES:
                    database.execute(statement)
                database.execute("INSERT INTO note SELECT ? WHERE NOT EXISTS (SELECT * FROM note)", [proposed])
        return next((note for (note,) in self._select("SELECT key_settings FROM note")), proposed)

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        found: dict[bytes, bytes] = {}
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            some = keys[start : start + _KEYS_AT_ONCE]
            query = f"SELECT key, value FROM claims WHERE key IN ({','.join('?' * len(some))}) AND {_LIVE}"
            found.update((key, value) for key, value in self._select(query, *some, _now_ms()))
        return list(map(found.get, keys))

    def write(self, changes: Iterable[Mapping[bytes, bytes]], life_ms: int | None = None) -> None:
        now = _now_ms()
        expires = life_ms and now + life_ms
        with self._transaction() as database:
            if life_ms:
                database.execute("DELETE FROM claims WHERE expires_ms <= ?", [now])
            for values in changes:
                rows = [(key, value, expires) for key, value in values.items() if value]
                database.executemany("REPLACE INTO claims VALUES (?, ?, ?)", rows)
                database.executemany("DELETE FROM claims WHERE key = ?", ([key] for key in values if not values[key]))

    def pages(self) -> Iterator[list[bytes]]:
        return ([key for (key,) in page] for page in self._pages("key"))

    def everything(self, input_bytes: int) -> Iterator[list[tuple[bytes, bytes]]] | None:
        if self._path.exists() and self._path.stat().st_size > _SCAN_IS_QUICKER_BY * input_bytes:
            return None
        return self._pages("key, value")

    def _pages(self, columns: str) -> Iterator[list[Any]]:
        query, last = f"SELECT {columns} FROM claims WHERE key > ? AND {_LIVE} ORDER BY key LIMIT 10000", b""
        while page := self._select(query, last, _now_ms()):
            last = page[-1][0]
            yield page

    def clear(self) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM note")
            database.execute("DELETE FROM claims")
        self.erase_deleted()

    def erase_deleted(self) -> None:
        """Rebuild the file. Even with `secure_delete`, a page may hold stale copies of rows that were once moved."""
        with self._explained("The keys are deleted, but their text may still be in the file. Run this again."):
            self._connect().execute("VACUUM")

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    def _select(self, query: str, *values: object) -> list[tuple[bytes, ...]]:
        with self._explained():
            if not self._database and not (self._path.exists() and self._is_ours(self._connect())):
                self.close()
                return []
            return self._connect().execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained(), self._connect() as database:
            database.execute("BEGIN IMMEDIATE")
            self._is_ours(database)
            yield database

    def _connect(self) -> sqlite3.Connection:
        if not self._database:
            self._database = sqlite3.connect(self._path, _LOCK_PATIENCE_S, isolation_level=None)
            self._database.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            self._database.execute("PRAGMA secure_delete = ON")
        return self._database

    def _is_ours(self, database: sqlite3.Connection) -> bool:
        """False for an empty file. Raises for any other that is not a state of this format."""
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = database.execute(query).fetchone()
        if application != _APPLICATION_ID and (tables or self._path.stat().st_size == 1):  # SQLite ignores one byte.
            raise FirstseenError(f"{self.name} is not a firstseen state. Give --state a file of its own.")
        if version > _FORMAT_VERSION:
            raise FirstseenError(f"{self.name} was saved by a newer firstseen, in format {version}. Upgrade this one.")
        return bool(tables)

    @contextmanager
    def _explained(self, otherwise: str = "It is unchanged. Mend that, and run again.") -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            remedy = {
                "SQLITE_NOTADB": "Give --state a file of its own.",
                "SQLITE_BUSY": "Another run is saving to it. Try again when that has ended.",
                "SQLITE_CORRUPT": "Restore it from a backup. With a new file, every row is written again.",
            }.get(getattr(error, "sqlite_errorname", ""), otherwise)
            raise FirstseenError(f"Cannot use the state in {self.name}: {error}. {remedy}") from None


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
