"""`firstseen profile`."""

import gc
import os
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from firstseen.batch.files import FileReader
from firstseen.batch.files.options import ReadOptions, flags_of
from firstseen.cli.options import flag_options, json_option, showing_only, start_logs
from firstseen.cli.printing import print_json, progress, say
from firstseen.cli.profile_report import as_text, report_of
from firstseen.cli.reading import reading_options
from firstseen.errors import FirstseenError, SettingsError
from firstseen.profile.commands import Typed
from firstseen.profile.fields import RECORDS_MAX
from firstseen.profile.inputs import FileInput, Input
from firstseen.profile.measure import Profile, measure
from firstseen.profile.steps import next_steps
from firstseen.profile.suggest import Suggestions, suggest
from firstseen.settings import FOREVER, Settings, load_settings

_LIMIT = 10_000_000
_NAME = "firstseen-profile"  # about as long as a pipeline's name, which is a part of every Redis key
_HELP: dict[str, dict[str, Any]] = {
    "name": {"description": "The pipeline's name. Its length counts in the memory of the store `exact`."},
    "input_regex": {"description": "Read every topic that matches. Keys then count per topic."},
    "window": {"default": "1h, or forever for files"},
    **{name: {} for name in ("input", "key", "preset", "format", "time", "ignore", "compare", "fold_case")},
    **{name: {} for name in ("time_format", "placeholder", "hash_keys", "mode", "tolerance")},
    **{name: {} for name in ("proto", "message", "grace", "expected_keys", "error_rate")},
    **{name: {} for name in ("brokers", "schema_registry", "kafka", "oauth_callback", "log_format", "verbose")},
}


@click.command("profile")
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option(
    "--limit",
    metavar="N",
    help=f"Read at most N records, or `all`: the newest of topics, the first of files. [default: {_LIMIT:,}, or "
    f"{RECORDS_MAX:,} with no key]",
)
@reading_options
@click.option("--html", metavar="FILE", help="Also write the report as one page with charts.")
@json_option
@flag_options(showing_only(_HELP))
def command(
    files: tuple[str, ...],
    limit: str | None,
    reading: ReadOptions,
    html: str | None,
    as_json: bool,
    config: str | None,
    flags: dict[str, Any],
) -> None:
    """Measure the duplicates in topics (--input) or files (`-` is standard input). Writes nothing to any server.

    With no key, it finds one. With one, it reports the duplicates, a window and, for topics, Redis's memory.
    """
    settings = start_logs(load_settings(config, flags))
    if files and flags.keys() & {"input", "input_regex"}:
        raise SettingsError("Both files and topics are named. Profile one kind at a time.")
    if files and "window" in flags and settings.window != FOREVER and not settings.time:
        raise SettingsError("--window needs each row's time. Name its field or column with --time.")
    if not (settings.name or settings.output):
        settings = settings.model_copy(update={"name": _NAME})
    if html:
        _check_page(Path(html), [*files, *filter(None, [config])])
    has_key = bool(settings.key or settings.preset or settings.mode.compares_readings)
    most = _read_limit(limit) if limit is not None else _LIMIT if has_key else RECORDS_MAX
    gc.set_threshold(100_000)  # Records make no cycles, and looking for them among a million keys is slow.
    with ExitStack() as stack:
        source: Input
        if files:
            source = FileInput(_open_files(files, settings, has_key, reading), most)
        elif reading:
            raise SettingsError(f"{next(iter(flags_of(reading)))} is for files. Name one, or `-` for standard input.")
        else:
            source = _open_topics(stack, settings, most)
        advance = stack.enter_context(progress("Reading", source.total, in_bytes=bool(files)))
        found: Profile | Suggestions = measure(source, advance) if has_key else suggest(source, advance)

    options = {"--config": config, **flags_of(reading)}
    steps = next_steps(found, Typed(settings, flags, files, options))
    report = report_of(found, source.settings, steps)
    if html:
        from firstseen.cli.profile_page import as_page

        try:
            Path(html).write_text(as_page(report), encoding="utf-8")
        except OSError as error:
            raise FirstseenError(f"Cannot write to {html}: {error.strerror}.") from None
        say(f"Wrote {html}.", err=True)
    if as_json:
        print_json(asdict(found) | {"steps": steps})
    else:
        say(as_text(report))


def _read_limit(text: str) -> int | None:
    if text.lower() == "all":
        return None
    digits = text.replace(",", "").replace("_", "")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19 and int(digits) > 0):
        raise SettingsError(f"--limit takes a number of records, such as 1000000, or `all`, not {text[:40]!r}.")
    return int(digits)


def _check_page(page: Path, inputs: list[str]) -> None:
    """Before the reading, which may take minutes."""
    if os.path.isdir(page) or not os.path.isdir(page.parent):
        raise SettingsError(f"Cannot write to {page}. Give --html the name of a file, in a folder that exists.")
    if os.path.exists(page) and any(os.path.exists(path) and page.samefile(path) for path in inputs):
        raise SettingsError(f"--html would overwrite {page}, which is being read. Name another file.")


def _open_files(files: tuple[str, ...], settings: Settings, has_key: bool, reading: ReadOptions) -> FileReader:
    reader = FileReader(files, settings, **reading)
    if has_key or reader.settings.format != "raw" or "format" in settings.model_fields_set:
        return reader
    # No field is named, which would mean plain lines, and those have no fields to suggest.
    return FileReader(files, settings.model_copy(update={"format": "json"}), **reading)


def _open_topics(stack: ExitStack, settings: Settings, limit: int | None) -> Input:
    if not (settings.input or settings.input_regex):
        raise SettingsError("Say what to read: --input TOPIC, --input-regex RE, files, or `-` for standard input.")
    if settings.mode.compares_readings and not (settings.key or settings.preset):
        raise SettingsError("--mode changes follows each entity. Name it, as in --key device or --key record:key.")
    if settings.format in ("csv", "tsv"):
        raise SettingsError(f"--format {settings.format} is for files. For topics, use --format raw.")

    from firstseen.profile.topics import TopicInput
    from firstseen.stream.kafka.clients import Clients
    from firstseen.stream.kafka.cluster import KafkaCluster

    return TopicInput(settings, stack.enter_context(closing(KafkaCluster(Clients(settings)))), limit)
