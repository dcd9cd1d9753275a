"""What became of the records."""

from collections.abc import Mapping
from dataclasses import dataclass

from firstseen.model.counts import VERDICTS, Counts


@dataclass(frozen=True)
class Summary:
    """Every record that was read counts under exactly one of the six numbers."""

    kept: int
    duplicate: int
    keyless: int
    """Passed because they have no usable key."""

    tombstone: int
    dead_letter: int
    oddities: Mapping[str, int]
    """How many of them were odd in each way, such as `unparsable` or `conflict`."""

    excluded: int = 0
    """Passed because `only` leaves them out."""

    @classmethod
    def of(cls, counts: Counts) -> "Summary":
        return cls(**{name: counts.verdicts[name] for name in VERDICTS}, oddities=dict(+counts.oddities))

    @property
    def conflicts(self) -> int:
        """How many of the duplicates differ in content from the record that was kept."""
        return self.oddities.get("conflict", 0)

    @property
    def read(self) -> int:
        return self.kept + self.duplicate + self.keyless + self.excluded + self.tombstone + self.dead_letter
