"""`firstseen reset`."""

from contextlib import closing

import click

from firstseen.cli.options import IN_REDIS, json_option, settings_options
from firstseen.cli.printing import print_json, say
from firstseen.cli.saved_state import confirm, find_saved, reset_state, state_option
from firstseen.settings import Settings
from firstseen.stream.admin.pipeline import require_name
from firstseen.stream.admin.reset import internal_topics, reset
from firstseen.stream.kafka.clients import Clients
from firstseen.stream.kafka.cluster import KafkaCluster

_FORGETS = "The pipeline will forget its place in the input, and every key that it has seen."


@click.command()
@settings_options(*IN_REDIS)
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@state_option
@json_option
def command(settings: Settings, yes: bool, state: str | None, as_json: bool) -> None:
    """Clear the state of a stopped pipeline: its offsets, the keys it has seen and its internal topics.

    The input, the output, the conflicts and the other side topics stay as they are.
    Use it to retire a pipeline, or to replay on purpose.
    To change a setting, just run with the new one, which keeps the pipeline's place.
    """
    if saved := find_saved(settings, state):
        reset_state(saved, yes, as_json)
        return
    require_name(settings)
    with closing(KafkaCluster(Clients(settings))) as cluster:
        cluster.connect()
        topics = internal_topics(settings, cluster)
        what = f"the consumer group {settings.pipeline}, its Redis keys, and the topics {', '.join(topics)}"
        confirm(f"This deletes {what}.\n{_FORGETS} To change a setting, just run with the new one instead.", yes)
        keys = reset(settings, cluster)
    if as_json:
        print_json({"pipeline": settings.pipeline, "topics": topics, "redis_keys": keys})
    else:
        say(f"Deleted {what}.")
        say("A new run needs --start. It leaves out what lies before that, and publishes again what lies after.")
