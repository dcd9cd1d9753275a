"""Reasons to refuse a new pipeline, or a new key, before anything is dropped or published.

Each function returns the message for the user, or an empty string if there is no objection.
"""

import re

from firstseen.errors import FirstseenError, Unavailable
from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.ledger import PREFIX, InternalTopics, Ledger
from firstseen.stream.ports import Cluster
from firstseen.stream.setup.sampling import objection_to_key
from firstseen.stream.setup.starting import obstacle_to_starting, start_group

_TOPICS_TO_TRY = 10


def obstacle_to_creating(settings: Settings, identity: Identity, cluster: Cluster, catalog: Catalog) -> str:
    """Why a new pipeline may not start with these settings, or nothing."""
    name = settings.pipeline
    if start_group(settings) != name and (cluster.members() or cluster.group_offsets()):
        return (
            f"The consumer group {name} is in use by something else, and the pipeline would take it over. "
            f"Choose another --name or, to go on from where that group stands, add --start group:{name}."
        )
    return (
        obstacle_to_keys(settings, cluster, catalog)
        or _obstacle_in_other_pipelines(settings, identity, cluster, catalog)
        or obstacle_to_starting(settings, cluster, catalog)
        or obstacle_in_sample(settings, identity, cluster, catalog)
    )


def obstacle_in_sample(settings: Settings, identity: Identity, cluster: Cluster, catalog: Catalog) -> str:
    """An event bus starts if the key suits any of a few topics. Its workers hold the topics that it does not suit."""
    objection = objection_to_key(settings, identity, cluster, catalog.sources)
    if objection and settings.input_regex:
        starts, ends = cluster.starts(catalog.sources), cluster.ends(catalog.sources)
        for topic in sorted({at[0] for at in ends if ends[at] > starts[at]})[:_TOPICS_TO_TRY]:
            if not objection_to_key(settings, identity, cluster, [at for at in ends if at[0] == topic]):
                return ""
    return objection


def _obstacle_in_other_pipelines(settings: Settings, identity: Identity, cluster: Cluster, catalog: Catalog) -> str:
    """A pipeline with no name is named after its output, so editing the output would start it again from nothing."""
    if settings.name or (settings.start is not None and not settings.start_is_saved):
        return ""
    for topic in cluster.topic_names():
        name = topic.removeprefix(PREFIX).rpartition(".")[0]
        if topic != InternalTopics.of(name).epochs:
            continue
        try:
            ledger = Ledger(cluster, name)
            epochs = ledger.epochs(0, ledger.newest_epoch())
        except Unavailable:
            if cluster.topics([topic]):
                raise
            continue  # that pipeline has just been reset
        except FirstseenError:  # another team's pipeline, which this user may not read
            continue
        for epoch in epochs[-1:]:
            same_key = all(epoch.key_settings.get(part) == identity.key_settings[part] for part in ("key", "preset"))
            pattern, inputs = epoch.shared_settings.get("input_regex"), epoch.shared_settings["input"]
            if same_key and any(each in inputs or (pattern and re.fullmatch(pattern, each)) for each in catalog.inputs):
                return (
                    f"Pipeline {name} already deduplicates this input by this key, and {settings.pipeline} would be a "
                    f"new one that publishes all its history again. To change that pipeline's output, add --name "
                    f"{name}. To run a second one, give it a --name of its own."
                )
    return ""


def obstacle_to_keys(settings: Settings, cluster: Cluster, catalog: Catalog) -> str:
    """Why these key settings do not suit the input, or nothing."""
    by_kafka_key = set(settings.key) - {"record:topic"} == {"record:key"} and not settings.preset
    if by_kafka_key and settings.mode.claims_keys and not settings.expects_conflicts:
        for name, limits in cluster.limits(catalog.inputs).items():
            if limits.compacted:
                return (
                    f"{name} is compacted, so its records update their Kafka keys, and --key record:key would hold "
                    "back every update within a window. Add --mode changes to drop only unchanged values. If the "
                    "Kafka key does name one event, add --on-conflict set-aside."
                )
    return ""
