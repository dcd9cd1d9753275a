"""Finding a table's duplicates, and moving them to a table of their own in one transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import sub

from firstseen.batch.table.base import Column, Database, Reference, Table, listed, qualified, quote
from firstseen.batch.table.connecting import CLASH, transaction
from firstseen.batch.table.preview import Preview
from firstseen.batch.table.ranking import NO_KEY, PLACEHOLDER, Rules, ids, is_row, joined_pairs, pairs_query
from firstseen.errors import FirstseenError, SettingsError
from firstseen.settings.values import shown

STEPS = 4
_REPOINTED = [
    Column("step", "numeric"),
    *(Column(name, "text") for name in ("moved_at", "table_name", "row_key", "column_name", "old_value", "new_value")),
]


@dataclass(frozen=True)
class Referring:
    """The rows that refer to a duplicate by one foreign key."""

    table: str
    columns: Sequence[str]
    rows: int


@dataclass
class Report:
    table: str
    into: str
    rows: int
    duplicates: int
    no_key: int
    placeholder_key: int
    conflicts: int
    """The duplicates that differ from their kept row, in more than the key, the primary key and --ignore."""

    differing: dict[str, int]
    """How many of them differ in each column."""

    case_variants: list[str]
    """The key columns in which the database takes some values for the same that are different keys here."""

    examples: list[dict[str, dict[str, str | None]]]
    references: list[Referring]
    triggers: Sequence[str]
    repointed_in: str | None = None
    """The table that records what --repoint changes."""

    sql: list[str] = field(default_factory=list)
    refused: str | None = None
    moved: bool = False


def deduplicate(
    url: str,
    name: str,
    rules: Rules,
    *,
    into: str | None = None,
    repoint: bool = False,
    really: bool = False,
    advance: Callable[[int], None] = lambda _: None,
) -> Report:
    """Report on a table's duplicates, and if `really`, move them. Advances through STEPS."""
    with transaction(url, commit=really) as database:
        table, opening = database.begin(name, writing=really)
        into = into or f"{table.name}_duplicates"
        creating = _create_if_missing(database, table, into, table.columns)
        finding = database.create_pairs(pairs_query(database, table, rules), ids("row", table))
        advance(1)
        for statement in finding:
            database.execute(statement)
        advance(1)

        job, preview = _Job(database, table, into), Preview(database, table, rules)
        referring = {index: rows for index, each in enumerate(table.references) if (rows := job.referring(each))}
        references = [table.references[index] for index in referring]
        counts = [Referring(each.table, each.columns, rows) for each, rows in zip(references, referring.values())]
        report = Report(
            table.name,
            into,
            job.rows(),
            *job.counts(),
            conflicts=preview.conflicts(),
            differing=preview.differing,
            case_variants=preview.case_variants(),
            examples=preview.examples(),
            references=counts,
            triggers=table.triggers,
        )
        report.refused = job.obstacle(references, repoint)
        repointing: list[str] = []
        if references and not report.refused:
            report.repointed_in = log = f"{into}_repointed"
            creating += _create_if_missing(database, table, log, _REPOINTED)
            repointing = [statement for each in references for statement in job.repointing(each, log)]
        if report.duplicates and not report.refused:
            report.sql = [*opening, *finding, *creating, job.copying, *repointing, job.deleting, "COMMIT"]
        advance(1)

        if really and report.sql:
            for statement in creating:
                database.execute(statement)
            job.move(repointing, report)
            report.moved = True
        advance(1)
    return report


def _create_if_missing(database: Database, table: Table, name: str, columns: Sequence[Column]) -> list[str]:
    existing = database.columns(table.schema, name)
    if name.casefold() == table.name.casefold():
        raise SettingsError("--into names the table itself. Name another for its duplicates.")
    if not existing:
        return database.create_beside(table, name, columns)
    if _declared(existing) != _declared(columns):
        raise FirstseenError(f"{name} exists, with other columns than it needs. Name a new table with --into.")
    if readers := database.other_readers(table, name):
        raise FirstseenError(
            f"The role {shown(readers[0])} may read {name} but not {table.name}, so nothing was changed. Revoke that "
            "right, or name a new table with --into."
        )
    return []


def _declared(columns: Sequence[Column]) -> set[tuple[str, str]]:
    return {(column.name, column.type.lower()) for column in columns}


class _Job:
    """The statements that follow once the pairs are found. `p` is a pair, `t` its duplicate and `k` its kept row."""

    def __init__(self, database: Database, table: Table, into: str) -> None:
        self._database, self._table, self._into = database, table, qualified(table.schema, into)
        self._pairs = joined_pairs(database.pairs, table)
        columns = listed("", [column.name for column in table.columns])
        duplicates = f"SELECT {', '.join(ids('row', table))} FROM {database.pairs} WHERE duplicate"
        where = f"WHERE ({listed('', table.row_id)}) IN ({duplicates})"
        self.copying = f"INSERT INTO {self._into} ({columns})\nSELECT {columns} FROM {table.sql}\n{where}"
        self.deleting = f"DELETE FROM {table.sql}\n{where}"

    def rows(self) -> int:
        return self._count(self._table.sql)

    def counts(self) -> tuple[int, int, int]:
        conditions = ("duplicate", f"key_kind = {NO_KEY}", f"key_kind = {PLACEHOLDER}")
        duplicates, no_key, placeholders = (self._count(f"{self._database.pairs} WHERE {each}") for each in conditions)
        return duplicates, no_key, placeholders

    def referring(self, reference: Reference, also: str = "") -> int:
        return self._count(f"{reference.sql} c, {self._pairs} WHERE {self._refers(reference)}{also}")

    def obstacle(self, references: list[Reference], repoint: bool) -> str | None:
        if references and not repoint:
            return (
                "Other rows refer to the duplicates, and would be deleted with them or left dangling. Add --repoint "
                "to make them refer to the kept rows."
            )
        for each in references:
            if each.sql == self._table.sql and "ctid" in self._table.row_id:  # which an update changes
                return f"{each.table} refers to itself, and --repoint then needs a primary key. Add one."
            if self.referring(each, f" AND ({' OR '.join(f'k.{quote(name)} IS NULL' for name in each.targets)})"):
                return (
                    f"{each.table} refers to duplicates by {', '.join(each.targets)}, which is null in a kept row. "
                    "Fill it in, or keep other rows with --keep."
                )
        return None

    def repointing(self, reference: Reference, log: str) -> list[str]:
        """Record each referring row, by the key that it is about to have, and then change it."""
        new = {own: f"k.{quote(to)}" for own, to in zip(reference.columns, reference.targets)}
        cells = (new.get(name, f"c.{quote(name)}") for name in reference.row_key)
        row = " || ',' || ".join(f"coalesce(CAST({cell} AS text), '')" for cell in cells)
        log, literal, refers = qualified(self._table.schema, log), self._database.literal, self._refers(reference)
        recording = "\nUNION ALL ".join(
            f"SELECT (SELECT coalesce(max(step), 0) + 1 FROM {log}), CAST(CURRENT_TIMESTAMP AS text), "
            f"{literal(reference.table)}, {row}, {literal(own)}, CAST(c.{quote(own)} AS text), CAST({value} AS text)\n"
            f"FROM {reference.sql} c, {self._pairs}\nWHERE {refers}"
            for own, value in new.items()
        )
        changes = ", ".join(f"{quote(own)} = {value}" for own, value in new.items())
        return [
            f"INSERT INTO {log} ({', '.join(column.name for column in _REPOINTED)})\n{recording}",
            f"UPDATE {reference.sql} AS c SET {changes}\nFROM {self._pairs}\nWHERE {refers}",
        ]

    def move(self, repointing: list[str], report: Report) -> None:
        """A trigger, a rule or a cascade can make a statement do more or less than it says, so results are counted."""
        references = self._table.references
        referrers, copies = list(map(self._referrers, references)), self._count(self._into)
        for statement in [self.copying, *repointing]:
            self._database.execute(statement)
        if repointing and any(map(self.referring, references)):
            raise FirstseenError(
                "Rows still referred to duplicates after --repoint, so nothing was changed. Look for a trigger "
                f"or a rule on them. {CLASH}"
            )
        self._database.execute(self.deleting)
        copied, deleted = self._count(self._into) - copies, report.rows - self.rows()
        if not copied == report.duplicates == deleted:
            raise FirstseenError(
                f"Of {report.duplicates:,} duplicates, {copied:,} were copied and {deleted:,} rows were deleted, "
                "so nothing was changed. Look for a trigger or a rule on either table."
            )
        for reference, before in zip(references, referrers):
            if (lost := max(map(sub, before, self._referrers(reference, are_deleted=True)))) > 0:
                raise FirstseenError(
                    f"The move would delete {lost:,} of the rows of {reference.table}, or empty their "
                    f"{', '.join(reference.columns)}. Nothing was changed. {CLASH} Or else look for a trigger or a "
                    "rule on either table."
                )

    def _referrers(self, reference: Reference, *, are_deleted: bool = False) -> Sequence[int]:
        """How many rows a referring table has, and how many values in each column of the key, duplicates aside."""
        counts = ", ".join(f"count(c.{quote(name)})" for name in reference.columns)
        conditions = ["true", *([] if are_deleted else self._is_no_duplicate(reference))]
        (found,) = self._database.rows(
            f"SELECT count(*), {counts} FROM {reference.sql} c WHERE {' AND '.join(conditions)}"
        )
        return list(found)

    def _refers(self, reference: Reference) -> str:
        return " AND ".join([reference.condition, *self._is_no_duplicate(reference)])

    def _is_no_duplicate(self, reference: Reference) -> list[str]:
        """In a table that refers to itself, a duplicate's own references leave with it."""
        found = f"SELECT 1 FROM {self._database.pairs} p WHERE p.duplicate AND {is_row('c', 'row', self._table)}"
        return [f"NOT EXISTS ({found})"] if reference.sql == self._table.sql else []

    def _count(self, source: str) -> int:
        return int(self._database.rows(f"SELECT count(*) FROM {source}")[0][0])
