"""What a file's reader yields."""

from dataclasses import dataclass, field

from firstseen.model.records import Identities, Records


@dataclass(slots=True)
class Rows:
    """Some rows of one file."""

    raw: list[bytes] = field(default_factory=list)
    """Each as it came, with its line ending."""
    lines: list[int] = field(default_factory=list)
    """The line that each starts on."""
    cells: list[list[str]] = field(default_factory=list)
    """Tables only."""


@dataclass(slots=True)
class Batch:
    """Rows of one file as records: the topic is the file's name, the partition its number, the offset the line."""

    raw: list[bytes]
    records: Records
    identities: Identities
    untimed: list[int]
    """The records whose --time is missing or unreadable. The clock stands in for it."""
    cells: list[list[str]]
    """Tables only: each row's text, under `FileReader.table.columns`."""
