"""The window query that pairs each duplicate with the row that is kept in its place."""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent

from firstseen.batch.table.base import Column, Database, Table, listed, quote
from firstseen.errors import FirstseenError, SettingsError
from firstseen.identity.placeholders import Placeholders
from firstseen.settings.values import PLACEHOLDERS, shown

USABLE, PLACEHOLDER, NO_KEY = range(3)


@dataclass(frozen=True)
class Rules:
    key: Sequence[str] = ()
    ignore: Sequence[str] = ()
    fold_case: bool = False
    placeholders: Sequence[str] = PLACEHOLDERS
    keep: str = "first"
    """first, last, max or min."""
    keep_by: str | None = None
    """The column of max or min."""
    time: str | None = None


def ids(prefix: str, table: Table) -> list[str]:
    """The columns of the query that hold a row's id: with `row` its own, and with `kept` that of the kept row."""
    return [f"{prefix}{number}" for number, _ in enumerate(table.row_id, 1)]


def is_row(alias: str, prefix: str, table: Table) -> str:
    """The condition that a row of the table is the one that the pair `p` names by these `ids`."""
    return f"({listed(f'{alias}.', table.row_id)}) = ({listed('p.', ids(prefix, table))})"


def joined_pairs(pairs: str, table: Table) -> str:
    """What to select from, for each pair `p` with its duplicate `t` and its kept row `k`."""
    return (
        f"{pairs} p JOIN {table.sql} t ON p.duplicate AND {is_row('t', 'row', table)} "
        f"JOIN {table.sql} k ON {is_row('k', 'kept', table)}"
    )


def pairs_query(database: Database, table: Table, rules: Rules) -> str:
    """Select `ids`, `duplicate` and `key_kind` for the duplicates, and for the rows without a usable key."""
    ignored = [table.column(name, "--ignore") for name in rules.ignore]
    content = [column for column in table.columns if column not in ignored]
    all_differ = bool(table.primary_key) and not set(table.primary_key) & set(rules.ignore)
    key = [table.column(name, "--key") for name in dict.fromkeys(rules.key)]
    if not content:
        raise SettingsError("--ignore leaves no column to compare.")
    if not key and all_differ:
        raise SettingsError(
            "Without --key whole rows are compared, and the primary key makes them all differ. Name a --key, or "
            f"--ignore {table.primary_key[0]}."
        )

    rows, kept = ids("row", table), ids("kept", table)
    values = {alias: f"t.{quote(name)}" for alias, name in zip(rows, table.row_id)}
    parts = {f"key{number}": column for number, column in enumerate(key or content, 1)}
    values |= {alias: database.value(table, column, rules.fold_case) for alias, column in parts.items()}
    partition = list(parts)
    if key and not all_differ:  # A placeholder proves nothing, so the rest of the row joins the key.
        for number, column in enumerate((column for column in content if column not in key), 1):
            values[f"other{number}"] = database.value(table, column, rules.fold_case)
            partition.append(f"CASE WHEN key_kind = {PLACEHOLDER} THEN other{number} END")
    order = []
    for number, (value, direction) in enumerate(_order(database, table, rules), 1):
        values[f"order{number}"] = value
        order.append(f"order{number} {direction} NULLS LAST")
    order += [alias + " DESC" * (rules.keep == "last") for alias in rows]

    kind = _key_kind(database, table, rules, parts) if key else str(USABLE)
    firsts = ", ".join(f"first_value({row}) OVER copies AS {alias}" for row, alias in zip(rows, kept))
    duplicate = f"key_kind < {PLACEHOLDER if all_differ else NO_KEY} AND ({', '.join(rows)}) <> ({', '.join(kept)})"
    selected = ",\n  ".join(f"{value} AS {alias}" for alias, value in values.items())
    query = f"SELECT {selected}\nFROM {table.sql} t {database.fence}"
    query = f"SELECT *, {kind} AS key_kind\nFROM {_nested(query)} keyed {database.fence}"
    query = (
        f"SELECT {', '.join(rows)}, {firsts}, key_kind\nFROM {_nested(query)} judged\n"
        f"WINDOW copies AS (PARTITION BY {', '.join(partition)} ORDER BY {', '.join(order)} ROWS UNBOUNDED PRECEDING)"
    )
    return (
        f"SELECT *, {duplicate} AS duplicate\nFROM {_nested(query)} ranked\nWHERE key_kind <> {USABLE} OR {duplicate}"
    )


def _nested(query: str) -> str:
    # A name or a value with a line break in it must not gain spaces.
    quoted = any(line.count('"') % 2 or line.count("'") % 2 for line in query.splitlines())
    return f"(\n{query if quoted else indent(query, '  ')}\n)"


def _key_kind(database: Database, table: Table, rules: Rules, parts: dict[str, Column]) -> str:
    """As in a file, a key with no filled cell is no key, and an empty cell beside filled ones is a placeholder."""
    empty = [f"({database.is_empty(column, alias)})" for alias, column in parts.items()]
    vague = empty.copy() if len(parts) > 1 else []
    if texts := Placeholders(rules.placeholders).texts:
        vague += [database.is_placeholder(table, each, alias, rules.fold_case, texts) for alias, each in parts.items()]
    return (
        f"CASE\n  WHEN {' AND '.join(empty)} THEN {NO_KEY}\n"
        f"  WHEN {' OR '.join(vague) or 'false'} THEN {PLACEHOLDER}\n  ELSE {USABLE} END"
    )


def _order(database: Database, table: Table, rules: Rules) -> list[tuple[str, str]]:
    """Return what to sort a key's rows by, before their ids, so that the one to keep comes first."""
    order = []
    direction = "DESC" if rules.keep == "last" else "ASC"
    if rules.keep_by is not None:
        order.append(
            (_sortable(database, table, rules, rules.keep_by, "--keep"), "DESC" if rules.keep == "max" else "ASC")
        )
    if rules.time is not None:
        order.append((_sortable(database, table, rules, rules.time, "--time"), direction))
    if table.primary_key != table.row_id:
        order += [(f"t.{quote(name)}", direction) for name in table.primary_key]
    return order


def _sortable(database: Database, table: Table, rules: Rules, name: str, flag: str) -> str:
    """Text sorts as numbers or as times, if all of it reads as one of those. Empty cells and placeholders go last."""
    column = table.column(name, flag)
    if sortable := database.sortable(table, column):
        return sortable
    value = database.value(table, column, True)
    blank = database.is_empty(column, value)
    if texts := Placeholders(rules.placeholders).texts:
        blank += f" OR {database.is_placeholder(table, column, value, True, texts)}"
    examples = []
    for reading in database.readings(column):
        unread = database.rows(
            f"SELECT t.{quote(name)} FROM {table.sql} t WHERE {reading} IS NULL AND NOT ({blank}) LIMIT 1"
        )
        if not unread:
            return reading
        examples.append(shown(unread[0][0]))
    raise FirstseenError(
        f"{flag}: {name} holds text that is neither all numbers nor all ISO 8601 times, such as "
        f"{' and '.join(dict.fromkeys(examples))}, so it has no sure order. Convert the column, or name another."
    )
