"""`firstseen table`."""

import sys
from typing import TYPE_CHECKING

import click

from firstseen.cli.options import json_option
from firstseen.cli.printing import print_json, progress, safe, say, table
from firstseen.errors import SettingsError, needing_extra
from firstseen.settings import values

if TYPE_CHECKING:
    from firstseen.batch.table.moving import Report


@click.command("table")
@click.argument("url")
@click.argument("name", metavar="TABLE")
@click.option("--key", metavar="COLUMN", multiple=True, help="A part of the key. Repeatable. [default: the whole row]")
@click.option("--fold-case", is_flag=True, help="Trim and case-fold text in keys.")
@click.option(
    "--placeholder",
    metavar="VALUE",
    multiple=True,
    default=values.PLACEHOLDERS,
    help="A key part that means no value, so that only equal rows are copies. Repeatable. Replaces the list of "
    "N/A, NULL, unknown and the like. '' empties it.",
)
@click.option(
    "--ignore", metavar="COLUMN", multiple=True, help="Leave this out when whole rows are compared. Repeatable."
)
@click.option(
    "--keep",
    metavar="first|last|max:COLUMN|min:COLUMN",
    default="first",
    show_default=True,
    help="Which of a key's rows stays. First and last go by --time, or else by the primary key.",
)
@click.option("--time", metavar="COLUMN", help="The column that puts rows in order.")
@click.option("--repoint", is_flag=True, help="Make rows that refer to a duplicate refer to the kept row.")
@click.option("--into", metavar="TABLE", help="Where the duplicates go. [default: TABLE_duplicates]")
@click.option("--yes", is_flag=True, help="Move the duplicates. Without it, they are only counted, and the SQL shown.")
@json_option
def command(
    url: str,
    name: str,
    key: tuple[str, ...],
    fold_case: bool,
    placeholder: tuple[str, ...],
    ignore: tuple[str, ...],
    keep: str,
    time: str | None,
    repoint: bool,
    into: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Move the duplicate rows of a table to TABLE_duplicates, in one transaction.

    URL is sqlite:///FILE or postgresql://USER@HOST/DATABASE. A password may come from PGPASSWORD or ~/.pgpass.
    """
    with needing_extra("table", "firstseen table"):
        from firstseen.batch.table.moving import STEPS, deduplicate
        from firstseen.batch.table.ranking import Rules

    how, colon, column = keep.partition(":")
    if how.lower() not in (("max", "min") if colon else ("first", "last")):
        raise SettingsError(f"--keep is first, last, max:COLUMN or min:COLUMN, not {values.shown(keep)}.")
    rules = Rules(key, ignore, fold_case, list(filter(None, placeholder)), how.lower(), column if colon else None, time)
    with progress("Moving duplicates" if yes else "Finding duplicates", STEPS) as advance:
        report = deduplicate(url, name, rules, into=into, repoint=repoint, really=yes, advance=advance)
    if as_json:
        print_json(report)
    else:
        _say(report)
    if report.refused:
        say(f"Error: {report.refused} Nothing was changed.", err=True)
        sys.exit(1)


def _say(report: "Report") -> None:
    counts = f"{report.rows - report.duplicates:,} to keep and {_rows(report.duplicates, 'duplicate')}"
    say(f"{safe(report.table)} {'had' if report.moved else 'has'} {_rows(report.rows)}: {counts}.")
    if report.no_key:
        say(f"{_rows(report.no_key)} with no key, all kept.")
    if report.placeholder_key:
        say(f"{_rows(report.placeholder_key)} with a placeholder in the key, where only an equal row is a copy.")
    if report.conflicts:
        columns = ", ".join(f"{safe(name)} ({count:,})" for name, count in list(report.differing.items())[:10])
        say(f"{_rows(report.conflicts, 'duplicate')} with other content than the kept row, in {columns}.")
    for name in report.case_variants:
        say(f"The database ignores letter case in {safe(name)}, where some keys differ only in that. Add --fold-case.")
    for each in report.references:
        done = "now refer to the kept rows" if report.moved else "refer to duplicates"
        say(f"Rows of {safe(each.table)} that {done} by {safe(', '.join(each.columns))}: {each.rows:,}.")
    if report.moved:
        say(f"Moved {_rows(report.duplicates)} to {safe(report.into)}.")
        if report.repointed_in:
            say(f"{safe(report.repointed_in)} records each reference that was changed, with its old value.")
        return
    if report.examples:
        rows = [(role, *row.values()) for example in report.examples for role, row in example.items()]
        say("\n" + table(("", *report.examples[0]["kept"]), rows) + "\n")
    if report.sql:
        say("".join(f"{statement};\n" for statement in report.sql))
        if report.triggers:
            say(f"The table has triggers or rules, which may do more: {safe(', '.join(report.triggers))}.")
        say(f"Nothing was changed. To move the duplicates to {safe(report.into)}, add --yes.")


def _rows(count: int, noun: str = "row") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
