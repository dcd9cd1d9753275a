"""`firstseen rekey`."""

import click

from firstseen.cli.options import all_but, json_option, settings_options
from firstseen.cli.printing import print_json, progress, safe, say
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import only_locating, open_pipeline
from firstseen.stream.admin.rekey import rekey


@click.command("rekey")
@settings_options(*all_but("start", "warm_up", "redis", "redis_memory"))
@click.option("--yes", is_flag=True, help="Make the change. Without it, only show what would be done.")
@json_option
def command(settings: Settings, yes: bool, as_json: bool) -> None:
    """Preview a change of a pipeline's settings, or make it while the pipeline is stopped.

    A running pipeline needs no command: start instances with the new settings, and they take over in the same way.
    Give the settings that `run` will have, or just --name and those that change. The pipeline keeps its place, and its
    window is rebuilt from what was published. `firstseen recover` then publishes what the old key set aside.

    \b
    firstseen rekey --name orders-dedup --key event_id --yes
    """
    with open_pipeline(only_locating(settings)) as pipeline, progress("Reading", None, enabled=not as_json) as advance:
        result = rekey(pipeline, settings, really=yes, advance=advance)
    if as_json:
        print_json(result)
        return
    say(
        f"{'Changed' if yes else 'Would change'} {result.pipeline}:"
        if result.changes
        else "The settings stay as they are."
    )
    for change in result.changes:
        say(f"  {safe(change)}")
    say(f"{'Rebuilt' if yes else 'Would rebuild'} the window from {result.published:,} published records.")
    if result.keyless:
        say(f"{result.keyless:,} of them have no usable key at {safe(result.key)}, so their copies would pass.")
    if yes:
        say("To publish what was set aside, run this command again with `recover` in place of `rekey`.")
        say("Then start the pipeline with the new settings.")
    else:
        say("Nothing was changed. To go ahead, roll the new settings out, or stop the pipeline and add --yes.")
