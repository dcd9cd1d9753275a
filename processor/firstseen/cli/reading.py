"""The flags that say how files are read, for every command that reads them."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import click

from firstseen.batch.files.options import Quoting, ReadOptions

Command = Callable[..., Any]

_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


def reading_options(command: Command) -> Command:
    """Pass `reading: ReadOptions`, which holds only the flags that were given."""
    each = click.option("--each", metavar="PATH", help="The records are the JSON array at PATH, or at `.`.")
    return each(table_options(command))


def table_options(command: Command) -> Command:
    """As `reading_options`, for a command that reads only tables."""

    @functools.wraps(command)
    def with_reading(*args: Any, **own: Any) -> Any:
        given = {name: own.pop(name, None) for name in ReadOptions.__annotations__}
        return command(*args, reading={name: value for name, value in given.items() if value is not None}, **own)

    options = [
        click.option(
            "--encoding", metavar="NAME", help="Such as windows-1252. [default: UTF-8, or UTF-16 by its mark]"
        ),
        click.option(
            "--delimiter", metavar="CHAR", callback=_delimiter, help="What separates cells: `;` or `tab`, say."
        ),
        click.option(
            "--quoting",
            type=click.Choice(get_args(Quoting), case_sensitive=False),
            help='A quote inside a cell is written "" (standard) or \\" (backslash), or quotes are plain text (none).',
        ),
        click.option("--header/--no-header", default=None, help="With no header, columns go by number, from 1."),
        click.option("--skip-lines", metavar="N", type=click.IntRange(0), help="The table starts after N lines."),
    ]
    decorated: Command = with_reading
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def _delimiter(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    return text and _DELIMITERS.get(text.lower(), text)
