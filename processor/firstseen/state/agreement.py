"""The settings that all workers of a pipeline must agree on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from firstseen.errors import SettingsError
from firstseen.model.stores import STORES
from firstseen.ports import Status
from firstseen.settings import Settings, format_duration
from firstseen.state.formats import Creation, Epoch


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
        if changes := _differences(epoch.key_settings, self.key_settings):
            raise SettingsError(
                f"Pipeline {self.pipeline} was started with other settings for its keys ({changes}), so its claims "
                "would mean nothing. Put the settings back; or, to change them, stop it, run `firstseen reset`, and "
                "start again with --start set to the time it stopped and --warm-up."
            )

    def shared_changes(self, epoch: Epoch) -> str:
        """Say how this worker's changeable settings differ from the epoch's. Empty if they do not."""
        return _differences(epoch.shared_settings, self.shared_settings)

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


def _differences(stored: dict[str, Any], given: dict[str, Any]) -> str:
    # A setting that one release lacks counts as unset, so that adding a setting keeps old pipelines running.
    return "; ".join(
        f"{name.replace('_', '-')} is {_spell(name, stored.get(name))} there and {_spell(name, given.get(name))} here"
        for name in sorted(stored.keys() | given.keys())
        if (stored.get(name) or None) != (given.get(name) or None)
    )


def _spell(name: str, value: Any) -> str:
    if not value:
        return "unset"
    if name in ("window", "grace"):
        return format_duration(value)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
