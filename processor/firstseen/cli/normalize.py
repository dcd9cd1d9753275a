"""`firstseen normalize`."""

from pathlib import Path

import click

from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.source import Source
from firstseen.batch.normalize.repeats import Repeats, find_repeats
from firstseen.batch.normalize.tables import Normalized, normalize, open_table
from firstseen.cli.options import json_option
from firstseen.cli.printing import format_bytes, print_json, progress, say, table
from firstseen.cli.reading import table_options
from firstseen.errors import SettingsError


@click.command("normalize")
@click.argument("file")
@click.option("--column", "columns", metavar="NAME", multiple=True, help="Move this column. Repeatable.")
@click.option("--into", metavar="DIR", help="Write the rows and the lookup table in this new folder.")
@table_options
@json_option
def command(file: str, columns: tuple[str, ...], into: str | None, reading: ReadOptions, as_json: bool) -> None:
    """Move repeated cells of a CSV or TSV file to a lookup table, and leave an id in their place.

    With no --column, it reports which columns repeat together. `firstseen expand DIR` gives the table back.
    """
    if bool(columns) != bool(into):
        raise SettingsError("--column and --into go together. With neither, it reports which columns repeat.")
    source = Source(file, reading.get("encoding"))
    result: Normalized | Repeats
    with progress("Reading", source.size, in_bytes=True) as advance:
        if into:
            result = normalize(source, columns, Path(into), reading, advance)
        else:
            result = find_repeats(*open_table(source, (), reading, advance))
    if as_json:
        print_json(result)
    elif isinstance(result, Repeats):
        say(_describe(result))
    else:
        sizes = f"{format_bytes(result.bytes_before)} became {format_bytes(result.bytes_after)}"
        say(f"Wrote {result.rows:,} rows to {result.files[0]} and {result.distinct:,} to {result.files[1]}: {sizes}.")


def _describe(found: Repeats) -> str:
    scope = f"{'the' if found.whole else 'the first'} {found.rows:,} rows ({format_bytes(found.bytes)})"
    if not found.groups:
        return f"In {scope}, no column repeats enough for a lookup table to save space."
    rows = [
        (", ".join(it.columns), it.distinct, f"{format_bytes(it.bytes_saved)}, {it.bytes_saved / found.bytes:.0%}")
        for it in found.groups
    ]
    listing = table(("Columns that repeat together", "Distinct", "Would save"), rows)
    return f"In {scope}:\n\n{listing}\n\nTo move a group, name each of its columns with --column, and add --into DIR."
