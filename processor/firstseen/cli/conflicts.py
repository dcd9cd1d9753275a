"""Saying what became of a pipeline's conflicts."""

from firstseen.settings import Settings


def describe_conflicts(settings: Settings, count: int) -> str:
    what = f"{count:,} conflict(s), with a kept record's key but other content, were"
    if settings.on_duplicate == "tag":
        return f"{what} published with a tag."
    if not settings.conflicts_topic:
        return f"{what} dropped."
    return (
        f"{what} set aside in {settings.conflicts_topic}. "
        "If they are different events, `firstseen rekey` and `firstseen recover` publish them."
    )
