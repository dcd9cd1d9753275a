"""The settings that say what is the same, read and checked."""

from collections.abc import Sequence
from itertools import product
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity.key_function import KeyFunction
from firstseen.identity.parts import TOPIC, WHOLE_PAYLOAD, Part, parse_field, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.placeholders import Placeholders
from firstseen.identity.presets import preset_named
from firstseen.identity.tolerances import Tolerances
from firstseen.settings.model import Settings
from firstseen.settings.values import PLACEHOLDERS

KEY_FUNCTION = "the key function"


class Rules:
    """Raises SettingsError for settings that cannot work, or that would have no effect."""

    def __init__(
        self, settings: Settings, key_function: KeyFunction | None, key_version: int, kafka_keys: bool
    ) -> None:
        self.version = key_version
        self.placeholders = Placeholders(settings.placeholder)
        self.settings = settings
        self.function = key_function
        self.raw = settings.format == "raw"
        self.table = table = settings.format in ("csv", "tsv")
        self.changes = settings.mode.compares_readings
        self.per_topic = bool(settings.input_regex) or "{topic}" in (settings.output or "")
        self.preset = preset = (
            preset_named(settings.preset, key_version=key_version, kafka_keys=kafka_keys) if settings.preset else None
        )

        own_parts = [parse_part(text, "--key", table=table) for text in settings.key]
        self.time = parse_part(settings.time, "--time", table=table) if settings.time is not None else None
        self.rank = parse_part(settings.keep_path, "--keep", table=table) if settings.keep_path else None
        self.ignore = _fields(settings.ignore, "--ignore", table)
        self.compare = _fields(settings.compare, "--compare", table)
        self.tolerances = Tolerances(settings.tolerance, table=table)
        self.parts = [*(preset.key if preset else ()), *own_parts] or ([] if key_function else [WHOLE_PAYLOAD])
        self.whole = WHOLE_PAYLOAD in self.parts
        self._refuse_conflicts(own_parts)
        self._refuse_unused()

    @property
    def compared_paths(self) -> Sequence[Path]:
        return self.compare or (self.preset.compare if self.preset else ())

    @property
    def part_names(self) -> list[str]:
        return [part.name for part in self.parts] + ([KEY_FUNCTION] if self.function else [])

    @property
    def key_settings(self) -> dict[str, Any]:
        """The settings that stored keys, times and readings depend on, however they were spelled.

        Those of version 1 have no `key_version`. `settings_of` turns them back into settings.
        """
        settings = self.settings
        newer = {
            "key_version": self.version,
            "placeholders": self.placeholders.texts,
            "time_format": settings.time_format,
        }
        return (newer if self.version > 1 else {}) | {
            "key": self.part_names[len(self.preset.key) if self.preset else 0 :],
            "keys_per_topic": self.per_topic,
            "preset": settings.preset,
            "format": settings.format,
            "time": self.time.name if self.time else None,
            "fold_case": settings.fold_case,
            "hash_keys": settings.hash_keys,
            "mode": settings.mode.value,
            "ignore": list(map(str, self.ignore)) if self.changes or self.whole else [],
            "compare": list(map(str, self.compare)) if self.changes else [],
            "tolerance": self.tolerances.stored,
        }

    def folds(self, part: Part) -> bool:
        return self.settings.fold_case and part is not TOPIC  # `Orders` and `orders` are two topics.

    def remove_ignored(self, documents: list[Any]) -> None:
        for path in (*self.ignore, *(self.preset.ignore if self.preset else ())):
            path.remove_all(documents)
        if self.preset and self.preset.remove_volatile:
            self.preset.remove_volatile(documents)

    def _refuse_conflicts(self, own_parts: list[Part]) -> None:
        settings = self.settings
        if self.table and settings.preset:
            raise SettingsError(f"--preset {settings.preset} reads events, not {settings.format} rows. Use --key.")
        if not self.raw:
            return
        needs = [f"--key {part.name}" for part in own_parts if part.needs_payload and part is not WHOLE_PAYLOAD]
        needs += [f"--time {self.time.name}"] if self.time and self.time.needs_payload else []
        needs += [f"--keep {settings.keep}"] if self.rank and self.rank.needs_payload else []
        needs += [f"--{name}" for name in ("ignore", "compare", "tolerance") if getattr(settings, name)]
        needs += ["--preset debezium"] if settings.preset == "debezium" else []
        if needs:
            raise SettingsError(
                f"{needs[0]} looks inside the payload, which --format raw leaves unparsed. Give the payload's format, "
                "or use only header:NAME, record:key, record:value and record:topic."
            )

    def _refuse_unused(self) -> None:
        if self.compare and self.whole and not self.changes:
            raise SettingsError(
                "--compare chooses what records with one key are compared by, but the key is the whole payload. "
                "To keep one record for each value of those fields, give them with --key."
            )
        # Stored key settings hold the default list folded and sorted.
        own_placeholders = set(map(str.casefold, self.settings.placeholder)) not in (
            set(map(str.casefold, PLACEHOLDERS)),
            set(),
        )
        if self.parts == [WHOLE_PAYLOAD] and not self.function and own_placeholders:
            raise SettingsError("--placeholder is for key parts, but the key is the whole payload. Add --key.")
        for flag, paths in (("--compare", self.compare), ("--tolerance", list(self.tolerances.fields))):
            for path, ignored in product(paths, self.ignore):
                if path.steps[: len(ignored.steps)] == ignored.steps:
                    raise SettingsError(f"{flag} names {path}, which --ignore {ignored} leaves out. Keep one of them.")
        for path in self.tolerances.fields if self.compared_paths else ():
            if not any(map(path.overlaps, self.compared_paths)):
                raise SettingsError(f"--tolerance names {path}, which is not compared. Add it with --compare.")


def _fields(texts: Sequence[str], flag: str, table: bool) -> list[Path]:
    """Their order and their repeats mean nothing, so neither may reach a stored reading."""
    return sorted({parse_field(text, flag, table=table) for text in texts}, key=str)
