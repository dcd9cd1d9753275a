"""Where in its input a new pipeline begins, and how far back a warm-up reads."""

import logging
from collections.abc import Collection, Iterator
from itertools import repeat

from firstseen.errors import SettingsError
from firstseen.logs import a_few
from firstseen.model.records import Records
from firstseen.settings import Settings
from firstseen.stream.journal.catalog import Catalog
from firstseen.stream.journal.reading import first_timestamps, last_timestamps, read_remaining
from firstseen.stream.ports import Cluster, Partition, Topic

log = logging.getLogger("firstseen")


def start_group(settings: Settings) -> str:
    """The consumer group that a new pipeline takes over from, if any."""
    return settings.start.partition(":")[2] if isinstance(settings.start, str) else ""


def obstacle_to_starting(settings: Settings, cluster: Cluster, catalog: Catalog) -> str:
    """Say why a new pipeline may not begin where its settings say. An empty string means that it may."""
    if (group := start_group(settings)) and (obstacle := _obstacle_in_group(group, cluster, catalog)):
        return obstacle
    if settings.start is not None and not settings.start_is_saved:
        return ""
    if settings.start == "latest" and cluster.starts(catalog.sources) == cluster.ends(catalog.sources):
        return ""  # there is nothing to skip
    outputs = {settings.output_for(topic) for topic in catalog.inputs} & catalog.outputs.keys()
    partitions = [(topic, number) for topic in sorted(outputs) for number in range(catalog.outputs[topic].partitions)]
    if group and not _holds_unread_records(cluster, partitions, cluster.group_offsets(group), catalog):
        return ""
    since = settings.start
    starts = cluster.offsets_at(partitions, since) if isinstance(since, int) else cluster.starts(partitions)
    for partition, end in sorted(cluster.ends(partitions).items()):
        if starts[partition] < end:
            cause = f"Pipeline {settings.pipeline} is new, but {partition[0]} already holds records"
            if settings.start is None:
                return (
                    f"{cause}, which it might publish again. Say where to begin: --start group:NAME goes on where "
                    "that group stopped, --start latest or --start TIME leaves out what came before, and "
                    "--start earliest publishes everything."
                )
            harm = (
                ", and `start: latest` would skip whatever the input has received since"
                if settings.start == "latest"
                else " that its `start` would publish again"
            )
            return (
                f"{cause}{harm}. That setting comes from a file or a variable, and may be left from an earlier start. "
                "Say where to begin with --start on the command line."
            )
    return ""


def _holds_unread_records(
    cluster: Cluster, outputs: list[Partition], offsets: dict[Partition, int], catalog: Catalog
) -> bool:
    """Whether these partitions hold any of the input's first records past these offsets."""
    ends = cluster.ends(catalog.sources)
    firsts = [
        it for at, end in ends.items() if (it := next(read_remaining(cluster, at, offsets.get(at, 0), end), None))
    ]
    if not firsts:
        return False
    restamped = any(limits.log_append_time for limits in cluster.limits({name for name, _ in outputs}).values())

    def hashes(records: Records) -> Iterator[int]:
        return map(hash, zip(records.keys, records.values, repeat(0) if restamped else records.timestamps))

    unread = {each for records in firsts for each in hashes(records)}
    starts = cluster.offsets_at(outputs, max(min(min(records.timestamps) for records in firsts), 0))
    return any(
        not unread.isdisjoint(hashes(records))
        for partition, end in cluster.ends(outputs).items()
        for records in read_remaining(cluster, partition, starts[partition], end)
    )


def _obstacle_in_group(group: str, cluster: Cluster, catalog: Catalog) -> str:
    offsets = {at: offset for at, offset in cluster.group_offsets(group).items() if at in catalog.sources}
    if not offsets:
        return f"The consumer group {group} has committed no offset for the input. Check its name in --start."
    if members := cluster.members(group):
        return (
            f"The consumer group {group} still has {members} member(s), and what they read from now on would come out "
            "again. Stop them first."
        )
    for (topic, number), end in cluster.ends(offsets).items():
        if offsets[topic, number] > end:
            return (
                f"The consumer group {group} stands at offset {offsets[topic, number]} of {topic}:{number}, which ends "
                f"at {end}. Move the group to the first record that it has not handled."
            )
    return ""


def start_offsets(settings: Settings, cluster: Cluster, catalog: Catalog) -> dict[Partition, int]:
    start, partitions = settings.start, catalog.sources.keys()
    if isinstance(start, int):
        return cluster.offsets_at(partitions, start)
    if start == "latest":
        return cluster.ends(partitions)
    offsets = cluster.starts(partitions)
    if group := start_group(settings):
        committed = cluster.group_offsets(group)
        if not committed.keys() & offsets.keys():
            raise SettingsError(f"The consumer group {group} has just lost its offsets. Check its name in --start.")
        ends = cluster.ends(partitions)
        if unknown := [f"{at[0]}:{at[1]}" for at in offsets if at not in committed and offsets[at] < ends[at]]:
            log.warning("The group %s has no offset for %s, so that is read from its start.", group, a_few(unknown))
        offsets |= {partition: committed[partition] for partition in committed.keys() & offsets.keys()}
    return offsets


def output_ends(cluster: Cluster, topics: Collection[Topic]) -> dict[str, list[int]]:
    """By topic id, where each partition ends."""
    ends = cluster.ends([(topic.name, number) for topic in topics for number in range(topic.partitions)])
    return {topic.id: [ends[topic.name, number] for number in range(topic.partitions)] for topic in topics}


def warm_up_offsets(
    settings: Settings, cluster: Cluster, starts: dict[Partition, int], now_ms: int
) -> dict[Partition, int]:
    """Return, for each partition, the offset at which the window before the start begins."""
    start_ms = settings.start if isinstance(settings.start, int) else now_ms
    if start_group(settings):
        # A group's partitions stand at different times, and a copy may come through another one than its original.
        ends = cluster.ends(starts)
        firsts = first_timestamps(cluster, {at: (start, ends[at]) for at, start in starts.items()}).values()
        start_ms = min(now_ms, *firsts) if firsts else latest_timestamp(cluster, starts, now_ms)
    return cluster.offsets_at(starts, max(start_ms - settings.window, 0))


def latest_timestamp(cluster: Cluster, ends: dict[Partition, int], now_ms: int) -> int:
    """Return the latest timestamp among the last records before these offsets, but no time later than now."""
    return min(max(last_timestamps(cluster, ends), default=now_ms), now_ms)
