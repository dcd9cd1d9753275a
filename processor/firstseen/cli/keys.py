"""`firstseen keys`."""

import click

from firstseen.cli.options import IN_REDIS, json_option, settings_options
from firstseen.cli.printing import format_time, print_json, say, table
from firstseen.cli.saved_state import find_saved, show_keys, state_option
from firstseen.settings import Settings
from firstseen.stream.admin.keys import list_keys
from firstseen.stream.admin.pipeline import open_pipeline


@click.command("keys")
@click.argument("pattern", default="*")
@click.option(
    "--limit",
    type=click.IntRange(min=0),
    metavar="N",
    default=1000,
    help="Stop at N keys. 0 lists all. [default: 1000]",
)
@state_option
@json_option
@settings_options(*IN_REDIS)
def command(pattern: str, limit: int, state: str | None, as_json: bool, settings: Settings) -> None:
    """List the live keys that match a glob, such as 'order-*', each with its latest kept record."""
    if saved := find_saved(settings, state):
        show_keys(saved, pattern, limit, as_json)
        return
    with open_pipeline(settings) as pipeline:
        listing = list_keys(pipeline, pattern, limit or None)
    if as_json:
        print_json(vars(listing) | {"keys": [{"key": key} | vars(kept) for key, kept in listing.keys]})
        return
    rows = [
        (key, kept.place, format_time(kept.time), "forever" if kept.until is None else format_time(kept.until))
        for key, kept in listing.keys
    ]
    say(table(("Key", "Kept at", "Time", "Until"), rows) if rows else "No live key matches.")
    if listing.more:
        say("More keys match. Narrow the pattern, or raise --limit.", err=True)
    say_notes(listing.from_journal, listing.digests and pattern != "*")


def say_notes(from_journal: str, digests: bool) -> None:
    if from_journal:
        say(f"The keys were read from the journal, because {from_journal}.", err=True)
    if digests:
        say("Long keys are stored as digests, and match only as # and hex digits. `forget` takes them whole.", err=True)
