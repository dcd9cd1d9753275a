"""What the job needs from a database. Names and values enter SQL only through `quote` and `literal`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from firstseen.errors import SettingsError
from firstseen.identity.keys import values_of_text
from firstseen.identity.values import Exact, spell_number
from firstseen.settings.values import closest

LOCK_WAIT_S = 30


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """As the table of duplicates declares it."""
    kind: str = ""
    """How its values compare, in a database whose columns hold one type each."""


@dataclass(frozen=True)
class Reference:
    """A foreign key to the table."""

    table: str
    sql: str
    columns: Sequence[str]
    targets: Sequence[str]
    condition: str
    """What the database itself asks of a row `c` that refers to a row `t`."""

    row_key: Sequence[str]
    """The referring table's primary key, or else all its columns."""


@dataclass(frozen=True)
class Table:
    name: str
    schema: str
    columns: Sequence[Column]
    primary_key: Sequence[str]
    row_id: Sequence[str]
    """The columns, perhaps hidden ones, that single out a row."""
    references: Sequence[Reference]
    triggers: Sequence[str]

    @property
    def sql(self) -> str:
        return qualified(self.schema, self.name)

    def column(self, name: str, flag: str) -> Column:
        by_name = {column.name: column for column in self.columns}
        if name not in by_name:
            raise SettingsError(f"{flag}: {self.name} has no column {name!r}.{suggestion(name, by_name)}")
        return by_name[name]


class Database(ABC):
    """One open transaction. The methods that write an expression call the table `t`, unless they take an alias."""

    pairs: str
    """The name of a temporary table."""
    fence: str
    """Ends a subquery whose expressions are to be computed once a row, however often they are used."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection.execution_options(no_parameters=True)  # so % and : in a name mean nothing

    def rows(self, sql: str) -> Sequence[Any]:
        return self._connection.exec_driver_sql(sql).all()

    def execute(self, sql: str) -> int:
        """Return how many rows the statement changed."""
        return self._connection.exec_driver_sql(sql).rowcount

    @staticmethod
    @abstractmethod
    def literal(text: str) -> str:
        """Spell text for this database."""

    @abstractmethod
    def begin(self, name: str, writing: bool) -> tuple[Table, list[str]]:
        """Start the transaction, keeping other writers out if `writing`. Also return the SQL for a script to do so."""

    @abstractmethod
    def columns(self, schema: str, name: str) -> list[Column]:
        """Return a table's columns, or none if there is no such table."""

    @abstractmethod
    def create_pairs(self, query: str, row_id: Sequence[str]) -> list[str]:
        """The statements that make `pairs` from a query, ready to be joined by these of its columns."""

    def create_beside(self, table: Table, name: str, columns: Sequence[Column]) -> list[str]:
        """The statements that make a table for what is taken out of this one, and that only its owner can read."""
        declared = ", ".join(f"{quote(column.name)} {column.type}".strip() for column in columns)
        return [f"CREATE TABLE {qualified(table.schema, name)} ({declared})"]

    def other_readers(self, table: Table, name: str) -> list[str]:
        """The roles that may read an existing table of this name, but not `table`."""
        return []

    @abstractmethod
    def value(self, table: Table, column: Column, fold_case: bool, alias: str = "t") -> str:
        """An expression that is equal in two rows only if `identity` would give them one key part."""

    def ignores_case(self, table: Table, column: Column) -> bool:
        """Whether the database takes `a` and `A` for the same in this column, by its type or its collation."""
        own = f"SELECT t.{quote(column.name)} FROM {table.sql} t WHERE false"
        return column.kind in ("", "text") and len(self.rows(f"{own} UNION SELECT 'a' UNION SELECT 'A'")) == 1

    @abstractmethod
    def is_empty(self, column: Column, value: str) -> str:
        """A condition on such a value: it is no usable key part."""

    @abstractmethod
    def is_placeholder(self, table: Table, column: Column, value: str, folded: bool, texts: Sequence[str]) -> str:
        """A condition on such a value: it is one of these case-folded texts, in any letter case."""

    @abstractmethod
    def sortable(self, table: Table, column: Column) -> str | None:
        """An expression to sort by, unless the column holds text, in which 9 comes after 10."""

    @abstractmethod
    def readings(self, column: Column) -> tuple[str, str]:
        """Expressions that read text as a number and as an ISO 8601 time, each null where it cannot."""

    def as_shown(self, value: str, length: int) -> str:
        return f"substr(CAST({value} AS text), 1, {length})"


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def qualified(schema: str, name: str) -> str:
    return f"{quote(schema)}.{quote(name)}"


def listed(prefix: str, names: Sequence[str]) -> str:
    return ", ".join(prefix + quote(name) for name in names)


def numbers_among(texts: Iterable[str]) -> list[str]:
    """Return the placeholders that also stand for a number, such as 0, as SQL."""
    values = (value for text in texts for value in values_of_text(text))
    return [spell_number(value).decode() for value in values if type(value) in (int, float, Exact)]


def suggestion(name: str, choices: Iterable[str]) -> str:
    by_folded = {choice.casefold(): choice for choice in choices}
    meant = closest(name.casefold(), by_folded)
    return f" Did you mean {by_folded[meant]!r}?" if meant else ""
