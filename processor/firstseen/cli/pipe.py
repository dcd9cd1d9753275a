"""`firstseen pipe`."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

import click

from firstseen.batch.engine.storage import Storage
from firstseen.batch.files import FileReader
from firstseen.batch.files.options import ReadOptions
from firstseen.batch.files.outputs import is_same_file
from firstseen.batch.files.pipe import Pipe, Saving
from firstseen.cli.options import flag_options, json_option, showing_only
from firstseen.cli.pipe_settings import HELP, SIDE_FILES, load
from firstseen.cli.printing import print_json, progress, say
from firstseen.cli.reading import reading_options
from firstseen.errors import FirstseenError, SettingsError
from firstseen.settings import Settings

_BAR_FROM_BYTES = 10_000_000


@click.command("pipe")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("-o", "path", metavar="FILE", help="Write to FILE, whole or not at all. It may be the input.")
@reading_options
@click.option("--state", metavar="FILE", help="Keep the state in this SQLite file from run to run.")
@click.option(
    "--deleted", metavar="FILE", help="The input is a full export: write the keys that have gone, and forget them."
)
@click.option("--yes", is_flag=True, help="The export is whole, though it ends mid-row or over half has gone.")
@click.option("--dry-run", is_flag=True, help="Write the output as usual, but save no state.")
@click.option("-q", "--quiet", is_flag=True, help="Print no summary and no progress bar.")
@json_option
@flag_options(showing_only(HELP))
def command(
    files: tuple[str, ...],
    path: str | None,
    reading: ReadOptions,
    state: str | None,
    deleted: str | None,
    yes: bool,
    dry_run: bool,
    quiet: bool,
    as_json: bool,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Copy files, or standard input, to standard output without their duplicates. Needs no server.

    With no key, repeated lines are dropped. Kept rows come out byte for byte, and a summary goes to standard error.
    """
    settings, storage = load(config, flags, state, to_file=path not in (None, "-"))
    saving = _saving(storage, deleted, yes, dry_run)
    reader = FileReader(files, settings, **reading)
    if "grace" in flags and not storage and reader.size is not None:
        raise SettingsError("--grace is for streams and saved state. Of a file, every key is remembered. Leave it out.")
    if storage and path and any(is_same_file(path, source.status) for source in reader.sources):
        raise SettingsError(
            f"With saved state, the output would replace {path} by only its new rows, and a second run by none. "
            "Give -o another file."
        )
    pipe = Pipe(reader, {use: flags[use] for use in SIDE_FILES if use in flags}, saving)
    if sys.stdout is None:
        raise FirstseenError("Standard output is closed. Send it to a file or a pipe.")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Its own allocator clears pages that go unused.
    gc.set_threshold(100_000)  # Rows make no cycles, and looking for them among millions of keys is slow.
    show_bar = not quiet and (reader.size or 0) >= _BAR_FROM_BYTES and (bool(path) or not sys.stdout.isatty())
    received: list[int] = []
    try:
        with (
            closing(storage) if storage else nullcontext(),
            _interrupting(pipe) as received,
            open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as output,
            progress("Reading", reader.size, in_bytes=True, enabled=show_bar) as advance,
        ):
            pipe.run(output if path in (None, "-") else str(path), advance)
    except BrokenPipeError:
        if storage and not dry_run:
            raise FirstseenError(
                "The output was closed early, so no state was saved. Run again to get every row."
            ) from None
        return
    except OSError as error:  # Inputs and outputs explain their own faults.
        raise FirstseenError(
            f"Cannot use a temporary file: {error.strerror}. Free some space, or set TMPDIR."
        ) from None
    except KeyboardInterrupt:  # the usual end of `tail -f`
        if path not in (None, "-") or (storage and not dry_run):
            raise
    if as_json:
        print_json(pipe.report() | {"conflicts_file": pipe.conflicts_file}, err=True)
    elif not quiet:
        line = _describe(pipe.report(), settings, dry_run, pipe.conflicts_file)
        if settings.log_format == "json":
            logging.getLogger("firstseen").info("%s", line)
        else:
            say(line, err=True)
    sys.exit(128 + received[0] if received else 0)


@contextmanager
def _interrupting(pipe: Pipe) -> Iterator[list[int]]:
    """Have Ctrl-C and SIGTERM interrupt the run, and note which came. A second one ends the process at once."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        pipe.interrupt()

    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _saving(storage: Storage | None, deleted: str | None, yes: bool, dry_run: bool) -> Saving | None:
    if yes and not storage:
        raise SettingsError("--yes confirms that an export is whole before its state is saved. Add --state FILE.")
    if deleted == "":
        raise SettingsError("--deleted is empty. Name a file for the keys that have gone.")
    if storage:
        if not dry_run:
            storage.check_writable()
        return Saving(storage, deleted, yes, dry_run)
    if deleted or dry_run:
        flag = "--deleted compares the input with" if deleted else "--dry-run leaves as it is"
        raise SettingsError(f"{flag} the state of earlier runs. Add --state FILE, or --redis and --name.")
    return None


def _describe(report: dict[str, int], settings: Settings, dry_run: bool, conflicts_file: str | None) -> str:
    treated = {"drop": "dropped", "tag": "tagged", "token": "replaced by tokens"}[settings.on_duplicate]
    set_apart = report["conflicts"] if conflicts_file or settings.on_duplicate == "token" else 0
    counts = [f"{report['kept']:,} kept", f"{report['duplicates'] - set_apart:,} {treated}"]
    if set_apart:
        whole = "dropped" if settings.on_conflict == "drop" else "written whole"
        counts.append(f"{set_apart:,} " + (f"set aside in {conflicts_file}" if conflicts_file else whole))
    if report["dead_letters"]:
        counts.append(f"{report['dead_letters']:,} dead-lettered")
    notes = {
        "keyless": "had no key",
        "excluded": "left out by --only",
        "untimed": "had no time",
        "conflicts": "differed from the kept row",
        "skipped": "skipped as empty, a repeated header or a title",
        "deleted": "gone since the last run",
    }
    noted = ", ".join(f"{report[name]:,} {note}" for name, note in notes.items() if report[name])
    return (
        f"{report['read']:,} read: {', '.join(counts)}." + f" {noted}." * bool(noted) + " Nothing was saved." * dry_run
    )
