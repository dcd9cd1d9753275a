"""`firstseen archive`."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from pathlib import Path
from typing import BinaryIO

import click

from firstseen.batch.archive.disk import UNFINISHED, Damage, replacing
from firstseen.batch.archive.getting import check, content
from firstseen.batch.archive.manifests import read_header
from firstseen.batch.archive.removing import remove
from firstseen.batch.archive.store import Store, Use, open_store
from firstseen.cli.options import json_option
from firstseen.cli.printing import format_bytes, format_time, print_json, progress, safe, say, table
from firstseen.errors import FirstseenError, needing_extra

_HEAL = "To heal a file, add it again under the same name. That also heals the chunks that it shares with others."

store_argument = click.argument("store", type=click.Path(file_okay=False, path_type=Path))


@click.group("archive")
def command() -> None:
    """Keep many versions of a file in little more space than one. STORE is a directory. Needs no server."""


@command.command("add")
@store_argument
@click.argument("file", type=click.File("rb"))
@click.option("--as", "name", metavar="NAME", help="Archive it under this name instead of its file name.")
@json_option
def add_command(store: Path, file: BinaryIO, name: str | None, as_json: bool) -> None:
    """Archive FILE, or standard input for `-`. The first file makes the store.

    Adding a file again under the same name heals it.
    """
    # Without its compiled part, fastcdc prints a notice, which would spoil the JSON.
    with needing_extra("archive", "Adding to an archive"), redirect_stdout(sys.stderr):
        from firstseen.batch.archive.adding import add

    found = os.fstat(file.fileno())
    if name is None and (file.fileno() == 0 or not stat.S_ISREG(found.st_mode)):
        raise click.UsageError("A stream has no file name. Give it one with --as NAME.")
    name = Path(file.name).name if name is None else name
    with _opened(store, "add") as opened, progress("Adding", found.st_size or None, in_bytes=True) as advance:
        added = add(opened, name, file, advance)
    if as_json:
        print_json(added)
    elif added.outcome == "added":
        share = f" ({added.stored_bytes / added.size:.1%})" if added.size >= added.stored_bytes > 0 else ""
        say(f"Added {safe(name)}: {format_bytes(added.size)}, stored in {format_bytes(added.stored_bytes)}{share}.")
    else:
        say(f"Healed {safe(name)}." if added.outcome == "healed" else f"{safe(name)} is archived already, and whole.")


@command.command("get")
@store_argument
@click.argument("name")
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here, whole or not at all."
)
@json_option
def get_command(store: Path, name: str, output: Path | None, as_json: bool) -> None:
    """Write a file back, byte for byte, to standard output."""
    click.get_current_context().meta["firstseen.prints_records"] = output is None
    with _opened(store, "read") as opened:
        try:
            header = read_header(opened.existing(name))
            shown = output is not None or not sys.stdout.isatty()
            with _output(output) as file, progress("Writing", header.size, in_bytes=True, enabled=shown) as advance:
                for data in content(opened, name):
                    file.write(data)
                    advance(len(data))
        except Damage:
            left = f"{output} was not written" if output else "the output is incomplete"
            raise FirstseenError(f"{name!r} is damaged in the archive, so {left}. {_HEAL}") from None
    if as_json:
        print_json({"name": name, "size": header.size, "sha256": header.sha256.hex()}, err=output is None)


@command.command("list")
@store_argument
@json_option
def list_command(store: Path, as_json: bool) -> None:
    """Show the archived files, and the space that they take."""
    with _opened(store, "read") as opened:
        headers, stored = opened.headers(), opened.size()
    size = sum(header.size for header in headers.values() if header)
    if as_json:
        files = [
            {"name": name, "size": h and h.size, "added": h and format_time(h.added_ms), "sha256": h and h.sha256.hex()}
            for name, h in headers.items()
        ]
        print_json({"files": files, "size": size, "stored_bytes": stored})
        return
    rows = [
        (name, format_bytes(header.size), format_time(header.added_ms // 1000 * 1000))
        if header
        else (name, None, "damaged")
        for name, header in headers.items()
    ]
    if rows:
        say(table(("Name", "Size", "Added"), rows))
    say(f"{_files(len(rows))}, {format_bytes(size)}, stored in {format_bytes(stored)}.")


@command.command("remove")
@store_argument
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@json_option
def remove_command(store: Path, names: tuple[str, ...], as_json: bool) -> None:
    """Remove files, and free the chunks that no other needs."""
    with _opened(store, "remove") as opened, progress("Freeing", len(opened.packs.numbers())) as advance:
        removed = remove(opened, names, advance)
    if as_json:
        print_json(removed)
    else:
        say(f"Removed {_files(len(removed.removed))}, and freed {format_bytes(max(0, removed.freed_bytes))}.")
    if removed.packs_left:
        raise FirstseenError(
            "The disk is full, so some chunks that no file needs are still stored. Every other file is whole. Make "
            "room for 4 MB, and run this again to free them."
        )


@command.command("check")
@store_argument
@json_option
def check_command(store: Path, as_json: bool) -> None:
    """Read everything, and name each file that damage touches."""
    with _opened(store, "read") as opened, progress("Checking", len(opened.packs.numbers())) as advance:
        checked = check(opened, advance)
    if as_json:
        print_json(checked)
    elif checked.damaged:
        say(f"Damage touches {len(checked.damaged):,} of {_files(checked.files)}:")
        say("\n".join([*(f"  {safe(name)}" for name in checked.damaged), _HEAL]))
    else:
        say(f"Checked {_files(checked.files)}: no damage.")
    sys.exit(1 if checked.damaged else 0)


@contextmanager
def _opened(path: Path, use: Use) -> Iterator[Store]:
    def on_wait() -> None:
        say(f"Waiting for another command to finish with {path}.", err=True)

    try:
        with open_store(path, use, on_wait) as store:
            yield store
    except BrokenPipeError:
        raise
    except OSError as error:
        place = str(error.filename or "")
        where = place and f" ({os.path.dirname(place) if place.endswith(UNFINISHED) else place})"
        remedy = "Make room" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Put that right"
        raise FirstseenError(
            f"{error.strerror}{where}. No archived file was harmed. {remedy}, and run the command again."
        ) from None


def _output(path: Path | None) -> AbstractContextManager[BinaryIO]:
    if path is None:
        return open(1, "wb", closefd=False)
    if not path.exists():
        return replacing(path.resolve())
    if not path.is_file() or str(path).startswith(("/dev/std", "/dev/fd/")):  # Neither can be replaced.
        return path.open("ab")
    return replacing(path.resolve(), stat.S_IMODE(path.stat().st_mode))  # A private file stays private.


def _files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"
