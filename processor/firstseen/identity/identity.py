"""Finding the key, the time and the fingerprint of each record in a batch."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity.columns import Columns
from firstseen.identity.comparison import Readings, fingerprints_of, fingerprints_of_bytes, guarded, select
from firstseen.identity.formats import parser_for
from firstseen.identity.key_columns import ParseAgain, keys_then_ignore
from firstseen.identity.key_function import KeyFunction
from firstseen.identity.oddities import HUGE_VALUE_BYTES
from firstseen.identity.parts import Part
from firstseen.identity.payloads import JsonParser, Members, Parser
from firstseen.identity.ranks import is_absent, ranks_by_time, ranks_by_value, read_rank
from firstseen.identity.rules import KEY_FUNCTION, Rules
from firstseen.identity.structs import StructDecoder, Structs
from firstseen.identity.times import kafka_times
from firstseen.identity.typed_keys import keys_for
from firstseen.identity.unseen import UnseenFields
from firstseen.identity.values import MISSING
from firstseen.model.records import Identities, Rank, Records
from firstseen.settings.model import Settings
from firstseen.times import parse_time

_SKIMMED = ("json", "avro", "protobuf")
_AMBIGUOUS_TIME = (
    "--time holds numbers such as 46082.375, which are read as a spreadsheet's dates. If they are, say so with "
    "--time-format days. If they are seconds, give --time-format epoch."
)


class Identity:
    """Finds each record's key, time and compared content. Raises SettingsError for settings that cannot work.

    `kafka_keys=False` says that the records come from files, which lack the Kafka keys that they once had.
    """

    def __init__(
        self,
        settings: Settings,
        key_function: KeyFunction | None = None,
        *,
        fingerprints: bool = True,
        kafka_keys: bool = True,
        rules_class: type[Rules] = Rules,
    ) -> None:
        self.rules = rules = rules_class(settings, key_function, kafka_keys)
        self.respell: Callable[[str, list[Any], Records], list[Any]] | None = None
        """Set for files. It rewrites the values of `--time` or `--keep` in a form that can be read, or raises."""
        self._readings = Readings(rules.tolerances, rules.compared_paths, numeric_text=rules.table)
        # Records whose key is their whole payload cannot conflict, and mode `changes` has no conflicts.
        self._fingerprints = fingerprints and not rules.changes and not rules.whole

        readers, compares_fields = rules.payload_parts, self._fingerprints and rules.compares_fields
        self._parses = bool(rules.preset or rules.only) or (
            not rules.raw and (bool(readers) or rules.changes or compares_fields)
        )
        members = self._members_read()
        is_json = settings.format == "json"
        self._parser = self._choose_parser(members if is_json else None)
        self._skim: Callable[[Records, Counter[str]], list[Any]] | None = None
        """A quicker parse, which gives only the key's and the time's fields. It serves `by_bytes`."""
        if members and self._fingerprints and settings.format in _SKIMMED and not (rules.ignore or rules.compare):
            self._skim = JsonParser(members).parse_all if is_json else partial(self._parser.skim_all, members=members)
        named = dict.fromkeys(rules.tolerances.fields, "--tolerance") | dict.fromkeys(rules.compare, "--compare")
        self._unseen = UnseenFields(named if rules.changes or self._fingerprints else {})

    def _choose_parser(self, json_members: Members) -> Parser:
        if not (self._parses or self.rules.function):
            return Parser()
        if json_members is None:
            return self._whole_parser
        if not (self._fingerprints or self.rules.changes):
            return JsonParser(json_members)
        needs_dicts = self.rules.compare or self.rules.tolerances or self.rules.folded_fields
        return JsonParser(struct_decoder=None if needs_dicts else StructDecoder())

    def _members_read(self) -> Members:
        """The top-level members that the key and the time are in, unless they need the whole payload."""
        rules = self.rules
        firsts = [part.path.steps[0] if part.path else None for part in rules.payload_parts]
        names = [name for name in firsts if isinstance(name, str)]
        return None if rules.preset or rules.function or rules.only or names != firsts else frozenset(names)

    @property
    def can_go_by_bytes(self) -> bool:
        """Whether `identify` takes `by_bytes`."""
        return self._skim is not None

    @cached_property
    def _whole_parser(self) -> Parser:
        """The parser that leaves nothing out, whatever the key needs."""
        rules = self.rules
        # No schema is fetched for a payload that nothing reads.
        if rules.raw or rules.table or (rules.settings.registry_formats and not rules.looks_inside):
            return Parser()
        return parser_for(rules.settings, name_types=bool(rules.type_name))

    @property
    def key_function(self) -> KeyFunction | None:
        return self.rules.function

    @property
    def key_names(self) -> str:
        """The key's parts, for messages."""
        return ", ".join(self.rules.part_names)

    @property
    def key_settings(self) -> dict[str, Any]:
        """What stored keys, times and readings depend on. `settings_of` turns it back into settings."""
        return self.rules.key_settings

    def identify(self, records: Records, *, by_bytes: bool = False) -> Identities:
        """Identify a batch. A bad record never raises. Raises Unavailable while the Schema Registry is down.

        With `by_bytes`, a fingerprint is made from the payload's bytes and not from its parsed value. That is quicker,
        but two spellings of one value then have different fingerprints.
        """
        if self.rules.table:
            raise SettingsError(f"--format {self.rules.settings.format} is for files, with `firstseen pipe`.")
        if not records:
            return Identities([], [], [])
        oddities: Counter[str] = Counter()
        documents = None
        if by_bytes:
            assert self._skim
            documents = self._skim(records, oddities)
        elif self._parses:
            documents = self._parse(records, oddities)
        elif self.rules.function and self._fingerprints and not self.rules.raw:
            documents = self._parse(records, Counter())  # Only for the fingerprints, so nothing counts as odd.
        counted = Counter[str]() if self._parses else oddities
        return self._identify(
            records, documents, lambda indexes: self._parse_whole(records.take(indexes), counted), oddities, by_bytes
        )

    def identify_parsed(
        self, documents: Sequence[Any], records: Records, fingerprints: Callable[[], list[int]] | None = None
    ) -> Identities:
        """Identify rows of a table: `Columns`, or dicts with None for an unreadable row. They stay unchanged.

        A caller that stores no fingerprints may have a quicker way to make them.
        """
        if not records:
            return Identities([], [], [])

        def copy(indexes: Sequence[int]) -> list[Any]:
            return [MISSING if row is None else dict(row) for row in map(documents.__getitem__, indexes)]

        if isinstance(documents, Columns):
            return self._identify(records, documents.copy(), copy, Counter(), fingerprints=fingerprints)
        oddities = Counter("unparsable" for row in documents if row is None)
        return self._identify(records, copy(range(len(documents))), copy, oddities, fingerprints=fingerprints)

    def fingerprints_of_values(self, values: list[Any]) -> list[int]:
        """Where `can_go_by_bytes`: the fingerprints that these payloads would get without `by_bytes`, and no more."""
        documents = self._parse(Records(values, headers=[None] * len(values)), Counter())
        self.rules.fold_key_fields(documents)
        return fingerprints_of(documents, values)

    def documents(self, records: Records) -> list[Any]:
        """Parse a batch as the key's parts see it. MISSING stands for a payload that does not parse."""
        documents = self._parse(records, Counter())
        return documents.as_dicts() if isinstance(documents, Structs) else documents

    def _parse(self, records: Records, oddities: Counter[str]) -> list[Any]:
        return self.rules.parse_all(self._parser, records, oddities)

    def _parse_whole(self, records: Records, oddities: Counter[str]) -> list[Any]:
        return self.rules.parse_all(self._whole_parser, records, oddities)

    def _identify(
        self,
        records: Records,
        documents: list[Any] | None,
        parse_again: ParseAgain,
        oddities: Counter[str],
        by_bytes: bool = False,
        fingerprints: Callable[[], list[int]] | None = None,
    ) -> Identities:
        by_value = documents is not None and not by_bytes
        documents = documents or [MISSING] * len(records)
        # Also those that --only leaves out: such a change always passes, and may undo the later ones of its row.
        changes = self.rules.preset.describe_changes(documents) if self.rules.preset else ()
        excluded: Collection[int] = ()
        unjudged: Collection[int] = ()
        if self.rules.only:
            records, documents, excluded, unjudged = self.rules.only.pick(records, list(documents))
        values = records.values
        if records.longest > HUGE_VALUE_BYTES:
            oddities.update("huge_value" for value in values if value and len(value) > HUGE_VALUE_BYTES)

        time_values = self._deciding("--time", self.rules.time, records, documents) if self.rules.time else []
        times = self.rules.times(time_values, records, oddities) if self.rules.time else kafka_times(records.timestamps)
        ranks, unreadable = self._ranks(records, documents, times, time_values, oddities)
        keys = keys_then_ignore(
            self.rules, self._parser, records, documents, parse_again, oddities, unreadable, unjudged
        )
        found = Identities(keys, times, [0] * len(values), oddities=oddities, time_values=time_values, ranks=ranks)
        found.changes, found.excluded = changes, excluded
        if self._unseen.flags:
            unseen = self._unseen.look(documents)
            meanwhile = " Until a record has it, a change in any other field counts too." * self._may_miss_changes
            found.warnings = {subject: warning + meanwhile for subject, warning in unseen.items()}
        found.warnings |= self._parser.warnings() | (self.rules.only.warnings() if self.rules.only else {})
        if "ambiguous_time" in oddities:
            found.warnings["--time"] = _AMBIGUOUS_TIME

        if self.rules.changes:
            readings = self._readings.of(self._compared(documents, oddities), values)
            if self._may_miss_changes:
                readings = guarded(readings, self._uncompared(parse_again(range(len(values)))))
            found.readings = list(readings)
            if not (all(keys) and all(values)):
                columns = zip(keys, values, readings)
                found.readings = [None if key is None or value is None else each for key, value, each in columns]
            return found
        if not all(values):
            if self.rules.preset and self.rules.preset.keys_null_values:
                values = [b"" if key and value is None else value for key, value in zip(keys, values)]
            found.keys = [None if value is None else key for key, value in zip(keys, values)]
        if self._fingerprints and fingerprints:
            found.fingerprints = fingerprints()
        elif self._fingerprints and by_value:
            self.rules.fold_key_fields(documents)
            found.fingerprints = fingerprints_of(self._compared(documents, oddities), values)
        elif self._fingerprints:
            payloads = self.rules.payload_bytes(records) if self.rules.settings.registry_formats else values
            found.fingerprints = fingerprints_of_bytes(payloads)
        return found

    def _deciding(self, flag: str, part: Part, records: Records, documents: list[Any]) -> list[Any]:
        values = part.read(records, documents)
        return self.respell(flag, values, records) if self.respell else values

    def _ranks(
        self, records: Records, documents: list[Any], times: list[int], time_values: list[Any], oddities: Counter[str]
    ) -> tuple[list[Rank], list[int]]:
        """Also return the records whose value cannot be read. None of them may beat a copy, or lose to one."""
        settings = self.rules.settings
        read: Sequence[Rank | None] = ()
        if self.rules.rank:
            values = self._deciding("--keep", self.rules.rank, records, documents)
            surely_time = bool(settings.time_format and not settings.time)
            read = [read_rank(value, settings.time_format, surely_time=surely_time) for value in values]
            ranks = ranks_by_value(read, settings.keep.startswith("max"))
        elif settings.keep == "last":
            values, ranks = time_values, ranks_by_time(times, time_values, settings.time_format)
            if oddities["time_fallback"] and not self.respell:
                read = [parse_time(value, settings.time_format) for value in values]
        else:
            return [], []
        lacking = [index for index, each in enumerate(read) if each is None and records.values[index] is not None]
        unreadable = [index for index in lacking if not is_absent(values[index], self.rules.placeholders)]
        oddities += Counter(unreadable_rank=len(unreadable))
        if self.rules.rank:
            oddities += Counter(unranked=len(lacking) - len(unreadable))
        return ranks, unreadable

    def _compared(self, documents: list[Any], oddities: Counter[str]) -> list[Any]:
        return select(documents, self.rules.compared_paths, self.rules.type_name, oddities)

    @property
    def _may_miss_changes(self) -> bool:
        """Whether a real change could be dropped if the name of a field that is still unseen is a typo."""
        tolerances = self.rules.tolerances
        some_compared = any(path not in self._unseen.flags for path in self.rules.compare)
        return (
            self.rules.changes
            and self.rules.guards_readings
            and any(
                some_compared if flag == "--compare" else tolerances.fields[path] < tolerances.general
                for path, flag in self._unseen.flags.items()
            )
        )

    def _uncompared(self, documents: list[Any]) -> list[Any]:
        self.rules.remove_ignored(documents)
        for path in (*self.rules.compare, *self.rules.tolerances.fields):
            path.remove_all(documents)
        return documents

    def why_no_key(self, records: Records, index: int) -> str:
        """Say why this record has no usable key, and what to do, as sentences without the last full stop."""
        record = records.take([index])
        if self._parses and (value := record.values[0]) is not None and self.documents(record)[0] is MISSING:
            return self._parser.for_topic(record.topics[0]).why_unparsable(value, record.headers[0])
        if self.rules.preset and len(self.rules.parts) == len(self.rules.preset.key):
            return self.rules.preset.without_key
        return "If that is a surprise, check --key"

    def unchanged(self, kept: bytes, new: bytes) -> bool:
        """Whether two readings whose bytes differ are still the same within --tolerance."""
        return self._readings.unchanged(kept, new)

    def keys_for(self, texts: Sequence[str]) -> list[bytes]:
        """Return the stored keys that a user's values may mean. Raises SettingsError for a wrong number of parts."""
        return keys_for(self.rules, texts)


def settings_of(key_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for Settings that stored `key_settings` stand for, without any key function."""
    given = {name: value for name, value in key_settings.items() if name in Settings.model_fields and value}
    given["key"] = [part for part in key_settings["key"] if part != KEY_FUNCTION]
    if "placeholders" in key_settings:
        given["placeholder"] = key_settings["placeholders"]
    return given
