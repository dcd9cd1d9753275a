"""`firstseen forget`."""

import click

from firstseen.cli.options import IN_REDIS, json_option, settings_options
from firstseen.cli.printing import print_json, safe, say
from firstseen.cli.saved_state import find_saved, forget_keys, state_option
from firstseen.settings import Settings
from firstseen.stream.admin.forget import forget
from firstseen.stream.admin.pipeline import open_pipeline

RESTORES = "The workers restore Redis from the journal before they publish anything more."


@click.command("forget")
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@click.option("--parts", is_flag=True, help="The arguments are the parts of one key, for a part that holds a |.")
@state_option
@json_option
@settings_options(*IN_REDIS)
def command(keys: tuple[str, ...], parts: bool, state: str | None, as_json: bool, settings: Settings) -> None:
    """Let the next record of each key through again. Records that were already dropped stay dropped.

    Join the parts of a key with |, as `keys` shows them.
    """
    typed = [keys] if parts else [(key,) for key in keys]
    if saved := find_saved(settings, state):
        forget_keys(saved, typed, as_json)
        return
    with open_pipeline(settings) as pipeline:
        done = forget(pipeline, typed)
    key_parts = pipeline.identity.key_names
    results = list(zip(map("|".join, typed), done.was_live))
    if as_json:
        print_json(
            {
                "keys": [{"key": key, "was_live": live} for key, live in results],
                "restores": done.restores,
                "key_parts": key_parts,
            }
        )
        return
    for key, live in results:
        say(f"Forgot {safe(key)}." if live else f"{safe(key)} was not live, so its next record is kept anyway.")
    if not all(done.was_live):
        say(f"This pipeline's key is {safe(key_parts)}.")
    if done.restores:
        say(RESTORES)
