"""The headers that firstseen adds. A kept record gets none."""

from firstseen.model.records import Headers

REASON = "firstseen-reason"
TIMESTAMP = "firstseen-timestamp"
DUPLICATE = "firstseen-duplicate"
UNREADABLE = "firstseen-unreadable-headers"

ADDED_BYTES_MAX = 1024
"""The headers that are added to any one record take fewer bytes than this."""


def place(topic: str, partition: int, offset: int, prefix: str = "firstseen-") -> Headers:
    """Where in the input a record was."""
    return [
        (f"{prefix}topic", topic.encode()),
        (f"{prefix}partition", b"%d" % partition),
        (f"{prefix}offset", b"%d" % offset),
    ]


def named_place(own: Headers) -> tuple[str, int, int] | None:
    """The last place that these headers name, if they name a whole one."""
    last = dict(own)
    topic, partition, offset = (last.get(name) or b"" for name, _ in place("", 0, 0))
    if not all(number.isdigit() and len(number) < 19 for number in (partition, offset)):
        return None
    return topic.decode(errors="replace"), int(partition), int(offset)


def original_place(topic: str, partition: int, offset: int) -> Headers:
    """Where in the input the kept record was."""
    return place(topic, partition, offset, "firstseen-original-")
