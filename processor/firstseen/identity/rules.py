"""The settings that decide which records are the same, parsed and validated."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity.common_form import common_form
from firstseen.identity.framing import with_schema_ids
from firstseen.identity.key_function import KeyFunction
from firstseen.identity.only import Only
from firstseen.identity.parts import TOPIC, WHOLE_PAYLOAD, Part, parse_field, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.payloads import Parser
from firstseen.identity.placeholders import Placeholders, is_named_like_a_time
from firstseen.identity.presets import Preset, preset_named
from firstseen.identity.times import payload_times
from firstseen.identity.tolerances import Tolerances
from firstseen.identity.values import TYPE_NAME, fold
from firstseen.model.records import Records
from firstseen.settings.model import Settings
from firstseen.settings.topic_names import merged_name, merges_topics
from firstseen.settings.values import PLACEHOLDERS

KEY_FUNCTION = "the key function"


class Rules:
    """Raises SettingsError for settings that cannot work, or that would have no effect.

    The subclasses in `migrations/` make keys as earlier releases did.
    """

    finds_placeholders = True
    guards_readings = True
    """Whether mode `changes` also compares the other fields while no record has had one that a setting names."""

    def __init__(self, settings: Settings, key_function: KeyFunction | None, kafka_keys: bool) -> None:
        self.kafka_keys = kafka_keys
        self.placeholders = Placeholders(settings.placeholder)
        self.settings = settings
        self.function = key_function
        self.raw = settings.format == "raw"
        self.table = table = settings.format in ("csv", "tsv")
        self.mixed = len(settings.formats) > 1
        self.changes = settings.mode.compares_readings
        self.per_topic = bool(settings.input_regex) or "{topic}" in (settings.output or "")
        self.preset = preset = self.make_preset(settings.preset) if settings.preset else None

        own_parts = [parse_part(text, "--key", table=table) for text in settings.key]
        self.time = parse_part(settings.time, "--time", table=table) if settings.time is not None else None
        self.rank = parse_part(settings.keep_path, "--keep", table=table) if settings.keep_path else None
        self.only = Only(settings.only) if settings.only else None
        self.ignore = _fields(settings.ignore, "--ignore", table)
        self.compare = _fields(settings.compare, "--compare", table)
        self.tolerances = Tolerances(settings.tolerance, table=table)
        self.parts = [*(preset.key if preset else ()), *own_parts] or ([] if key_function else [WHOLE_PAYLOAD])
        self.whole = WHOLE_PAYLOAD in self.parts
        self._refuse_conflicts(own_parts)
        self._refuse_unused()

        sources = [*self.parts, *filter(None, [self.time, self.rank])]
        self.payload_parts = [part for part in sources if part.needs_payload]
        self.compares_fields = bool(self.ignore or self.compare or settings.proto or self.mixed)
        self.looks_inside = bool(
            preset or self.only or self.payload_parts or self.changes or self.compares_fields or key_function
        )
        self.type_name = Path((TYPE_NAME,)) if self._has_schemas and self.looks_inside else None
        """Where a payload has the name of its Avro or Protobuf type."""

        self.key_fields = [field for part in own_parts for field in part.fields]
        self.folded_fields = self.key_fields if settings.fold_case and not (self.changes or self.whole) else []
        """Under --fold-case, the key's own fields. A difference in their letter case is no conflict."""

        self.parts_with_ignored_fields = len(preset.key) if preset else 0
        """How many leading key parts are encoded before --ignore is applied. A preset's parts are left as they are."""

        self.clocks = {
            part: is_time
            for part in own_parts
            if part is not WHOLE_PAYLOAD and not self.whole and self.placeholders.texts
            if (is_time := part.name == getattr(self.time, "name", None) or is_named_like_a_time(part.name))
            or len(own_parts) > 1
        }
        """The key parts that are checked for a clock stuck at 1970. True means that the part is surely a time."""

    def make_preset(self, name: str) -> Preset:
        return preset_named(name, kafka_keys=self.kafka_keys)

    def parse_all(self, parser: Parser, records: Records, oddities: Counter[str]) -> list[Any]:
        """Return the documents that paths are read from."""
        return self.preset.parse_all(parser, records, oddities) if self.preset else parser.parse_all(records, oddities)

    def payload_bytes(self, records: Records) -> list[bytes | None]:
        """Return the bytes to fingerprint. They include the schema's id, since two types may have equal bodies."""
        return with_schema_ids(records) if self._has_schemas else records.values

    def times(self, values: list[Any], records: Records, oddities: Counter[str]) -> list[int]:
        """Return each record's time, given its value of --time."""
        return payload_times(values, records.timestamps, records.values, oddities, self.settings.time_format)

    @property
    def version(self) -> int:
        """The lowest key version that gives these settings today's keys. State of that version needs no migration."""
        return 3 if self.clocks or self.changes_ordinary_records or self.settings.preset == "debezium" else 2

    @property
    def changes_ordinary_records(self) -> bool:
        """Whether version 2 differs for any record, and not just for one whose clock is stuck at 1970."""
        return bool(self._has_schemas or self.folded_fields or self._ignores_in_key)

    @property
    def _has_schemas(self) -> bool:
        return bool({"avro", "protobuf"}.intersection(self.settings.registry_formats))

    @property
    def _ignores_in_key(self) -> bool:
        return any(ignored.inside(field) for ignored, field in product(self.ignore, self.key_fields))

    @property
    def compared_paths(self) -> Sequence[Path]:
        return self.compare or (self.preset.compare if self.preset else ())

    @property
    def part_names(self) -> list[str]:
        return [part.name for part in self.parts] + ([KEY_FUNCTION] if self.function else [])

    @property
    def key_settings(self) -> dict[str, Any]:
        """The settings that stored keys, times and readings depend on, however they were spelled.

        `settings_of` turns them back into settings.
        """
        settings = self.settings
        optional = {"only": settings.only, "message": None if settings.proto else settings.message}
        return {
            "key_version": self.version,
            "placeholders": self.placeholders.texts,
            "time_format": settings.time_format,
            "key": self.part_names[len(self.preset.key) if self.preset else 0 :],
            "keys_per_topic": settings.input_regex if merges_topics(settings.input_regex) else self.per_topic,
            "preset": settings.preset,
            "format": settings.format,
            "time": self.time.name if self.time else None,
            "fold_case": settings.fold_case,
            "hash_keys": settings.hash_keys,
            "mode": settings.mode.value,
            "ignore": list(map(str, self.ignore)) if self.changes or self.whole or self._ignores_in_key else [],
            "compare": list(map(str, self.compare)) if self.changes else [],
            "tolerance": self.tolerances.stored,
        } | {name: value for name, value in optional.items() if value}

    def key_scopes(self, records: Records) -> list[str]:
        """Where keys count per topic: the name that each record's key begins with."""
        scopes = {topic: merged_name(self.settings.input_regex, topic) for topic in records.topic_names}
        return list(map(scopes.__getitem__, records.topics))

    def folds(self, part: Part) -> bool:
        return self.settings.fold_case and part is not TOPIC  # `Orders` and `orders` are two topics.

    def remove_ignored(self, documents: list[Any]) -> None:
        """Take out what makes no difference: the ignored fields, and among several formats how each spells a value."""
        for path in (*self.ignore, *(self.preset.ignore if self.preset else ())):
            path.remove_all(documents)
        if self.preset and self.preset.remove_volatile:
            self.preset.remove_volatile(documents)
        if self.mixed:
            documents[:] = map(common_form, documents)

    def fold_key_fields(self, documents: list[Any]) -> None:
        for path in self.folded_fields:
            path.change_all(documents, fold)

    def _refuse_conflicts(self, own_parts: list[Part]) -> None:
        settings = self.settings
        if self.table and settings.preset:
            raise SettingsError(f"--preset {settings.preset} reads events, not {settings.format} rows. Use --key.")
        if not self.raw:
            return
        needs = [f"--key {part.name}" for part in own_parts if part.needs_payload and part is not WHOLE_PAYLOAD]
        needs += [f"--time {self.time.name}"] if self.time and self.time.needs_payload else []
        needs += [f"--keep {settings.keep}"] if self.rank and self.rank.needs_payload else []
        needs += [f"--{name}" for name in ("only", "ignore", "compare", "tolerance") if getattr(settings, name)]
        needs += ["--preset debezium"] if settings.preset == "debezium" else []
        if needs:
            raise SettingsError(
                f"{needs[0]} looks inside the payload, which --format raw leaves unparsed. Give the payload's format, "
                "or use only header:NAME, record:key and the other record: parts."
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
    """Return the paths sorted and without repeats, so that reordering the flags changes no stored digest."""
    return sorted({parse_field(text, flag, table=table) for text in texts}, key=str)
