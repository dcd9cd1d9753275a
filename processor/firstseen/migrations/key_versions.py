"""How earlier releases made keys, times and fingerprints.

`run` rebuilds its window from Kafka when it upgrades a pipeline, so it needs none of this. It is for the saved state of
`pipe` and `Deduplicator`, which cannot be rebuilt, and for commands that look at a pipeline before its upgrade.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from firstseen.identity import Identity, KeyFunction, debezium
from firstseen.identity.parts import TOPIC, WHOLE_PAYLOAD, parse_part
from firstseen.identity.payloads import Parser
from firstseen.identity.presets import Preset, event_part
from firstseen.identity.rules import Rules
from firstseen.identity.times import payload_times
from firstseen.identity.values import MISSING, NOT_FINITE
from firstseen.model.records import Identities, Records
from firstseen.settings import Settings
from firstseen.times import parse_time

_SINCE_VERSION_2 = ("key_version", "placeholders", "time_format")


class Version2(Rules):
    """Release 0.2.0. It knew no type names or stuck clocks, and kept ignored fields inside a key part."""

    def __init__(self, settings: Settings, key_function: KeyFunction | None, kafka_keys: bool) -> None:
        super().__init__(settings, key_function, kafka_keys)
        self._differs, self._had_clocks = self.changes_ordinary_records, bool(self.clocks)
        self.type_name, self.key_fields, self.folded_fields, self.clocks = None, [], [], {}
        self.parts_with_ignored_fields = len(self.parts)

    @property
    def version(self) -> int:
        return 2

    def payload_bytes(self, records: Records) -> list[bytes | None]:
        return records.values

    def may_differ(self, found: Identities) -> bool:
        """Whether this version may make something else of a batch than today's rules found."""
        has_gtids = self.kafka_keys and any(change and change.binlog_file for change in found.changes)
        return self._differs or has_gtids or (self._had_clocks and "placeholder_key" in found.oddities)

    def make_preset(self, name: str) -> Preset:
        preset, keys = super().make_preset(name), debezium.ChangeKeys(self.kafka_keys)

        def change(event: Any, kafka_key: bytes | None) -> Any:
            """A MySQL change with no Kafka key was known by its file and position, even if it had a GTID."""
            today = keys.of_envelope(event, kafka_key)
            return (
                debezium.change_at_position(event, None) if today and kafka_key is None and self.kafka_keys else today
            )

        return replace(preset, key=(event_part(preset.key[0].name, change),)) if name == "debezium" else preset


class Version1(Version2):
    """Release 0.1.0. It also knew no placeholders, no NaN in JSON and no numbers that are dates."""

    finds_placeholders = guards_readings = False

    @property
    def version(self) -> int:
        return 1

    @property
    def key_settings(self) -> dict[str, Any]:
        return {name: value for name, value in super().key_settings.items() if name not in _SINCE_VERSION_2}

    def may_differ(self, found: Identities) -> bool:
        named = any(part not in (WHOLE_PAYLOAD, TOPIC) for part in self.parts)
        return bool(named or self.time or self.function or not self.raw)

    def make_preset(self, name: str) -> Preset:
        preset = super().make_preset(name)
        if name == "cloudevents":
            key = tuple(parse_part(field, "--preset", table=False) for field in ("source", "id"))
            return replace(preset, key=key, keys_null_values=False)
        return replace(preset, key=(event_part(preset.key[0].name, debezium.change_at_position),), remove_volatile=None)

    def parse_all(self, parser: Parser, records: Records, oddities: Counter[str]) -> list[Any]:
        documents = super().parse_all(parser, records, oddities)
        for index, value in enumerate(records.values if self.settings.format in ("json", "json-schema") else ()):
            if value and (b"NaN" in value or b"Infinity" in value) and _has_nan(documents[index]):
                documents[index] = MISSING
        return documents

    def times(self, values: list[Any], records: Records, oddities: Counter[str]) -> list[int]:
        if self.settings.time_format not in (None, "epoch"):
            return super().times(values, records, oddities)
        times = payload_times(values, records.timestamps, records.values, oddities, "epoch")
        for index, value in enumerate(values):
            # A number was an epoch, unless it was text that spelled a day or a second.
            text = value.strip() if isinstance(value, str | bytes) else ""
            if len(text) in (len("YYYYMMDD"), len("YYYYMMDDhhmmss")) and text.isdigit():
                times[index] = parse_time(text) or times[index]
        return times


def version_of(key_settings: Mapping[str, Any]) -> int:
    return int(key_settings.get("key_version", 1))


def identity_at(version: int, settings: Settings, function: KeyFunction | None, *, kafka_keys: bool = True) -> Identity:
    """Return the Identity that makes the keys of this version."""
    return Identity(
        settings, function, kafka_keys=kafka_keys, rules_class={1: Version1, 2: Version2}.get(version, Rules)
    )


def is_upgrade(stored: Mapping[str, Any], given: Mapping[str, Any]) -> bool:
    """Whether stored key settings differ from the given ones only because an earlier release wrote them."""
    # Earlier releases stored --ignore only where it then bore on their keys.
    compared = stored.keys() - {"key_version"} - (set() if stored.get("ignore") else {"ignore"})
    return version_of(stored) < version_of(given) and all(stored[name] == given.get(name) for name in compared)


def _has_nan(value: Any) -> bool:
    if type(value) in (dict, list):
        return any(map(_has_nan, value.values() if type(value) is dict else value))
    return getattr(value, "code", None) == NOT_FINITE
