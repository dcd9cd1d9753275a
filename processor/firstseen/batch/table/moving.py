"""Finding a table's duplicates, and moving them to a table of their own in one transaction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from firstseen.batch.table.base import Database, Reference, Table, qualified, quote
from firstseen.batch.table.connecting import transaction
from firstseen.batch.table.ranking import NO_KEY, PLACEHOLDER, Rules, ids, pairs_query
from firstseen.errors import FirstseenError, SettingsError

STEPS = 4
_EXAMPLES = 5
_SHOWN_CHARACTERS = 60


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
    examples: list[dict[str, dict[str, str | None]]]
    references: list[Referring]
    triggers: Sequence[str]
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
        creating = _create_if_missing(database, table, into)
        finding = database.create_pairs(pairs_query(database, table, rules), ids("row", table))
        advance(1)
        for statement in finding:
            database.execute(statement)
        advance(1)

        job = _Job(database, table, into)
        referring = {index: rows for index, each in enumerate(table.references) if (rows := job.referring(each))}
        references = [table.references[index] for index in referring]
        counts = [Referring(each.table, each.columns, rows) for each, rows in zip(references, referring.values())]
        report = Report(table.name, into, job.rows(), *job.counts(), job.examples(rules), counts, table.triggers)
        report.refused = job.obstacle(references, repoint)
        repointing = [job.repointing(reference) for reference in references]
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


def _create_if_missing(database: Database, table: Table, into: str) -> list[str]:
    existing = database.columns(table.schema, into)
    if into.casefold() == table.name.casefold():
        raise SettingsError("--into names the table itself. Name another for its duplicates.")
    if existing and set(existing) != set(table.columns):
        raise FirstseenError(f"{into} exists, with other columns than {table.name}. Name a new table with --into.")
    return [] if existing else database.create_like(table, into)


class _Job:
    """The statements that follow once the pairs are found. `p` is a pair, `t` its duplicate and `k` its kept row."""

    def __init__(self, database: Database, table: Table, into: str) -> None:
        self._database, self._table = database, table
        self._duplicates = f"SELECT {', '.join(ids('row', table))} FROM {database.pairs} WHERE duplicate"
        self._pairs = (
            f"{database.pairs} p JOIN {table.sql} t ON p.duplicate AND {self._is('t', 'row')} "
            f"JOIN {table.sql} k ON {self._is('k', 'kept')}"
        )
        columns = _listed("", [column.name for column in table.columns])
        where = f"WHERE ({_listed('', table.row_id)}) IN ({self._duplicates})"
        self.copying = (
            f"{database.insert} INTO {qualified(table.schema, into)} ({columns})\n"
            f"SELECT {columns} FROM {table.sql}\n{where}"
        )
        self.deleting = f"DELETE FROM {table.sql}\n{where}"

    def rows(self) -> int:
        return self._count(self._table.sql)

    def counts(self) -> tuple[int, int, int]:
        conditions = ("duplicate", f"key_kind = {NO_KEY}", f"key_kind = {PLACEHOLDER}")
        duplicates, no_key, placeholders = (self._count(f"{self._database.pairs} WHERE {each}") for each in conditions)
        return duplicates, no_key, placeholders

    def examples(self, rules: Rules) -> list[dict[str, dict[str, str | None]]]:
        key = rules.key or [column.name for column in self._table.columns][:6]
        named = (*(self._table.primary_key or self._table.row_id), *key, rules.keep_by, rules.time)
        names = [name for name in dict.fromkeys(named) if name is not None]
        cells = [self._database.as_shown(f"{row}.{quote(name)}", _SHOWN_CHARACTERS) for row in "kt" for name in names]
        few = f"(SELECT * FROM {self._database.pairs} WHERE duplicate LIMIT {_EXAMPLES})"
        rows = self._database.rows(
            f"SELECT {', '.join(cells)} FROM {few}{self._pairs.removeprefix(self._database.pairs)}"
        )
        return [{"kept": dict(zip(names, row)), "duplicate": dict(zip(names, row[len(names) :]))} for row in rows]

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

    def repointing(self, reference: Reference) -> str:
        changes = ", ".join(f"{quote(own)} = k.{quote(to)}" for own, to in zip(reference.columns, reference.targets))
        rows = f"FROM {self._pairs}\nWHERE {self._refers(reference)}"
        return f"{self._database.update} {reference.sql} AS c SET {changes}\n{rows}"

    def move(self, repointing: list[str], report: Report) -> None:
        """A trigger or a rule can make any statement do more or less than it says, so the result is counted."""
        copied = self._database.execute(self.copying)
        for statement in repointing:
            self._database.execute(statement)
        if repointing and any(map(self.referring, self._table.references)):
            raise FirstseenError(
                "Rows still referred to duplicates after --repoint, so nothing was changed. Look for a trigger "
                "or a rule on them."
            )
        self._database.execute(self.deleting)
        if not copied == report.duplicates == report.rows - self.rows():
            raise FirstseenError(
                f"Of {report.duplicates:,} duplicates, {copied:,} were copied and {report.rows - self.rows():,} "
                "rows were deleted, so nothing was changed. Look for a trigger or a rule on either table."
            )

    def _refers(self, reference: Reference) -> str:
        pairs = zip(reference.targets, reference.columns)
        conditions = [self._database.refers(f"t.{quote(to)}", f"c.{quote(own)}") for to, own in pairs]
        if reference.sql == self._table.sql:  # A duplicate's own references leave with it.
            found = f"SELECT 1 FROM {self._database.pairs} p WHERE p.duplicate AND {self._is('c', 'row')}"
            conditions.append(f"NOT EXISTS ({found})")
        return " AND ".join(conditions)

    def _is(self, alias: str, prefix: str) -> str:
        return f"({_listed(f'{alias}.', self._table.row_id)}) = ({_listed('p.', ids(prefix, self._table))})"

    def _count(self, source: str) -> int:
        return int(self._database.rows(f"SELECT count(*) FROM {source}")[0][0])


def _listed(prefix: str, names: Sequence[str]) -> str:
    return ", ".join(prefix + quote(name) for name in names)
