"""Ordering the pipelines of one instance, where the output of one is the input of another."""

import re
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from firstseen.settings import Settings
from firstseen.stream.journal.catalog import side_topics


def feeds(writer: Settings, reader: Settings) -> bool:
    """Whether one pipeline may write a topic that the other reads. Two patterns are taken to overlap."""
    written = {*map(writer.output_for, writer.input), *side_topics(writer)}
    if reader.input_regex:
        return bool(writer.input_regex) or any(re.fullmatch(reader.input_regex, topic) for topic in written)
    before, _, after = (writer.output or "").partition("{topic}")
    sources = [topic.removeprefix(before).removesuffix(after) for topic in reader.input]
    if writer.input_regex:
        written.update(writer.output_for(topic) for topic in sources if re.fullmatch(writer.input_regex, topic))
    return not written.isdisjoint(reader.input)


def in_stages(pipelines: Sequence[Settings]) -> list[Settings]:
    """Put each pipeline after those that feed it, so that its input has been created when it is prepared."""
    feeders = {
        later: [
            earlier
            for earlier, writer in enumerate(pipelines)
            # Of two patterns, only their order in the file tells which feeds which.
            if (earlier < later or not (writer.input_regex and reader.input_regex)) and feeds(writer, reader)
        ]
        for later, reader in enumerate(pipelines)
    }
    try:
        return [pipelines[index] for index in TopologicalSorter(feeders).static_order()]
    except CycleError:
        return list(pipelines)


def awaited(stages: Sequence[Settings]) -> dict[str, set[str]]:
    """With --until-caught-up: for each pipeline, the names of those that feed it and so must catch up first."""
    ending = [settings for settings in stages if settings.until_caught_up]
    feeders = {
        reader.pipeline: {writer.pipeline for writer in ending[:index] if feeds(writer, reader)}
        for index, reader in enumerate(ending)
    }
    return {name: names for name, names in feeders.items() if names}
