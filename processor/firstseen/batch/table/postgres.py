"""PostgreSQL. Its own lower() and = follow a locale, a collation or a type such as citext, so keys use neither."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from firstseen.batch.table.base import (
    LOCK_WAIT_S,
    Column,
    Database,
    Reference,
    Table,
    numbers_among,
    qualified,
    quote,
    suggestion,
)
from firstseen.errors import FirstseenError
from firstseen.settings.values import NIL_UUID

_NAME_BYTES_MAX = 63
_ASCII_SPACES = "".join(filter(str.isspace, map(chr, range(128))))
# By a type's output function, which a domain shares with its base type. Any other type is compared by its spelling.
_KINDS = {
    **dict.fromkeys(("int2out", "int4out", "int8out"), "integer"),
    **dict.fromkeys(("float4out", "float8out", "numeric_out"), "fraction"),
    **dict.fromkeys(("date_out", "timestamp_out", "timestamptz_out", "boolout", "uuid_out"), "plain"),
    **dict.fromkeys(("json_out", "jsonb_out"), "json"),
    "byteaout": "bytes",
    "enum_out": "enum",
}
_NUMBER = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"
_TIME_IN_UTC = "^ *[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+)? *$"
_TIME_WITH_OFFSET = "^ *[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:.]+ ?(Z|[-+][0-9:]+) *$"
_SETTINGS = [
    f"SET LOCAL lock_timeout = '{LOCK_WAIT_S}s'",
    "SET LOCAL row_security = off",  # An error, then, where a policy hides rows that a cascade would still delete.
    "SET LOCAL extra_float_digits = 3",  # Two floats never share a spelling.
]
# For each column of a foreign key: its operator, the cast of each side, and the collation where the sides have two.
_COMPARISONS = """
SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname),
    CASE WHEN l.typtype = 'p' THEN '' ELSE '::' || format_type(l.oid, -1) END,
    CASE WHEN r.typtype = 'p' THEN '' ELSE '::' || format_type(r.oid, -1) END,
    (SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation
        WHERE oid IN (target.attcollation, own.attcollation) AND target.attcollation <> own.attcollation
            AND r.typcollation <> 0
        ORDER BY collisdeterministic, oid <> target.attcollation LIMIT 1)
FROM pg_constraint c, unnest(conpfeqop, confkey, conkey) WITH ORDINALITY k (operator, target_number, own_number, place),
    pg_operator o, pg_type l, pg_type r, pg_attribute target, pg_attribute own
WHERE c.oid = {constraint} AND o.oid = k.operator AND l.oid = oprleft AND r.oid = oprright
    AND (target.attrelid, target.attnum) = (confrelid, target_number)
    AND (own.attrelid, own.attnum) = (conrelid, own_number)
ORDER BY place
"""
# The roles that default privileges give rights on a new table of the current user, in a schema.
_DEFAULT_GRANTEES = """
SELECT DISTINCT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
FROM pg_default_acl, aclexplode(defaclacl), pg_roles me
WHERE me.rolname = current_user AND defaclrole = me.oid AND grantee <> me.oid AND defaclobjtype = 'r'
    AND (defaclnamespace = 0 OR defaclnamespace = {schema}::regnamespace)
ORDER BY 1
"""


class Postgres(Database):
    pairs = "pg_temp.firstseen_pairs"
    fence = "OFFSET 0"

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._characters: dict[str, str] = {}

    @staticmethod
    def literal(text: str) -> str:
        return literal(text)

    def begin(self, name: str, writing: bool) -> tuple[Table, list[str]]:
        schema, name = self._find(name)
        self.execute("ROLLBACK")
        # One snapshot serves every query, so that counts before and after differ only by this job's own work. It is
        # taken by the first query after the lock, and so shows all that was committed while the job waited for that.
        opening = ["BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", *_SETTINGS]
        # This mode also holds up a new reference from another table, which a cascade would delete unseen.
        lock = f"LOCK TABLE {qualified(schema, name)} IN EXCLUSIVE MODE"
        for statement in [*opening[1:], *[lock] * writing]:  # The driver begins the transaction.
            self.execute(statement)
        return self._describe(schema, name), [*opening, lock]

    def _find(self, name: str) -> tuple[str, str]:
        """A name is a table on the search path, or else SCHEMA.TABLE."""
        tables = self.rows(
            "SELECT nspname, relname, relkind, pg_table_is_visible(c.oid) AS visible FROM pg_class c "
            "JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f') "
            "AND nspname NOT IN ('pg_catalog', 'information_schema')"
        )
        by_name = {f"{row.nspname}.{row.relname}": row for row in tables}
        by_name |= {row.relname: row for row in tables if row.visible}
        if name not in by_name:
            raise FirstseenError(f"The database has no table {name!r}.{suggestion(name, by_name)}")
        if by_name[name].relkind not in "rp":
            raise FirstseenError(f"{name} is a view or a foreign table. Name the table that holds its rows.")
        return by_name[name].nspname, by_name[name].relname

    def _describe(self, schema: str, name: str) -> Table:
        oid = _oid(schema, name)
        ((partitioned, inherited),) = self.rows(
            f"SELECT relkind = 'p', EXISTS (SELECT FROM pg_inherits WHERE inhparent = oid) "
            f"FROM pg_class WHERE oid = {oid}"
        )
        if inherited and not partitioned:
            raise FirstseenError(f"Other tables inherit from {name}, and may have more columns. Name one of those.")
        key = self._primary_key(oid)
        family = f"(SELECT {oid} UNION SELECT relid FROM pg_partition_tree({oid}))"
        # The server copies a foreign key for each partition, on either side. One of the copies stands for them all.
        links = self.rows(
            f"SELECT c.oid, nspname, relname, confrelid = {oid} AS direct, {_names('conrelid', 'conkey')} AS own, "
            f"{_names('confrelid', 'confkey')} AS targets FROM pg_constraint c JOIN pg_class r ON r.oid = conrelid "
            f"JOIN pg_namespace n ON n.oid = relnamespace WHERE contype = 'f' AND confrelid IN {family} AND NOT EXISTS "
            f"(SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.confrelid IN {family}) "
            "ORDER BY 1, 2, conname"
        )
        if indirect := [link.relname for link in links if not link.direct]:
            raise FirstseenError(f"{indirect[0]} refers to one partition of {name}. Name each partition in turn.")
        references = list(map(self._reference, links))
        triggers = self.rows(
            f"SELECT tgname FROM pg_trigger WHERE tgrelid IN {family} AND NOT tgisinternal AND tgenabled <> 'D' "
            f"AND tgtype & 8 > 0 UNION SELECT rulename FROM pg_rewrite WHERE ev_class = {oid} AND ev_type = '4'"
        )
        row_id = key or (["tableoid", "ctid"] if partitioned else ["ctid"])
        return Table(name, schema, self.columns(schema, name), key, row_id, references, [row[0] for row in triggers])

    def _primary_key(self, oid: str) -> list[str]:
        keys = self.rows(
            f"SELECT {_names('conrelid', 'conkey')} FROM pg_constraint c WHERE conrelid = {oid} AND contype = 'p'"
        )
        return list(keys[0][0]) if keys else []

    def _reference(self, link: Any) -> Reference:
        """A plain = may be another operator than the key's own, as for citext off the search path, or char and text."""
        parts = []
        for target, own, (operator, left, right, collation) in zip(
            link.targets, link.own, self.rows(_COMPARISONS.format(constraint=link.oid))
        ):
            parts.append(f"t.{quote(target)}{left} {operator} c.{quote(own)}{right}{collation or ''}")
        row_key = self._primary_key(_oid(link.nspname, link.relname))
        row_key = row_key or [column.name for column in self.columns(link.nspname, link.relname)]
        sql = qualified(link.nspname, link.relname)
        return Reference(link.relname, sql, link.own, link.targets, " AND ".join(parts), row_key)

    def columns(self, schema: str, name: str) -> list[Column]:
        if len(name.encode()) > _NAME_BYTES_MAX:  # The server would cut it short, perhaps to another table's name.
            raise FirstseenError(f"The name {name} is too long for PostgreSQL. Give a shorter one with --into.")
        found = self.rows(
            "SELECT attname, format_type(atttypid, atttypmod), typcategory, typoutput::text FROM pg_attribute "
            f"JOIN pg_type t ON t.oid = atttypid WHERE attrelid = {_oid(schema, name)} AND attnum > 0 ORDER BY attnum"
        )
        return [
            Column(column, declared, "text" if category == "S" else _KINDS.get(output, "other"))
            for column, declared, category, output in found
        ]

    def create_pairs(self, query: str, row_id: Sequence[str]) -> list[str]:
        return [f"CREATE TEMPORARY TABLE firstseen_pairs ON COMMIT DROP AS\n{query}", f"ANALYZE {self.pairs}"]

    def create_beside(self, table: Table, name: str, columns: Sequence[Column]) -> list[str]:
        statements, new = super().create_beside(table, name, columns), qualified(table.schema, name)
        if grantees := self.rows(_DEFAULT_GRANTEES.format(schema=literal(quote(table.schema)))):
            statements.append(f"REVOKE ALL ON {new} FROM {', '.join(row[0] for row in grantees)}")
        if self.rows(f"SELECT 1 FROM pg_class WHERE oid = {_oid(table.schema, table.name)} AND relrowsecurity"):
            # A later grant on all of the schema's tables must not show the rows that a policy hid.
            statements.append(f"ALTER TABLE {new} ENABLE ROW LEVEL SECURITY")
        return statements

    def other_readers(self, table: Table, name: str) -> list[str]:
        roles = self.rows(
            f"SELECT rolname FROM pg_roles r, pg_class c WHERE c.oid = {_oid(table.schema, name)} "
            "AND has_any_column_privilege(r.oid, c.oid, 'SELECT') AND NOT pg_has_role(r.oid, relowner, 'USAGE') "
            f"AND rolname !~ '^pg_' AND NOT has_table_privilege(r.oid, {_oid(table.schema, table.name)}, 'SELECT') "
            "ORDER BY 1"
        )
        return [row[0] for row in roles]

    def value(self, table: Table, column: Column, fold_case: bool, alias: str = "t") -> str:
        if column.kind in ("integer", "fraction", "plain", "bytes"):
            return f"{alias}.{quote(column.name)}"
        if not (fold_case and column.kind in ("text", "enum")):
            return _as_text(column, alias)
        spaces = _ASCII_SPACES + "".join(filter(str.isspace, self._beyond_ascii(table, column)))
        return self._casefold(table, column, f"btrim({_as_text(column, alias)}, {literal(spaces)})")

    def is_empty(self, column: Column, value: str) -> str:
        if column.kind == "fraction":
            return f"{value} IS NULL OR {value}::text IN ('NaN', 'Infinity', '-Infinity')"
        if column.kind in ("integer", "plain"):
            return f"{value} IS NULL"
        return f"coalesce({_label(column, value)}, '') = ''"

    def is_placeholder(self, table: Table, column: Column, value: str, folded: bool, texts: Sequence[str]) -> str:
        if column.kind in ("integer", "fraction"):
            numbers = numbers_among(texts)
            return f"{value} IN ({', '.join(numbers)})" if numbers else "false"
        if column.kind not in ("text", "enum"):
            value = self._casefold(table, column, f'{_label(column, value)} COLLATE "C"')
        elif not folded:
            value = self._casefold(table, column, value)
        return f"{value} IN ({', '.join(map(literal, texts))})"

    def sortable(self, table: Table, column: Column) -> str | None:
        value = f"t.{quote(column.name)}"
        if column.kind == "fraction":
            return f"nullif({value}, 'NaN')"  # which would be the greatest of all
        return None if column.kind == "text" else value

    def readings(self, column: Column) -> tuple[str, str]:
        text = _as_text(column)
        return (
            f"CASE WHEN {text} ~ {literal(_NUMBER)} THEN ({text})::numeric END",
            # The session's own time zone stays as it is, for the sake of triggers.
            f"CASE WHEN {text} ~ {literal(_TIME_WITH_OFFSET)} THEN ({text})::timestamptz "
            f"WHEN {text} ~ {literal(_TIME_IN_UTC)} THEN ({text})::timestamp AT TIME ZONE 'UTC' END",
        )

    def _casefold(self, table: Table, column: Column, text: str) -> str:
        """Fold ASCII, which is all that lower() does under "C", and then each other letter that the column has."""
        text = f"lower({text})"
        folds = {
            letter: letter.casefold() for letter in self._beyond_ascii(table, column) if letter.casefold() != letter
        }
        if single := {letter: folded for letter, folded in folds.items() if len(folded) == 1}:
            text = f"translate({text}, {literal(''.join(single))}, {literal(''.join(single.values()))})"
        for letter in sorted(folds.keys() - single.keys()):
            text = f"replace({text}, {literal(letter)}, {literal(folds[letter])})"
        return text

    def _beyond_ascii(self, table: Table, column: Column) -> str:
        if column.name not in self._characters:
            text, ((encoding,),) = _as_text(column), self.rows("SHOW server_encoding")
            unusual = f"octet_length({text}) > length({text})" if encoding == "UTF8" else "true"
            query = (
                f"SELECT DISTINCT unnest(string_to_array(regexp_replace({text}, {literal('[ -~]+')}, '', 'g'), NULL)) "
                f"FROM {table.sql} t WHERE {unusual} ORDER BY 1"
            )
            # Under SQL_ASCII the server knows bytes, and no letters beyond ASCII.
            found = self.rows(query) if encoding != "SQL_ASCII" and column.kind in ("text", "enum", "json") else []
            self._characters[column.name] = "".join(row[0] for row in found if not row[0].isascii())
        return self._characters[column.name]


def literal(text: str) -> str:
    """Spell text so that it means the same whatever standard_conforming_strings says."""
    if text.isprintable() and "\\" not in text:
        return "'" + text.replace("'", "''") + "'"
    escaped = text.replace("\\", "\\\\").replace("'", "''")
    return "E'" + "".join(each if each.isprintable() else _escape(ord(each)) for each in escaped) + "'"


def _escape(code: int) -> str:
    return f"\\x{code:02x}" if code < 128 else f"\\U{code:08x}"


def _oid(schema: str, name: str) -> str:
    return f"to_regclass({literal(qualified(schema, name))})"


def _names(table: str, numbers: str) -> str:
    return (
        f"ARRAY(SELECT attname::text FROM unnest(c.{numbers}) WITH ORDINALITY k (number, place) "
        f"JOIN pg_attribute ON attrelid = c.{table} AND attnum = number ORDER BY place)"
    )


def _as_text(column: Column, alias: str = "t") -> str:
    return f'{alias}.{quote(column.name)}::text COLLATE "C"'


def _label(column: Column, value: str) -> str:
    """Return the text that a value stands for."""
    if column.kind == "json":
        return f"({value}::json #>> '{{}}')"
    if column.kind == "bytes":
        spelled = "replace(encode({}, 'escape'), {}, {})".format(value, literal("\\\\"), literal("\\"))
        return f"CASE WHEN {value} = decode(repeat('00', 16), 'hex') THEN '{NIL_UUID}' ELSE {spelled} END"
    return f"{value}::text" if column.kind == "plain" else value
