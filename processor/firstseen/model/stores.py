"""What each `--store` can do. Code outside `stores/` asks these, and never compares a store's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StoreKind:
    name: str

    holds_records: bool = False
    """Whether it holds keys and values as they are, so that keys can be listed and mode `changes` can compare."""

    approximate: bool = False
    """Whether keys share bits. Then it can drop a unique record, and drops copies up to two windows away."""

    slides: bool = False
    """Whether it can hold the times of a key's dropped copies, for --sliding."""

    barrier_lives: int = 1
    """For how many times the window and the grace a barrier must last, to outlive the claims from before it."""

    sized_by: tuple[str, ...] = ()
    """The settings that fix its size in advance, which all workers must share."""

    @property
    def unused_sizes(self) -> tuple[str, ...]:
        """The settings that size only other stores."""
        return tuple(name for kind in STORES.values() for name in kind.sized_by if name not in self.sized_by)

    @property
    def lists_keys(self) -> bool:
        return self.holds_records

    @property
    def forgets(self) -> bool:
        return not self.approximate

    @property
    def knows_originals(self) -> bool:
        return not self.approximate


EXACT = StoreKind("exact", holds_records=True, slides=True)
COMPACT = StoreKind("compact")
# Other keys keep a filter alive for two such lives, and it is then left to expire.
BLOOM = StoreKind("bloom", approximate=True, barrier_lives=3, sized_by=("expected_keys", "error_rate"))
STORES = {kind.name: kind for kind in (EXACT, COMPACT, BLOOM)}
