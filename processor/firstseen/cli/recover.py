"""`firstseen recover`."""

import click

from firstseen.cli.options import DECODING, IN_KAFKA, json_option, settings_options
from firstseen.cli.printing import print_json, progress, safe, say, table
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import open_pipeline
from firstseen.stream.admin.recover import Recovery, recover

_LEFT = {
    "published_before": "an earlier `recover` published them",
    "duplicate": "the output has their content",
    "conflict": "the output still has their key with other content; change --key or --ignore first",
    "superseded": "their Kafka key has a later published record, which they would undo",
    "keyless": "they still have no usable key; --on-missing-key pass publishes them",
    "refused": "the output would still refuse them",
    "too_old": "the output has deleted records of their time, so they may be repeats; --include-old publishes them",
}
_UNREMARKABLE = ("published", "published_before", "duplicate")


@click.command("recover")
@settings_options(*IN_KAFKA, *DECODING, "conflicts", "duplicates", "dead_letters", "on_missing_key")
@click.option("--yes", is_flag=True, help="Publish. Without it, only show what would be done.")
@click.option("--include-old", is_flag=True, help="Also publish records whose originals the output may have deleted.")
@click.option("--limit", type=click.IntRange(0), default=10, metavar="N", help="List N records of each outcome [10].")
@json_option
def command(settings: Settings, yes: bool, include_old: bool, limit: int, as_json: bool) -> None:
    """Publish the conflicts and dead letters that a pipeline's present settings would keep.

    Each is judged against what the output holds within a window of it, and comes out at most once. The others stay
    where they are, for a later run. With --yes, running workers pause until it has finished.

    \b
    firstseen recover --name orders-dedup --yes
    """
    with open_pipeline(settings) as pipeline, progress("Reading", None, enabled=not as_json) as advance:
        result = recover(pipeline, really=yes, include_old=include_old, listed=limit, advance=advance)
    if as_json:
        print_json(result)
    else:
        _report(result)


def _report(result: Recovery) -> None:
    if not result.counts:
        where = " or ".join(result.topics) or "any topic: name one with --conflicts or --dead-letters"
        say(f"{result.pipeline} has set nothing aside in {where}.")
        return
    published, verb = result.counts["published"], "Published" if result.done else "Would publish"
    say(f"{verb} {published:,} of the {result.counts.total():,} records set aside in {' and '.join(result.topics)}.")
    if rows := [("", result.counts[name], name.replace("_", " "), why) for name, why in _LEFT.items()]:
        say(table([], [row for row in rows if row[1]]))
    for each in result.records:
        if each.outcome not in _UNREMARKABLE:
            say(safe(f"{each.place}: {each.outcome.replace('_', ' ')}{each.detail and f', since {each.detail}'}"))
    if published and not result.done:
        say("Nothing was published. To go ahead, add --yes.")
