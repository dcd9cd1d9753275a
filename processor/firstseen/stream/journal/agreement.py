"""The settings that all workers of a pipeline must agree on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from firstseen.errors import SettingsError
from firstseen.model.stores import STORES
from firstseen.settings import Settings, format_duration
from firstseen.stream.journal.formats import Creation, Epoch
from firstseen.stream.journal.generations import same_settings
from firstseen.stream.ports import Status

_SINCE_KEY_VERSION_2 = ("key_version", "placeholders", "time_format")
_OPTIONS = (
    "ignore", "compare", "on_duplicate", "on_conflict", "on_missing_key", "duplicates", "conflicts", "dead_letters",
)  # fmt: skip


def options_of(settings: Settings) -> dict[str, Any]:
    """What `recover` and `explain` need to know, besides the settings that workers must share."""
    return {name: getattr(settings, name) for name in _OPTIONS}


def awaits_upgrade(epoch: Epoch) -> bool:
    return "key_version" not in epoch.key_settings


@dataclass(frozen=True)
class Agreement:
    pipeline: str
    key_settings: dict[str, Any]
    shared_settings: dict[str, Any]

    @classmethod
    def of(cls, settings: Settings, key_settings: Mapping[str, Any]) -> "Agreement":
        shared_settings: dict[str, Any] = {
            "input": sorted(set(settings.input)),
            "input_regex": settings.input_regex,
            "output": settings.output,
            "window": settings.window,
            "grace": settings.grace,
            "store": settings.store,
        }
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

    def check_key_settings(self, epoch: Epoch) -> None:
        """Settings that only an upgrade can bring are no difference until then."""
        unknown = _SINCE_KEY_VERSION_2 if awaits_upgrade(epoch) else ()
        given = {name: value for name, value in self.key_settings.items() if name not in unknown}
        if changes := "; ".join(_differences(epoch.key_settings, given)):
            raise SettingsError(
                f"Pipeline {self.pipeline} makes its keys with other settings ({changes}), so copies of what it has "
                "published would pass. Put the settings back. To change them, stop the pipeline and run "
                "`firstseen rekey` with the new ones; it keeps its place."
            )

    def changes_from(self, epoch: Epoch) -> list[str]:
        old, new = epoch.key_settings | epoch.shared_settings, self.key_settings | self.shared_settings
        return _differences(old, new, "{}: from {} to {}")

    def shared_changes(self, epoch: Epoch) -> str:
        """Say how this worker's changeable settings differ from the epoch's. Empty if they do not."""
        return "; ".join(_differences(epoch.shared_settings, self.shared_settings))

    def check(self, epoch: Epoch) -> None:
        self.check_key_settings(epoch)
        if changes := self.shared_changes(epoch):
            raise SettingsError(
                f"Pipeline {self.pipeline} runs with other settings ({changes}). Give every worker the same ones. "
                "To change them, stop all workers first; the pipeline keeps its state."
            )


def _as_stored(settings: dict[str, Any]) -> dict[str, Any]:
    """Tuples come back from Kafka as lists."""
    stored: dict[str, Any] = msgspec.msgpack.decode(msgspec.msgpack.encode(settings))
    return stored


def _differences(stored: dict[str, Any], given: dict[str, Any], form: str = "{} is {} there and {} here") -> list[str]:
    return [
        form.format(name.replace("_", "-"), _spell(name, stored.get(name)), _spell(name, given.get(name)))
        for name in sorted(stored.keys() | given.keys())
        if not same_settings({name: stored.get(name)}, {name: given.get(name)})
    ]


def _spell(name: str, value: Any) -> str:
    if not value:
        return "unset"
    if name in ("window", "grace", "hold"):
        return format_duration(value)
    if value is True:
        return "set"
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
