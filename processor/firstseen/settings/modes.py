"""The two rules for what is kept. Code asks a mode what it does, and does not test its name."""

from enum import StrEnum


class Mode(StrEnum):
    FIRST = "first"
    CHANGES = "changes"

    @property
    def compares_readings(self) -> bool:
        """Whether a key names an entity, whose last kept reading is compared, and which a tombstone clears."""
        return self is Mode.CHANGES

    @property
    def claims_keys(self) -> bool:
        """Whether a kept record claims its key for a window, so that a record with other content is a conflict."""
        return self is Mode.FIRST
