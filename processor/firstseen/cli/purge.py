"""`firstseen purge`."""

import sys

import click

from firstseen.cli.forget import RESTORES
from firstseen.cli.keys import say_notes
from firstseen.cli.options import IN_REDIS, json_option, settings_options
from firstseen.cli.printing import print_json, safe, say
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import open_pipeline
from firstseen.stream.admin.purge import Purge, purge, purge_raw


@click.command("purge")
@click.option("--match", "globs", metavar="GLOB", multiple=True, help="A glob for the whole key. Repeatable.")
@click.option("--regex", "regexes", metavar="RE", multiple=True, help="Matches anywhere in the key. Repeatable.")
@click.option("--raw", is_flag=True, help="Match the names of any keys in that Redis. Needs no Kafka.")
@click.option("--yes", is_flag=True, help="Remove the keys. Without it, they are only shown.")
@json_option
@settings_options(*IN_REDIS)
def command(
    globs: tuple[str, ...], regexes: tuple[str, ...], raw: bool, yes: bool, as_json: bool, settings: Settings
) -> None:
    """Forget every key that matches any of the patterns, in one gentle pass over Redis.

    Patterns see a key as `keys` shows it.
    """
    if raw:
        done = purge_raw(settings.redis.get_secret_value(), globs, regexes, really=yes)
    else:
        with open_pipeline(settings) as pipeline:
            done = purge(pipeline, globs, regexes, really=yes)
    if as_json:
        print_json(done)
    else:
        _say(done)
    sys.exit(1 if done.spared else 0)


def _say(done: Purge) -> None:
    count = f"{done.matched:,} key{'s' * (done.matched != 1)}"
    if not done.matched:
        say("Nothing to remove.")
    else:
        say(f"Removed {count}:" if done.removed else f"This would remove {count}:")
        say("\n".join(f"  {safe(key)}" for key in done.sample))
        if more := done.matched - len(done.sample):
            say(f"  and {more:,} more")
        if not done.removed:
            say("Nothing was removed. To go ahead, add --yes.")
    if done.restores:
        say(RESTORES)
    say_notes(done.from_journal, done.digests)
    if done.spared:
        say(
            f"Error: {done.spared:,} matching key(s) are left alone, because a pipeline relies on them and would let "
            "duplicates through unnoticed. Use purge with --name and without --raw.",
            err=True,
        )
