"""Which input topics count as one, and where their records go."""

import re

MERGING_GROUP = "topic"


def merges_topics(input_regex: str | None) -> bool:
    return input_regex is not None and MERGING_GROUP in re.compile(input_regex).groupindex


def merged_name(input_regex: str | None, topic: str) -> str:
    """What the pattern's group `topic` finds in a topic's name, or else the name. Mirrors of one topic share it."""
    match = re.fullmatch(input_regex, topic) if input_regex else None
    return (match and match.groupdict().get(MERGING_GROUP)) or topic


def output_name(output: str, input_regex: str | None, topic: str) -> str:
    return output.replace("{topic}", merged_name(input_regex, topic))
