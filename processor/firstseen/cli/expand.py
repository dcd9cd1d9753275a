"""`firstseen expand`."""

import base64
import json
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import click

from firstseen.batch.files import expand_file
from firstseen.batch.files.source import Source
from firstseen.batch.normalize.manifest import load
from firstseen.batch.normalize.tables import expand
from firstseen.cli.options import IN_KAFKA, json_option, settings_options
from firstseen.cli.printing import print_json, progress, say
from firstseen.errors import FirstseenError, SettingsError
from firstseen.settings import Settings


@dataclass
class _Summary:
    expanded: int = 0
    unexpanded: int = 0
    first_fault: str | None = None


@click.command("expand")
@click.argument("files", metavar="[FILE... | DIR]", nargs=-1)
@click.option("--topic", metavar="TOPIC", help="Read this topic in place of the pipeline's output.")
@json_option
@settings_options(*IN_KAFKA, "input", "input_regex")
def command(files: tuple[str, ...], topic: str | None, as_json: bool, settings: Settings) -> None:
    """Print what `--on-duplicate token` wrote, with each token turned back into its record, or the table
    that `normalize` split into DIR.

    Files, or standard input, need no server. With --name, --output or --topic and no FILE, it reads Kafka up to the
    present end and prints one value a line, or with --json whole records.
    """
    if files and topic:
        raise SettingsError("Give either files or --topic.")
    summary, output = _Summary(), sys.stdout.buffer
    try:
        if len(files) == 1 and os.path.isdir(files[0]):
            summary.expanded = _expand_folder(Path(files[0]), output)
        elif files or not (topic or settings.name or settings.output):
            for path in files or ["-"]:
                summary.expanded += expand_file(path, output)
        else:
            _expand_topics(settings, topic, as_json, output, summary)
        output.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())  # or Python's own last flush fails again
        if isinstance(error, BrokenPipeError):
            return
        raise FirstseenError(f"Cannot write the records: {error.strerror}.") from None
    if as_json:
        print_json(summary, err=True)
    elif summary.unexpanded:
        say(f"Error: {summary.unexpanded:,} token(s) were printed as they are. {summary.first_fault}", err=True)
    sys.exit(1 if summary.unexpanded else 0)


def _expand_folder(folder: Path, output: BinaryIO) -> int:
    manifest = load(folder)
    size = Source(manifest.path(folder, "rows")).size
    with progress("Expanding", size, in_bytes=True, enabled=not output.isatty()) as advance:
        return expand(folder, manifest, output, advance)


def _expand_topics(settings: Settings, topic: str | None, as_json: bool, output: BinaryIO, summary: _Summary) -> None:
    # Here, so that a file is expanded without loading the clients.
    from firstseen.stream.admin.expand import Expander
    from firstseen.stream.admin.pipeline import open_pipeline

    topics = [topic] if topic else []
    if not topic or (not (settings.input or settings.input_regex) and (settings.name or settings.output)):
        with open_pipeline(settings) as pipeline:
            settings = pipeline.settings
            topics = topics or sorted(
                pipeline.catalog.outputs.keys() & map(settings.output_for, pipeline.catalog.inputs)
            )
    with Expander(settings) as expander:
        for records, expansions in (batch for name in topics for batch in expander.read(name)):
            for index, each in enumerate(expansions):
                if each.error:
                    summary.unexpanded += 1
                    summary.first_fault = summary.first_fault or f"The first is at {records.place(index)}. {each.error}"
                elif each.was_token:
                    summary.expanded += 1
                line = each.value or b""
                if as_json:
                    record = {
                        "place": records.place(index),
                        "timestamp": records.timestamps[index],
                        "key": _spelled(records.keys[index]),
                        "value": _spelled(each.value),
                        "headers": [(name, _spelled(value)) for name, value in each.headers],
                        "was_token": each.was_token,
                        "error": each.error and str(each.error),
                    }
                    line = json.dumps(record).encode()
                output.write(line + b"\n")


def _spelled(data: bytes | None) -> str | dict[str, str] | None:
    if data is None:
        return None
    with suppress(UnicodeDecodeError):
        return data.decode()
    return {"base64": base64.b64encode(data).decode()}
