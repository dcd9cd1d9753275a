"""The settings of a pipeline, applied to a batch of records."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity import keys as encoding
from firstseen.identity.comparison import Readings, fingerprints_of, fingerprints_of_bytes, guarded, select
from firstseen.identity.key_function import KeyFunction, call_key_function
from firstseen.identity.keys import Column
from firstseen.identity.oddities import HUGE_VALUE_BYTES
from firstseen.identity.parts import TOPIC, WHOLE_PAYLOAD, Part, parse_field, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.payloads import JsonParser, MsgpackParser, Parser
from firstseen.identity.placeholders import EMPTY_CELL, Placeholders, fill_empty_cells
from firstseen.identity.presets import preset_named
from firstseen.identity.ranks import ranks_by_time, ranks_by_value
from firstseen.identity.structs import StructDecoder, Structs
from firstseen.identity.times import kafka_times, payload_times
from firstseen.identity.tolerances import Tolerances
from firstseen.identity.unseen import UnseenFields
from firstseen.identity.values import MISSING, digest
from firstseen.model.records import Identities, Rank, Records
from firstseen.settings.model import Settings
from firstseen.settings.values import PLACEHOLDERS

KEY_VERSION = 2
"""Version 2 brought placeholders, NaN in JSON, dates that are numbers, and fixes to both presets and to Avro."""

_FUNCTION = "the key function"
_AMBIGUOUS_TIME = (
    "--time holds numbers such as 46082.375, which are read as a spreadsheet's dates. If they are, say so with "
    "--time-format days. If they are seconds, give --time-format epoch."
)
_ParseAgain = Callable[[Sequence[int]], list[Any]]


class Identity:
    """Finds each record's key, time and compared content. Raises SettingsError for settings that cannot work.

    A key's parts are, in order: the topic where keys count per topic, the preset's, --key's, the key function's, and
    the content's digest where one of those is a placeholder.

    `key_version=1` gives the keys, times and `key_settings` of release 0.1.0, to migrate stored state.
    `kafka_keys=False` says that the records come from files, which lack the Kafka keys that they once had.
    """

    def __init__(
        self,
        settings: Settings,
        key_function: KeyFunction | None = None,
        *,
        fingerprints: bool = True,
        key_version: int = KEY_VERSION,
        kafka_keys: bool = True,
    ) -> None:
        self._version = key_version
        self._placeholders = Placeholders(settings.placeholder)
        self._settings = settings
        self._function = key_function
        self._raw = settings.format == "raw"
        self._table = table = settings.format in ("csv", "tsv")
        self._changes = settings.mode.compares_readings
        self._per_topic = bool(settings.input_regex) or "{topic}" in (settings.output or "")
        self._preset = preset = (
            preset_named(settings.preset, key_version=key_version, kafka_keys=kafka_keys) if settings.preset else None
        )

        own_parts = [parse_part(text, "--key", table=table) for text in settings.key]
        self._time = parse_part(settings.time, "--time", table=table) if settings.time is not None else None
        self._rank = parse_part(settings.keep_path, "--keep", table=table) if settings.keep_path else None
        self._ignore = _fields(settings.ignore, "--ignore", table)
        self._compare = _fields(settings.compare, "--compare", table)
        self._tolerances = Tolerances(settings.tolerance, table=table)
        self._parts = [*(preset.key if preset else ()), *own_parts] or ([] if key_function else [WHOLE_PAYLOAD])
        self._whole = WHOLE_PAYLOAD in self._parts
        self._refuse_conflicts(own_parts)
        self._refuse_unused()
        self._readings = Readings(self._tolerances, self._compared_paths, numeric_text=table)
        # Records whose key is their whole payload cannot conflict, and mode `changes` has no conflicts.
        self._fingerprints = fingerprints and not self._changes and not self._whole

        sources = [*self._parts, *filter(None, [self._time, self._rank])]
        readers = [part for part in sources if part.needs_payload]
        compares_fields = self._fingerprints and bool(self._ignore or self._compare or settings.proto)
        self._looks_inside = bool(preset or readers or self._changes or self._ignore or self._compare or settings.proto)
        self._parses = bool(preset) or (not self._raw and (bool(readers) or self._changes or compares_fields))
        self._parser = self._choose_parser(readers)
        named = dict.fromkeys(self._tolerances.fields, "--tolerance") | dict.fromkeys(self._compare, "--compare")
        self._unseen = UnseenFields(named if self._changes or self._fingerprints else {})

    @property
    def _compared_paths(self) -> Sequence[Path]:
        return self._compare or (self._preset.compare if self._preset else ())

    def _refuse_unused(self) -> None:
        if self._compare and self._whole and not self._changes:
            raise SettingsError(
                "--compare chooses what records with one key are compared by, but the key is the whole payload. "
                "To keep one record for each value of those fields, give them with --key."
            )
        if (
            self._parts == [WHOLE_PAYLOAD]
            and not self._function
            and self._settings.placeholder not in (PLACEHOLDERS, ())
        ):
            raise SettingsError("--placeholder is for key parts, but the key is the whole payload. Add --key.")
        for flag, paths in (("--compare", self._compare), ("--tolerance", list(self._tolerances.fields))):
            for path, ignored in product(paths, self._ignore):
                if path.steps[: len(ignored.steps)] == ignored.steps:
                    raise SettingsError(f"{flag} names {path}, which --ignore {ignored} leaves out. Keep one of them.")
        for path in self._tolerances.fields if self._compared_paths else ():
            if not any(map(path.overlaps, self._compared_paths)):
                raise SettingsError(f"--tolerance names {path}, which is not compared. Add it with --compare.")

    def _refuse_conflicts(self, own_parts: list[Part]) -> None:
        settings = self._settings
        if self._table and settings.preset:
            raise SettingsError(f"--preset {settings.preset} reads events, not {settings.format} rows. Use --key.")
        if not self._raw:
            return
        needs = [f"--key {part.name}" for part in own_parts if part.needs_payload and part is not WHOLE_PAYLOAD]
        needs += [f"--time {self._time.name}"] if self._time and self._time.needs_payload else []
        needs += [f"--keep {settings.keep}"] if self._rank and self._rank.needs_payload else []
        needs += [f"--{name}" for name in ("ignore", "compare", "tolerance") if getattr(settings, name)]
        needs += ["--preset debezium"] if settings.preset == "debezium" else []
        if needs:
            raise SettingsError(
                f"{needs[0]} looks inside the payload, which --format raw leaves unparsed. Give the payload's format, "
                "or use only header:NAME, record:key, record:value and record:topic."
            )

    def _choose_parser(self, readers: list[Part]) -> Parser:
        if not (self._parses or self._function):
            return Parser()
        members = [part.path.steps[0] if part.path else None for part in readers]
        names = [name for name in members if isinstance(name, str)]
        if self._settings.format != "json" or self._preset or self._function or names != members:
            return self._whole_parser
        nan = self._version > 1
        if not (self._fingerprints or self._changes):
            return JsonParser(names, nan=nan)
        return JsonParser(struct_decoder=None if self._compare or self._tolerances else StructDecoder(), nan=nan)

    @cached_property
    def _whole_parser(self) -> Parser:
        """The parser that leaves nothing out, whatever the key needs."""
        settings = self._settings
        if self._raw or self._table:
            return Parser()
        if settings.format == "json":
            return JsonParser(nan=self._version > 1)
        if settings.format == "msgpack":
            return MsgpackParser()
        if not (self._looks_inside or self._function):  # No schema is fetched for a payload that nothing reads.
            return Parser()
        if settings.proto and settings.message:
            try:
                from firstseen.identity.proto_file import ProtoFileParser
            except ImportError:
                raise SettingsError("--proto needs an extra. Run: pip install 'firstseen[protobuf]'") from None
            return ProtoFileParser(settings.proto, settings.message)
        from firstseen.identity.registry import registry_parser

        return registry_parser(settings.format, settings.schema_registry, self._version)

    @property
    def key_names(self) -> str:
        """The key's parts, for messages."""
        return ", ".join(self._part_names)

    @property
    def _part_names(self) -> list[str]:
        return [part.name for part in self._parts] + ([_FUNCTION] if self._function else [])

    @property
    def key_settings(self) -> dict[str, Any]:
        """The settings that stored keys, times and readings depend on, however they were spelled.

        Those of version 1 have no `key_version`. `settings_of` turns them back into settings.
        """
        settings = self._settings
        newer = {
            "key_version": self._version,
            "placeholders": self._placeholders.texts,
            "time_format": settings.time_format,
        }
        return (newer if self._version > 1 else {}) | {
            "key": self._part_names[len(self._preset.key) if self._preset else 0 :],
            "keys_per_topic": self._per_topic,
            "preset": settings.preset,
            "format": settings.format,
            "time": self._time.name if self._time else None,
            "fold_case": settings.fold_case,
            "hash_keys": settings.hash_keys,
            "mode": settings.mode.value,
            "ignore": list(map(str, self._ignore)) if self._changes or self._whole else [],
            "compare": list(map(str, self._compare)) if self._changes else [],
            "tolerance": self._tolerances.stored,
        }

    @property
    def differs_from_version_1(self) -> bool:
        """Whether some record may have another key or time than version 1 gives it under these settings."""
        if self._time or self._preset or self._function or (self._parses and not self._table):
            return True
        named = [part for part in self._parts if part is not WHOLE_PAYLOAD and part is not TOPIC]
        return bool(named) and (bool(self._placeholders.texts) or (self._table and len(named) > 1))

    def identify(self, records: Records) -> Identities:
        """Identify a batch. A bad record never raises. Raises Unavailable while the Schema Registry is down."""
        if self._table:
            raise SettingsError(f"--format {self._settings.format} is for files, with `firstseen pipe`.")
        if not records:
            return Identities([], [], [])
        oddities: Counter[str] = Counter()
        documents = None
        if self._parses:
            documents = self._parse(records, oddities)
        elif self._function and self._fingerprints and not self._raw:
            documents = self._parse(records, Counter())  # For fingerprints: the function may never look.
        counted = Counter[str]() if self._parses else oddities
        return self._identify(
            records, documents, lambda indexes: self._parse_whole(records.take(indexes), counted), oddities
        )

    def identify_parsed(self, documents: Sequence[dict[str, str] | None], records: Records) -> Identities:
        """Identify rows of a table: text by column name, or None for an unreadable row. They stay unchanged."""
        if not records:
            return Identities([], [], [])

        def copy(indexes: Sequence[int]) -> list[Any]:
            return [MISSING if row is None else dict(row) for row in map(documents.__getitem__, indexes)]

        oddities = Counter("unparsable" for row in documents if row is None)
        return self._identify(records, copy(range(len(documents))), copy, oddities)

    def documents(self, records: Records) -> list[Any]:
        """Parse a batch as the key's parts see it. MISSING stands for a payload that does not parse."""
        documents = self._parse(records, Counter())
        return documents.as_dicts() if isinstance(documents, Structs) else documents

    def _parse(self, records: Records, oddities: Counter[str]) -> list[Any]:
        if self._preset:
            return self._preset.parse_all(self._parser, records, oddities)
        return self._parser.parse_all(records, oddities)

    def _parse_whole(self, records: Records, oddities: Counter[str]) -> list[Any]:
        if self._preset:
            return self._parse(records, oddities)
        return self._whole_parser.parse_all(records, oddities)

    def _identify(
        self, records: Records, documents: list[Any] | None, parse_again: _ParseAgain, oddities: Counter[str]
    ) -> Identities:
        values = records.values
        parsed = documents is not None
        documents = documents or [MISSING] * len(values)
        if records.longest > HUGE_VALUE_BYTES:
            oddities.update("huge_value" for value in values if value and len(value) > HUGE_VALUE_BYTES)

        time_values = self._time.read(records, documents) if self._time else []
        if self._time:
            time_format = self._settings.time_format
            times = payload_times(time_values, records.timestamps, values, oddities, time_format, self._version)
        else:
            times = kafka_times(records.timestamps)
        ranks = self._ranks(records, documents, times, time_values, oddities)
        keys = self._keys_then_ignore(records, documents, parse_again, oddities)
        found = Identities(keys, times, [0] * len(values), oddities=oddities, time_values=time_values, ranks=ranks)
        if self._unseen.flags:
            unseen = self._unseen.look(documents)
            meanwhile = " Until a record has it, a change in any other field counts too." * self._may_miss_changes
            found.warnings = {subject: warning + meanwhile for subject, warning in unseen.items()}
        if "ambiguous_time" in oddities:
            found.warnings["--time"] = _AMBIGUOUS_TIME

        if self._changes:
            readings = self._readings.of(self._compared(documents, oddities), values)
            if self._may_miss_changes:
                readings = guarded(readings, self._uncompared(parse_again(range(len(values)))))
            found.readings = [
                None if key is None or value is None else reading for key, value, reading in zip(keys, values, readings)
            ]
            return found
        if not all(values):
            if self._preset and self._preset.keys_null_values:
                values = [b"" if key and value is None else value for key, value in zip(keys, values)]
            found.keys = [None if value is None else key for key, value in zip(keys, values)]
        if self._fingerprints:
            found.fingerprints = (
                fingerprints_of(self._compared(documents, oddities), values)
                if parsed
                else fingerprints_of_bytes(values)
            )
        return found

    def _ranks(
        self, records: Records, documents: list[Any], times: list[int], time_values: list[Any], oddities: Counter[str]
    ) -> list[Rank]:
        keep, time_format = self._settings.keep, self._settings.time_format
        if self._rank:
            return ranks_by_value(self._rank.read(records, documents), keep.startswith("max"), time_format, oddities)
        return ranks_by_time(times, time_values, time_format) if keep == "last" else []

    def _keys_then_ignore(
        self, records: Records, documents: list[Any], parse_again: _ParseAgain, oddities: Counter[str]
    ) -> Column:
        """Return the keys, and leave the documents without their ignored fields, which a key part may still name."""
        settings = self._settings
        named = [part for part in self._parts if part is not WHOLE_PAYLOAD]
        values = [part.read(records, documents) for part in named]
        columns = [encoding.encode_parts(each, self._folds(part), oddities) for part, each in zip(named, values)]
        vague = self._with_placeholders(records, named, values, columns) if self._version > 1 else set()
        self._remove_ignored(documents)
        if self._whole:
            if self._raw:
                whole = encoding.encode_raw_values(records.values, settings.fold_case)
            else:
                whole = encoding.encode_documents(documents, settings.fold_case)
            rest = iter(columns)
            columns = [whole if part is WHOLE_PAYLOAD else next(rest) for part in self._parts]
        if self._function:
            returned = call_key_function(
                self._function,
                records,
                lambda index: parse_again([index])[0],
                fold_case=settings.fold_case,
                tombstones=self._changes,
            )
            if self._version > 1:
                vague.update(self._placeholders.find_in_joined(returned))
            columns.append(returned)
        if self._per_topic:
            columns.insert(0, encoding.encode_parts(records.topics, False, oddities))
        if vague and not self._whole:
            columns[-1] = self._with_content(columns, vague, records, parse_again, oddities)
        return encoding.join_parts(columns, settings.hash_keys, oddities)

    def _with_placeholders(
        self, records: Records, parts: list[Part], values: list[list[Any]], columns: list[Column]
    ) -> set[int]:
        """Return the indexes of the records whose key parts do not prove them the same as any other."""
        vague = set(fill_empty_cells(columns, values) if self._table else ())
        for part, each, column in zip(parts, values, columns):
            if part is not TOPIC:
                vague.update(self._placeholders.find(column))
            if part.gathers:
                vague.update(self._placeholders.find_within(each, self._settings.fold_case))
        if parts and not (self._preset or self._function) and all(part.needs_payload for part in parts):
            vague.update(self._parser.unset(records, [part.path for part in parts], columns[0]))
        return vague

    def _with_content(
        self, columns: list[Column], vague: set[int], records: Records, parse_again: _ParseAgain, oddities: Counter[str]
    ) -> Column:
        """Return the last column, with the content's digest added as one more part of these records' keys."""
        last, fold_case = list(columns[-1]), self._settings.fold_case
        indexes = [at for at in vague if records.values[at] is not None and all(column[at] for column in columns)]
        if not indexes:
            return last
        counted = oddities.copy()
        documents = parse_again(indexes)
        oddities &= counted  # A payload is not odd for having been parsed on this account.
        self._remove_ignored(documents)
        for index, document, content in zip(indexes, documents, encoding.encode_documents(documents, fold_case)):
            if document is MISSING or content is None:
                content = encoding.DIGEST + digest(b"r" + (records.values[index] or b""))
            last[index] = encoding.SEPARATOR.join((last[index] or b"", content))
        oddities["placeholder_key"] += len(indexes)
        return last

    def _remove_ignored(self, documents: list[Any]) -> None:
        for path in (*self._ignore, *(self._preset.ignore if self._preset else ())):
            path.remove_all(documents)
        if self._preset and self._preset.remove_volatile:
            self._preset.remove_volatile(documents)

    def _folds(self, part: Part) -> bool:
        return self._settings.fold_case and part is not TOPIC  # `Orders` and `orders` are two topics.

    def _compared(self, documents: list[Any], oddities: Counter[str]) -> list[Any]:
        return select(documents, self._compared_paths, oddities)

    @property
    def _may_miss_changes(self) -> bool:
        """Whether an unseen field, if its name is a slip, would let a change of the field that was meant be dropped."""
        tolerances = self._tolerances
        some_compared = any(path not in self._unseen.flags for path in self._compare)
        return (
            self._changes
            and self._version > 1
            and any(
                some_compared if flag == "--compare" else tolerances.fields[path] < tolerances.general
                for path, flag in self._unseen.flags.items()
            )
        )

    def _uncompared(self, documents: list[Any]) -> list[Any]:
        self._remove_ignored(documents)
        for path in (*self._compare, *self._tolerances.fields):
            path.remove_all(documents)
        return documents

    def why_no_key(self, records: Records, index: int) -> str:
        """Say why this record has no usable key, and what to do, as sentences without the last full stop."""
        record = records.take([index])
        if self._parses and (value := record.values[0]) is not None and self.documents(record)[0] is MISSING:
            return self._parser.for_topic(record.topics[0]).why_unparsable(value, record.headers[0])
        if self._preset and len(self._parts) == len(self._preset.key):
            return self._preset.without_key
        return "If that is a surprise, check --key"

    def unchanged(self, kept: bytes, new: bytes) -> bool:
        """Whether two readings whose bytes differ are still the same within --tolerance."""
        return self._readings.unchanged(kept, new)

    def keys_for(self, texts: Sequence[str]) -> list[bytes]:
        """Return the keys that typed parts may mean. One text may also be a whole key, as `describe_key` shows it.

        Where keys count per topic the topic comes first, and may be left out for the topics of --input.
        Raises SettingsError if no key has that many parts.
        """
        spellings = [list(texts)]
        found: Column = []
        if len(texts) == 1:
            spellings.append(texts[0].split(encoding.SHOWN_SEPARATOR))
            found.append(encoding.shown_digest(texts[0]))
        if self._per_topic:
            spellings += [[topic, *typed] for typed in spellings for topic in self._settings.input]
        parts: list[Part | None] = [TOPIC, *self._parts] if self._per_topic else [*self._parts]
        fitting = [typed for typed in spellings if self._fits(typed, len(parts))]
        if not fitting and not any(found):
            names = ", ".join([TOPIC.name] * self._per_topic + self._part_names)
            raise SettingsError(f"This pipeline's key is made of: {names}. Give one value for each, in that order.")
        for typed in fitting:
            rows = list(product(*map(self._encodings_of, typed, parts + [None] * len(typed))))
            if rows:
                found += encoding.join_parts(list(map(list, zip(*rows))), self._settings.hash_keys, Counter())
        return list(dict.fromkeys(filter(None, found)))

    def _fits(self, typed: list[str], count: int) -> bool:
        if self._function:
            return len(typed) > count
        with_content = len(typed) == count + 1 and encoding.shown_digest(typed[-1]) is not None
        return len(typed) == count or with_content

    def _encodings_of(self, text: str, part: Part | None) -> list[bytes]:
        fold_case = self._folds(part) if part else self._settings.fold_case
        if self._table and not text:
            return [EMPTY_CELL]
        values = encoding.values_of_text(text)
        if part is not WHOLE_PAYLOAD:
            encoded = encoding.encode_parts(values, fold_case, Counter())
        elif self._raw:
            encoded = encoding.encode_raw_values([text.encode(errors="surrogateescape")], fold_case)
        else:
            for path in self._ignore:
                path.remove_all(values)
            encoded = encoding.encode_documents(values, fold_case)
        return list(filter(None, [*encoded, encoding.shown_digest(text)]))


def settings_of(key_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for Settings that stored `key_settings` stand for, without any key function."""
    given = {name: value for name, value in key_settings.items() if name in Settings.model_fields and value}
    given["key"] = [part for part in key_settings["key"] if part != _FUNCTION]
    if "placeholders" in key_settings:
        given["placeholder"] = key_settings["placeholders"]
    return given


def _fields(texts: Sequence[str], flag: str, table: bool) -> list[Path]:
    """Their order and their repeats mean nothing, so neither may reach a stored reading."""
    return sorted({parse_field(text, flag, table=table) for text in texts}, key=str)
