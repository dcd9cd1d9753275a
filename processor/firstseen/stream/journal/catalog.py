"""The topics that a pipeline reads and writes, as they are at one moment."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from firstseen.errors import FirstseenError
from firstseen.model.claims import PARTITION_BITS, source_of
from firstseen.settings import Settings, values
from firstseen.stream.journal.ledger import PREFIX, InternalTopics
from firstseen.stream.ports import Cluster, Partition, Topic, topic_checksum


def side_topics(settings: Settings) -> list[str]:
    return list(dict.fromkeys(filter(None, (settings.duplicates, settings.conflicts_topic, settings.dead_letters))))


def input_names(settings: Settings, cluster: Cluster) -> list[str]:
    """The topics that `--input` names and those that `--input-regex` matches, whether or not the former exist."""
    return _matches(settings, cluster)[0]


def _matches(settings: Settings, cluster: Cluster) -> tuple[list[str], dict[str, str]]:
    """The inputs' names, and the reason for each match that is left out."""
    if not settings.input_regex:
        return sorted(set(settings.input)), {}
    twin = re.compile("|".join(map(re.escape, settings.unread_outputs)).replace(re.escape("{topic}"), ".+"))
    matches = {
        name
        for name in cluster.topic_names()
        if re.fullmatch(settings.input_regex, name)
        and not (name.startswith((PREFIX, "__")) or twin.fullmatch(name) or name in side_topics(settings))
    }
    unusable = {}
    for name in matches if settings.output else ():  # `profile` reads by a pattern, and has no output
        try:
            values.topic(settings.output_for(name))
        except ValueError as error:
            unusable[name] = f"It can have no output: {error}. Give it a pipeline with an --output of its own."
    return sorted(matches - unusable.keys()), unusable


@dataclass(frozen=True)
class Catalog:
    """Two catalogs are equal unless a topic has come, gone, grown or been recreated."""

    inputs: dict[str, Topic]
    outputs: dict[str, Topic]  # side topics too
    internal: dict[str, Topic]
    complete: bool
    """Whether everything that must be written to exists."""

    unusable: dict[str, str] = field(default_factory=dict)
    """The topics that match --input-regex and cannot be inputs, each with the reason."""

    @classmethod
    def fetch(cls, settings: Settings, cluster: Cluster) -> "Catalog":
        names, unusable = _matches(settings, cluster)
        internal = InternalTopics.of(settings.pipeline)
        found = cluster.topics({*names, *map(settings.output_for, names), *side_topics(settings), *internal})
        inputs = {name: found[name] for name in names if name in found}
        outputs = {*map(settings.output_for, inputs), *(side_topics(settings) if inputs else ())}
        _check_numbering(list(inputs.values()))
        return cls(
            inputs,
            {name: found[name] for name in sorted(outputs) if name in found},
            {name: found[name] for name in internal if name in found},
            complete=found.keys() >= {*outputs, *internal},
            unusable=unusable,
        )

    @cached_property
    def checksums(self) -> dict[str, int]:
        return {name: topic_checksum(topic.id) for name, topic in self.inputs.items()}

    @cached_property
    def sources(self) -> dict[Partition, int]:
        """Every input partition's number as a source."""
        return {
            (name, partition): source_of(self.checksums[name], partition)
            for name, topic in self.inputs.items()
            for partition in range(topic.partitions)
        }

    @cached_property
    def partitions(self) -> dict[int, Partition]:
        return {source: partition for partition, source in self.sources.items()}


def _check_numbering(inputs: list[Topic]) -> None:
    seen: dict[int, Topic] = {}
    for topic in inputs:
        if topic.partitions > 1 << PARTITION_BITS:
            raise FirstseenError(f"{topic.name} has over {1 << PARTITION_BITS:,} partitions, the most firstseen reads.")
        if (twin := seen.setdefault(topic_checksum(topic.id), topic)) != topic:
            raise FirstseenError(
                f"The ids of {twin.name} and {topic.name} have the same 32-bit checksum, so their records cannot be "
                "told apart. Read one of the two in a pipeline of its own."
            )
