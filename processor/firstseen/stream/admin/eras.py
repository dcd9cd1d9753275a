"""The stretches of a pipeline's life in which it had one way to tell copies. Each is judged by its own settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from firstseen.identity.identity import settings_of
from firstseen.identity.rules import KEY_FUNCTION
from firstseen.settings import Settings
from firstseen.stream.journal.agreement import TOPICS
from firstseen.stream.journal.formats import Epoch

Place = tuple[str, int]
"""A topic's id and a partition. A recreated topic has the old name and another id."""

_IDENTIFYING = (
    "key", "preset", "format", "time", "time_format", "placeholder", "fold_case", "hash_keys", "mode", "ignore",
    "compare", "tolerance", "only",
)  # fmt: skip
_JUDGING = ("window", "sliding", "keep", "hold", "store", "expected_keys", "error_rate")


@dataclass
class Era:
    epoch: Epoch | None = None
    """Its last epoch, unless it is the present era."""

    starts: dict[Place, int] = field(default_factory=dict)
    """The first offset of each input partition that it decided. Empty for the first era."""

    ends: dict[Place, int] | None = None
    """None for the present era."""

    has_own_topics: bool = False
    """Whether the topics that shared their keys then are others than now."""

    def holds(self, place: Place, offset: int) -> bool:
        return self.starts.get(place, 0) <= offset and (self.ends is None or offset < self.ends.get(place, 0))

    def settings(self, present: Settings) -> Settings | None:
        """The present settings, with this era's way to tell copies. None if that was a Python function."""
        if self.epoch is None:
            return present
        if KEY_FUNCTION in self.epoch.key_settings["key"]:
            return None
        # The topics decide whether keys count per topic, and which topics are mirrors of one.
        shared = (*_JUDGING, *TOPICS) if self.has_own_topics else _JUDGING
        kept = {name: getattr(present, name) for name in present.model_fields_set - {*_IDENTIFYING, *shared}}
        own = _identifying(self.epoch, present) | {name: self.epoch.shared_settings.get(name) for name in shared}
        return Settings(**kept | {name: value for name, value in own.items() if value or name == "placeholder"})


def eras_of(epochs: Sequence[Epoch], present: Settings) -> list[Era]:
    """Oldest first. Release 0.2.0 did not record where a change took effect, so its changes begin no era."""
    eras = [Era()]
    for before, epoch in pairwise(epochs):
        is_same = _identifying(before, present) == _identifying(epoch, present) and _scope(before) == _scope(epoch)
        if epoch.takeover and not is_same:
            offsets = {(mark.topic_id, mark.partition): mark.offset for mark in epoch.takeover.marks}
            eras[-1].epoch, eras[-1].ends = before, offsets
            eras[-1].has_own_topics = _scope(before) != _scope(epochs[-1])
            eras.append(Era(starts=offsets))
    return eras


def _scope(epoch: Epoch) -> object:
    return epoch.key_settings.get("keys_per_topic")


def _identifying(epoch: Epoch, present: Settings) -> dict[str, Any]:
    # The epochs of release 0.2.0 do not say what was compared, so the present settings stand in.
    compared = epoch.shared_settings if "format_version" in epoch.shared_settings else present.model_dump()
    return {name: sorted(compared.get(name) or ()) for name in ("ignore", "compare")} | settings_of(epoch.key_settings)
