"""Saying what became of a pipeline's conflicts."""

from firstseen.settings import Settings
from firstseen.stream.worker.conflicts import where_conflicts_go


def describe_conflicts(settings: Settings, count: int) -> str:
    return f"Conflicts, with a kept record's key but other content: {count:,}. They were {where_conflicts_go(settings)}"
