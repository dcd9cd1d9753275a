"""Printing for a person or a program. Users' text goes through `safe`, so it stays text on a terminal."""

import dataclasses
import json
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import click

from firstseen.logs import printable


def safe(value: object) -> str:
    """One line of harmless text for any value, bytes included."""
    return printable(value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value))


def say(text: str = "", err: bool = False) -> None:
    """Print text with its line breaks, and every other control character spelled out."""
    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay rows out in columns, with numbers to the right. An empty header prints no heading."""
    body = [list(row) for row in rows]
    cells = [[_cell(value) for value in row] for row in ([list(header)] if header else []) + body]
    widths = [max(map(_width, column)) for column in zip(*cells)]
    numeric = [any(type(value) in (int, float) for value in column) for column in zip(*body)] or [False] * len(widths)
    lines = []
    for row in cells:
        padded = ((cell, " " * (width - _width(cell)), right) for cell, width, right in zip(row, widths, numeric))
        lines.append("  ".join(pad + cell if right else cell + pad for cell, pad, right in padded).rstrip())
    return "\n".join(lines)


def format_bytes(count: float) -> str:
    """Spell a size in powers of 1,000: `512 B`, `1.5 MB`."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if abs(count) < 999.95 or unit == "TB":
            break
        count /= 1000
    return f"{count:,.{0 if unit == 'B' else 1}f} {unit}"


def format_time(milliseconds: int) -> str:
    """Spell a time in ISO 8601, or as a number where the calendar ends."""
    try:
        time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    except OverflowError:
        return f"{milliseconds} ms"
    return time.isoformat(timespec="milliseconds" if milliseconds % 1000 else "seconds").replace("+00:00", "Z")


def print_json(value: object, err: bool = False) -> None:
    """Print one JSON document on one line. Dataclasses, sets and bytes are welcome in it."""
    click.echo(json.dumps(value, default=_plain), err=err)


@contextmanager
def progress(
    description: str, total: int | None, *, in_bytes: bool = False, enabled: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by some amount. The bar is drawn only when standard error is a terminal."""
    if not (enabled and sys.stderr.isatty()):
        yield lambda amount: None
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn() if in_bytes else bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(safe(description), total=total)
        yield lambda amount: bar.advance(task, amount)


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if type(value) is int else f"{value:,.1f}" if type(value) is float else safe(value)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return sorted(value) if isinstance(value, set | frozenset) else str(value)
