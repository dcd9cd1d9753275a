"""What the settings mean for judging a batch. It is worked out once, and the rest of the engine asks only this."""

from collections.abc import Sequence
from dataclasses import dataclass

from firstseen.model.claims import CLAIM_BYTES, claims_in, time_of
from firstseen.settings import FOREVER, Settings


@dataclass(frozen=True, slots=True)
class Rule:
    window: int
    grace: int
    compares_readings: bool
    """Whether a slot holds an entity's state, and not claims."""

    slides: bool
    """Whether a dropped copy prolongs the claim that it met."""

    finds_conflicts: bool
    has_buckets: bool
    """If not, as in mode `changes` or the window `forever`, all that is known of a key is in bucket 0."""

    @classmethod
    def of(cls, settings: Settings) -> "Rule":
        claims_keys = settings.mode.claims_keys
        return cls(
            settings.window,
            settings.grace,
            compares_readings=settings.mode.compares_readings,
            slides=settings.sliding,
            finds_conflicts=claims_keys and not settings.copies_differ,
            has_buckets=claims_keys and settings.window != FOREVER,
        )

    @property
    def steps(self) -> tuple[int, ...]:
        """How far from a record's own bucket a claim within the window may lie."""
        return (0, -1, 1) if self.has_buckets else (0,)

    @property
    def slot_bytes(self) -> int:
        """The most that one bucket's claims take."""
        return 2 * CLAIM_BYTES if self.slides else CLAIM_BYTES

    def buckets_of(self, times: Sequence[int]) -> list[int]:
        window = self.window
        return [at // window for at in times] if self.has_buckets else [0] * len(times)


def outermost(claims: bytes) -> bytes:
    """The earliest and the latest of one bucket's claims. What is within a window of any is so of one of these."""
    rows = claims_in(claims)
    return min(rows, key=time_of) + max(rows, key=time_of)
