"""SQLite runs in our process, so its queries can call the very functions that fold keys elsewhere."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from sqlalchemy import Connection

from firstseen.batch.table.base import Column, Database, Reference, Table, numbers_among, qualified, quote, suggestion
from firstseen.errors import FirstseenError
from firstseen.identity.values import fold, text_or_bytes
from firstseen.settings.values import NIL_UUID

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AFFINITIES = {"INT": "INT", "CHAR": "TEXT", "CLOB": "TEXT", "TEXT": "TEXT", "BLOB": ""}
_AFFINITIES |= {"REAL": "REAL", "FLOA": "REAL", "DOUB": "REAL"}  # in the order in which SQLite tries them


class SQLite(Database):
    pairs = "temp.firstseen_pairs"
    fence = "LIMIT -1 OFFSET 0"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        driver: Any = connection.connection.driver_connection
        driver.isolation_level = None  # Else the driver begins the transaction itself, and too late.
        driver.text_factory = lambda text: text.decode(errors="replace")  # Cells are read only to be shown.
        for function in (_fold, _casefold, _number, _time):
            driver.create_function(f"firstseen{function.__name__}", 1, function, deterministic=True)

    @staticmethod
    def literal(text: str) -> str:
        return literal(text)

    def begin(self, name: str, writing: bool) -> tuple[Table, list[str]]:
        self.execute("PRAGMA foreign_keys = ON")
        self.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
        return self._describe(name), ["PRAGMA foreign_keys = ON", "BEGIN IMMEDIATE"]

    def _describe(self, name: str) -> Table:
        listed = {row.name: row for row in self.rows("SELECT * FROM pragma_table_list WHERE schema = 'main'")}
        if name not in listed:
            raise FirstseenError(f"The database has no table {name!r}.{suggestion(name, listed)}")
        if listed[name].type != "table":
            raise FirstseenError(f"{name} is not an ordinary table (SQLite says: {listed[name].type}). Name one.")
        columns, same_name = self.columns("main", name), f"{literal(name)} COLLATE NOCASE"
        key = self._primary_key(name)
        free = sorted({"rowid", "_rowid_", "oid"} - {column.name.lower() for column in columns}, reverse=True)
        # Beside a row id, any key that needs an index of its own may be null. One that needs none is the row id.
        indexed = self.rows(f"SELECT 1 FROM pragma_index_list({literal(name)}) WHERE origin = 'pk'")
        if not (row_id := key if listed[name].wr or (key and not indexed) else free[:1]):
            raise FirstseenError(f"The columns rowid, _rowid_ and oid hide the ids of {name}'s rows. Rename one.")
        links = self.rows(
            'SELECT m.name, f.id, f."from", f."to" FROM sqlite_master m, pragma_foreign_key_list(m.name) f '
            f"WHERE m.type = 'table' AND f.\"table\" = {same_name} ORDER BY m.name, f.id, f.seq"
        )
        references = []
        for (child, _), parts in groupby(links, lambda link: link[:2]):
            *_, own, targets = zip(*parts)
            targets = targets if targets[0] else tuple(key)
            # The + leaves the comparison to the target's affinity and collation.
            condition = " AND ".join(f"t.{quote(to)} = +c.{quote(column)}" for to, column in zip(targets, own))
            row_key = self._primary_key(child) or [column.name for column in self.columns("main", child)]
            references.append(Reference(child, qualified("main", child), own, targets, condition, row_key))
        triggers = self.rows(f"SELECT name FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {same_name}")
        return Table(name, "main", columns, key, row_id, references, [row.name for row in triggers])

    def _primary_key(self, name: str) -> list[str]:
        return [
            row[0] for row in self.rows(f"SELECT name FROM pragma_table_info({literal(name)}) WHERE pk ORDER BY pk")
        ]

    def columns(self, schema: str, name: str) -> list[Column]:
        found = self.rows(f"SELECT name, upper(type) FROM pragma_table_xinfo({literal(name)}, {literal(schema)})")
        return [Column(column, _affinity(declared)) for column, declared in found]

    def create_pairs(self, query: str, row_id: Sequence[str]) -> list[str]:
        index = f"CREATE INDEX temp.firstseen_rows ON firstseen_pairs ({', '.join(row_id)})"
        return [f"CREATE TABLE {self.pairs} AS\n{query}", index]

    def value(self, table: Table, column: Column, fold_case: bool, alias: str = "t") -> str:
        # + sheds the column's affinity, and BINARY a collation such as NOCASE.
        cell = f"{alias}.{quote(column.name)}"
        return f"firstseen_fold({cell})" if fold_case else f"+{cell} COLLATE BINARY"

    def is_empty(self, column: Column, value: str) -> str:
        return f"{value} IS NULL OR {value} IN ('', x'', 9e999, -9e999)"

    def is_placeholder(self, table: Table, column: Column, value: str, folded: bool, texts: Sequence[str]) -> str:
        listed = [*map(literal, texts), *numbers_among(texts)]
        if NIL_UUID in texts:
            listed.append(literal("\0" * 16))
        return f"{value if folded else f'firstseen_casefold({value})'} IN ({', '.join(listed)})"

    def sortable(self, table: Table, column: Column) -> str | None:
        value = f"t.{quote(column.name)}"
        # SQLite puts every blob above every number, so a column may have only one of the two.
        types = {row[0] for row in self.rows(f"SELECT DISTINCT typeof({value}) FROM {table.sql} t")} - {"null"}
        return value if types <= {"integer", "real"} or types == {"blob"} else None

    def readings(self, column: Column) -> tuple[str, str]:
        return f"firstseen_number(t.{quote(column.name)})", f"firstseen_time(t.{quote(column.name)})"

    def as_shown(self, value: str, length: int) -> str:
        return super().as_shown(f"iif(typeof({value}) = 'blob', quote({value}), {value})", length)


def literal(text: str) -> str:
    if "\0" in text:
        return f"char({', '.join(str(ord(character)) for character in text)})"
    return "'" + text.replace("'", "''") + "'"


def _affinity(declared: str) -> str:
    """Return a type under which the same values are stored unchanged."""
    if declared in ("", "ANY"):
        return ""
    return next((affinity for word, affinity in _AFFINITIES.items() if word in declared), "NUMERIC")


def _fold(value: Any) -> Any:
    return fold(text_or_bytes(value) if type(value) is bytes else value)


def _casefold(value: Any) -> Any:
    value = text_or_bytes(value) if type(value) is bytes else value
    return value.casefold() if type(value) is str else value


def _number(value: Any) -> int | float | None:
    if type(value) is not str:
        return None if type(value) is bytes else value
    with suppress(ValueError):
        if abs(whole := int(value)) < 2**63:
            return whole
    with suppress(ValueError):
        if math.isfinite(near := float(value)):
            return near
    return None


def _time(value: Any) -> int | None:
    try:
        time = datetime.fromisoformat(value.strip())
    except (ValueError, TypeError, AttributeError):
        return None
    return (time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
