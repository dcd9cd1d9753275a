"""What a user should know before the duplicates go: how they differ from the rows that stay."""

from firstseen.batch.table.base import Database, Table, quote
from firstseen.batch.table.ranking import Rules, joined_pairs

_EXAMPLES = 5
_SHOWN_COLUMNS = 6
_SHOWN_CHARACTERS = 60


class Preview:
    """Make it once the pairs are found. `t` is a duplicate, and `k` its kept row."""

    def __init__(self, database: Database, table: Table, rules: Rules) -> None:
        self._database, self._table, self._rules = database, table, rules
        self._pairs = joined_pairs(database.pairs, table)
        expected = {*table.primary_key, *rules.key, *rules.ignore}
        names = [column.name for column in table.columns if rules.key and column.name not in expected]
        sums = ", ".join(f"count(CASE WHEN {self._differs(name)} THEN 1 END)" for name in names)
        counts = database.rows(f"SELECT {sums} FROM {self._pairs}")[0] if names else ()
        self.differing = {name: count for name, count in sorted(zip(names, counts), key=lambda it: -it[1]) if count}
        """How many duplicates differ from their kept row in each column, the commonest first."""

    def conflicts(self) -> int:
        query = f"SELECT count(*) FROM {self._pairs} WHERE {self._is_conflict()}"
        return int(self._database.rows(query)[0][0]) if self.differing else 0

    def examples(self) -> list[dict[str, dict[str, str | None]]]:
        """A few pairs, with the columns that matter. If any pairs differ, these do."""
        table, rules = self._table, self._rules
        key = rules.key or [column.name for column in table.columns][:_SHOWN_COLUMNS]
        differing = list(self.differing)[:_SHOWN_COLUMNS]
        named = (*(table.primary_key or table.row_id), *key, rules.keep_by, rules.time, *differing)
        names = [name for name in dict.fromkeys(named) if name is not None]
        cells = [self._database.as_shown(f"{row}.{quote(name)}", _SHOWN_CHARACTERS) for row in "kt" for name in names]
        chosen = " OR ".join(map(self._differs, differing)) or "true"
        rows = self._database.rows(f"SELECT {', '.join(cells)} FROM {self._pairs} WHERE {chosen} LIMIT {_EXAMPLES}")
        return [{"kept": dict(zip(names, row)), "duplicate": dict(zip(names, row[len(names) :]))} for row in rows]

    def case_variants(self) -> list[str]:
        """The key columns in which the database takes values for the same that only --fold-case would merge."""
        database, table, found = self._database, self._table, []
        for column in table.columns if not self._rules.fold_case else ():
            if column.name in self._rules.key and database.ignores_case(table, column):
                own, exact = f"t.{quote(column.name)}", database.value(table, column, False)
                ((merges,),) = database.rows(
                    f"SELECT count(DISTINCT {own}) < count(DISTINCT {exact}) FROM {table.sql} t"
                )
                found += [column.name] * merges
        return found

    def _is_conflict(self) -> str:
        return f"CASE {' '.join(f'WHEN {self._differs(name)} THEN true' for name in self.differing)} END"

    def _differs(self, name: str) -> str:
        column = self._table.column(name, "--key")
        own, kept = (self._database.value(self._table, column, False, alias) for alias in "tk")
        return f"NOT coalesce({own} = {kept}, {own} IS NULL AND {kept} IS NULL)"
