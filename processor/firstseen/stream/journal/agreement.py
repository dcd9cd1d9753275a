"""The settings that all workers of a pipeline must agree on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from firstseen.errors import SettingsError
from firstseen.model.stored import VERSION
from firstseen.model.stores import STORES
from firstseen.settings import Settings, format_duration
from firstseen.stream.journal.formats import Creation, Epoch
from firstseen.stream.journal.generations import same_settings
from firstseen.stream.ports import Status

TOPICS = ("input", "input_regex", "output")
COMPARED = ("ignore", "compare")
_REBUILT_FOR = {*COMPARED, "key_function", "sliding"}
_UNKNOWN_TO_REDIS = {*TOPICS, "keep", "hold"}
_UNKNOWN_TO_COMMANDS = {*COMPARED, "key_function", "format_version"}
_OPTIONS = (
    "ignore", "compare", "on_duplicate", "on_conflict", "on_missing_key", "duplicates", "conflicts", "dead_letters",
)  # fmt: skip


def options_of(settings: Settings) -> dict[str, Any]:
    """What `recover` and `explain` need to know, besides the settings that workers must share."""
    return {name: getattr(settings, name) for name in _OPTIONS}


def redis_change(epoch: Epoch, number: int, status: Status) -> list[str]:
    """Say so if this Redis is not the one that the epoch was begun for. One that holds the epoch is, by any address."""
    old, new = (server.partition(" ")[0] for server in (epoch.server, status.server))
    return [] if old == new or status.epoch == number else [f"redis: from {old} to {new}"]


@dataclass(frozen=True)
class Agreement:
    pipeline: str
    key_settings: dict[str, Any]
    shared_settings: dict[str, Any]

    @classmethod
    def of(cls, settings: Settings, key_settings: Mapping[str, Any], function_digest: str = "") -> "Agreement":
        shared_settings: dict[str, Any] = {
            "format_version": VERSION,
            "input": sorted(set(settings.input)),
            "input_regex": settings.input_regex,
            "output": settings.output,
            "window": settings.window,
            "grace": settings.grace,
            "store": settings.store,
        }
        if function_digest:
            shared_settings["key_function"] = function_digest
        for name in COMPARED:  # fingerprints depend on these, where keys do not
            if getattr(settings, name) and not key_settings.get(name):
                shared_settings[name] = sorted(set(getattr(settings, name)))
        if settings.sliding:
            shared_settings["sliding"] = True
        if settings.hold:
            shared_settings |= {"keep": settings.keep, "hold": settings.hold}
        shared_settings |= {name: getattr(settings, name) for name in STORES[settings.store].sized_by}
        return cls(settings.pipeline, _as_stored(dict(key_settings)), _as_stored(shared_settings))

    def epoch(self, reason: str, status: Status, creation: Creation | None = None) -> Epoch:
        return Epoch(
            reason=reason,
            at=status.now,
            server=status.server,
            evicted=status.evicted,
            key_settings=self.key_settings,
            shared_settings=self.shared_settings,
            creation=creation,
        )

    def changes_from(self, epoch: Epoch) -> list[str]:
        old, new = epoch.key_settings | epoch.shared_settings, self.key_settings | self.shared_settings
        upgrade = ["the upgrade to this release"] if old.get("format_version") != VERSION else []
        implied = {"format_version"}
        if any(old.get(name) != new[name] for name in TOPICS):
            implied.add("keys_per_topic")  # it follows from those, and is no setting that a user would know
        return upgrade + _differences(old, new | {name: old.get(name) for name in implied}, "{}: from {} to {}")

    def changed_shared(self, epoch: Epoch) -> set[str]:
        return set(_differing(epoch.shared_settings, self.shared_settings))

    def needs_rebuild(self, epoch: Epoch) -> bool:
        """Whether the journal lacks claims that these settings call for, or has them in another form."""
        return (
            not same_settings(epoch.key_settings, self.key_settings)
            or not self.changed_shared(epoch).isdisjoint(_REBUILT_FOR)
            or self.shared_settings["window"] > epoch.shared_settings["window"]
        )

    def keeps_redis(self, epoch: Epoch) -> bool:
        """Whether Redis would hold the same under these settings."""
        return same_settings(epoch.key_settings, self.key_settings) and self.changed_shared(epoch) <= _UNKNOWN_TO_REDIS

    def check(self, epoch: Epoch) -> None:
        """For a command that looks into a pipeline: refuse settings that are not the ones in force."""
        shared = {name: epoch.shared_settings.get(name) for name in _UNKNOWN_TO_COMMANDS}
        changes = _differences(epoch.key_settings, self.key_settings)
        if changes := changes + _differences(epoch.shared_settings, self.shared_settings | shared):
            raise SettingsError(f"Pipeline {self.pipeline} runs with other settings ({'; '.join(changes)}).")


def _as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    """Tuples come back from Kafka as lists."""
    stored: dict[str, Any] = msgspec.msgpack.decode(msgspec.msgpack.encode(settings))
    return stored


def _differing(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    names = sorted(stored.keys() | given.keys())
    return [name for name in names if not same_settings({name: stored.get(name)}, {name: given.get(name)})]


def _differences(stored: dict[str, Any], given: dict[str, Any], form: str = "{} is {} there and {} here") -> list[str]:
    return [
        form.format(name.replace("_", "-"), _spell(name, stored.get(name)), _spell(name, given.get(name)))
        for name in _differing(stored, given)
    ]


def _spell(name: str, value: Any) -> str:
    if not value:
        return "unset"
    if name in ("window", "grace", "hold"):
        return format_duration(value)
    if value is True:
        return "set"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
