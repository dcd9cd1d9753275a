"""`firstseen pipe`."""

import gc
import logging
import os
import sys
from typing import Any

import click

from firstseen.cli.options import flag_options, json_option, showing_only, start_logs
from firstseen.cli.printing import print_json, progress, say
from firstseen.cli.reading import reading_options
from firstseen.errors import FirstseenError, SettingsError
from firstseen.files import FileReader
from firstseen.files.options import ReadOptions
from firstseen.files.pipe import Pipe, Summary
from firstseen.settings import FOREVER, Settings, load_settings
from firstseen.settings.environment import CONFIG_VARIABLE

_BAR_FROM_BYTES = 10_000_000
_SIDE_FILES = ("duplicates", "conflicts", "dead_letters")
_HELP: dict[str, dict[str, Any]] = {
    "key": {"description": "A part of the key: a path such as `a.b[0]`, a column's name, or `jmespath:EXPR`."},
    "format": {
        "metavar": "raw|json|csv|tsv",
        "default": "",
        "description": "By default a table for .csv and .tsv files, JSON Lines if a field is named, or plain lines.",
    },
    "time": {"description": "Take the time from this field or column instead of the clock."},
    "window": {"default": "forever"},
    "duplicates": {"metavar": "FILE", "description": "Write duplicates here."},
    "conflicts": {"metavar": "FILE", "description": "Write here the duplicates whose other fields differ."},
    "dead_letters": {"metavar": "FILE", "description": "With --on-missing-key dead-letter, write those rows here."},
    "name": {"description": "With --redis, the name that the state is saved under."},
    "redis": {"default": "", "description": "Keep the state here from run to run. Needs --name."},
    "hash_keys": {"description": "Store only digests of keys in Redis."},
    "grace": {"description": "How long claims outlive the window, in a stream or in Redis."},
    **{
        name: {}
        for name in (
            "preset",
            "time_format",
            "placeholder",
            "ignore",
            "compare",
            "fold_case",
            "mode",
            "tolerance",
            "on_duplicate",
        )
    },
    **{name: {} for name in ("keep", "on_missing_key", "log_format")},
}


@click.command("pipe")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("-o", "path", metavar="FILE", help="Write to FILE, whole or not at all. It may be the input.")
@reading_options
@click.option("-q", "--quiet", is_flag=True, help="Print no summary and no progress bar.")
@json_option
@flag_options(showing_only(_HELP))
def command(
    files: tuple[str, ...],
    path: str | None,
    reading: ReadOptions,
    quiet: bool,
    as_json: bool,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Copy files, or standard input, to standard output without their duplicates. Needs no server.

    With no key, repeated lines are dropped. Kept rows come out byte for byte, and a summary goes to standard error.
    """
    side_files = {use: flags.pop(use) for use in _SIDE_FILES if use in flags}
    settings, use_redis = _load(config, flags, side_files)
    if settings.keep_path or settings.sliding:
        raise SettingsError("pipe keeps each key's first row or, with --keep last, its newest.")
    reader = FileReader(files, settings, **reading)
    pipe = Pipe(reader, keep_last=settings.keep == "last", use_redis=use_redis, side_files=side_files)
    if sys.stdout is None:
        raise FirstseenError("Standard output is closed. Send it to a file or a pipe.")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Else importing numpy starts a thread for each core.
    gc.set_threshold(100_000)  # Rows make no cycles, and looking for them among millions of keys is slow.
    show_bar = not quiet and (reader.size or 0) >= _BAR_FROM_BYTES and (bool(path) or not sys.stdout.isatty())
    status = 0
    try:
        with (
            open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as output,
            progress("Reading", reader.size, in_bytes=True, enabled=show_bar) as advance,
        ):
            pipe.run(output if path in (None, "-") else str(path), advance)
    except BrokenPipeError:
        if use_redis:
            raise FirstseenError(
                "The output was closed early, so no state was saved. Run again to get every row."
            ) from None
        return
    except OSError as error:  # Inputs and outputs explain their own faults.
        raise FirstseenError(
            f"Cannot use a temporary file: {error.strerror}. Free some space, or set TMPDIR."
        ) from None
    except KeyboardInterrupt:  # the usual end of `tail -f`
        if path not in (None, "-"):
            raise
        status = 130
    if as_json:
        print_json(pipe.summary, err=True)
    elif not quiet:
        line = _describe(pipe.summary, settings)
        if settings.log_format == "json":
            logging.getLogger("firstseen").info("%s", line)
        else:
            say(line, err=True)
    sys.exit(status)


def _load(config: str | None, flags: dict[str, Any], side_files: dict[str, str]) -> tuple[Settings, bool]:
    """Return the settings, and whether the state lives in Redis."""
    if flags.keys() & {"input", "input_regex", "output"}:
        raise SettingsError("pipe reads no topics. Name files after the command, and the output with -o FILE.")
    settings = start_logs(
        load_settings(config, flags | ({"dead_letters": "file"} if "dead_letters" in side_files else {}))
    )
    if settings.on_missing_key == "dead-letter" and "dead_letters" not in side_files:
        raise SettingsError("--on-missing-key dead-letter needs somewhere to put those rows. Add --dead-letters FILE.")
    if "redis" in flags and not settings.name:
        raise SettingsError("--redis keeps the state under a name. Add one, as in --name nightly-export.")
    from_file = config or os.environ.get(CONFIG_VARIABLE)  # where --name may pick a pipeline
    if "name" in flags and "redis" not in settings.model_fields_set and not from_file:
        raise SettingsError("--name alone would save nothing. Add --redis URL to keep the state, or leave it out.")
    if "window" not in settings.model_fields_set:
        settings = settings.model_copy(update={"window": FOREVER})
    # Trying a Kafka pipeline's file on a sample must not write to that pipeline's Redis.
    configured = "redis" in settings.model_fields_set and not settings.input and not settings.input_regex
    return settings, "redis" in flags or (configured and bool(settings.name))


def _describe(summary: Summary, settings: Settings) -> str:
    fate = {"drop": "dropped", "tag": "tagged", "token": "replaced by tokens"}[settings.on_duplicate]
    counts = [f"{summary.kept:,} kept", f"{summary.duplicates:,} {fate}"]
    if summary.dead_letters:
        counts.append(f"{summary.dead_letters:,} dead-lettered")
    notes = [
        f"{count:,} {what}"
        for count, what in (
            (summary.keyless, "had no key"),
            (summary.untimed, "had no time"),
            (summary.conflicts, "differed from the kept row"),
            (summary.skipped, "skipped as empty, a repeated header or a title"),
        )
        if count
    ]
    return f"{summary.read:,} read: {', '.join(counts)}." + (f" {', '.join(notes)}." if notes else "")
