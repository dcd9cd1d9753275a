"""Every setting, once. The flags, the variables, the file's names and the reference page all come from here."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from firstseen.model.stores import STORES
from firstseen.settings import values
from firstseen.settings.modes import Mode
from firstseen.settings.properties import check_properties
from firstseen.settings.sizes import memory_size
from firstseen.settings.topic_names import output_name
from firstseen.times import check_time_format

Topic = Annotated[str, AfterValidator(values.topic)]
Path = Annotated[str, AfterValidator(values.path)]
Paths = Annotated[tuple[Path, ...], BeforeValidator(values.several), Field(max_length=1000)]
_CHOICE = BeforeValidator(values.choice)

TOPICS = "Topics"
IDENTITY = "What makes records the same"
RULE = "What is kept"
DUPLICATES = "What happens to the rest"
RUNNING = "Running"
STORE = "Store"
SERVERS = "Servers"
OUTPUT = "Logs and metrics"


def _setting(default: object, group: str, metavar: str, description: str, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group, "metavar": metavar}, **limits)


class SettingFields(BaseModel):
    """Each setting, checked by itself. `Settings` adds the checks of settings against each other."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, validate_default=True, hide_input_in_errors=True, defer_build=True
    )

    name: Annotated[str, AfterValidator(values.name)] | None = _setting(
        None, TOPICS, "NAME",
        "The pipeline: its consumer group, internal topics and Redis namespace. By default the output's name with "
        "`-dedup` added. Picks one pipeline from a file that lists several.",
    )  # fmt: skip
    input: Annotated[tuple[str, ...], BeforeValidator(values.several), AfterValidator(values.topics)] = _setting(
        (), TOPICS, "TOPIC", "A topic to read."
    )
    input_regex: Annotated[str, AfterValidator(values.regex)] | None = _setting(
        None,
        TOPICS,
        "RE",
        "Read every topic that matches, new ones too. Keys then count per topic. Topics are merged where a group "
        "`(?P<topic>...)` finds the same text, which `{topic}` then stands for.",
    )
    output: Annotated[str, AfterValidator(values.output_topic)] | None = _setting(
        None, TOPICS, "TOPIC", "The topic for kept records. `{topic}` stands for the input's name."
    )

    key: Paths = _setting(
        (), IDENTITY, "PART",
        "A part of the key: a payload path such as `a.b[0]`, a column's name, `header:NAME`, `record:key`, "
        "`record:value`, `record:topic`, `record:partition` or `jmespath:EXPR`. `A || B` takes the first present.",
    )  # fmt: skip
    preset: Annotated[Literal["cloudevents", "debezium"] | None, _CHOICE] = _setting(
        None, IDENTITY, "", "A ready-made key for a well-known envelope."
    )
    only: Path | None = _setting(
        None, IDENTITY, "EXPR", "Judge only the records of which this JMESPath expression is true. The others pass."
    )
    format: Annotated[str, BeforeValidator(values.formats)] = _setting(
        "json", IDENTITY, "|".join(values.FORMATS),
        "How to read a payload. Give several while a topic moves from one to another. `csv` and `tsv` are for files.",
    )  # fmt: skip
    proto: Annotated[str, BeforeValidator(values.file)] | None = _setting(
        None, IDENTITY, "FILE",
        "Read payloads as Protobuf with no Schema Registry, by this `.proto` file or descriptor set.",
    )  # fmt: skip
    message: str | None = _setting(
        None, IDENTITY, "NAME",
        "With `--proto`: the message type of the payloads. With several formats: the full name of the Avro or Protobuf "
        "type that the other format's records stand for.",
    )  # fmt: skip
    time: Path | None = _setting(
        None, IDENTITY, "PATH",
        "Take the time from this field (ISO 8601, or epoch seconds, ms, µs or ns) instead of the Kafka timestamp.",
    )  # fmt: skip
    time_format: Annotated[str, AfterValidator(check_time_format)] | None = _setting(
        None, IDENTITY, "FORMAT",
        "How the time is spelled: a pattern such as `%d/%m/%Y %H:%M`, `days` for a spreadsheet's day numbers, or "
        "`epoch`.",
    )  # fmt: skip
    placeholder: Annotated[tuple[str, ...], BeforeValidator(values.placeholders), Field(max_length=100)] = _setting(
        values.PLACEHOLDERS, IDENTITY, "VALUE",
        "A key part that means no value, so that only records with the same content are copies. Replaces the list: "
        "`N/A`, `#N/A`, `NULL`, `None`, `undefined`, `unknown`, `\\N`, `-` and the nil UUID. `''` empties it.",
    )  # fmt: skip
    ignore: Paths = _setting((), IDENTITY, "PATH", "A field to leave out when payloads are compared.")
    compare: Paths = _setting((), IDENTITY, "PATH", "A field to compare, instead of the whole payload.")
    fold_case: bool = _setting(False, IDENTITY, "", "Trim and case-fold text in keys.")
    hash_keys: bool = _setting(False, IDENTITY, "", "Store only digests of keys, in Redis and in the journal.")

    mode: Annotated[Mode, _CHOICE] = _setting(
        "first", RULE, "",
        "`first` keeps a key's first record in each window. `changes` keeps a record whose value differs from its "
        "key's last kept one, and one a window as a heartbeat.",
    )  # fmt: skip
    window: Annotated[int, BeforeValidator(values.duration)] = _setting(
        "1h", RULE, "DURATION", "How near a kept record a copy is dropped: `500ms`, `90s`, `1d12h` or `forever`."
    )
    keep: Annotated[str, BeforeValidator(values.keep)] = _setting(
        "first", RULE, "WHICH",
        "Which of a key's copies is kept: `first`; `last`, by the time or else by its place; or the one with the "
        "greatest or least value of a field, as `max:PATH` or `min:PATH`. On a topic it needs `--hold`.",
    )  # fmt: skip
    hold: Annotated[int | None, BeforeValidator(values.hold)] = _setting(
        None, RULE, "DURATION",
        "With `--keep`: choose among the copies that reach one partition within this time of the first, such as "
        "`200ms`. Every record waits that long. At most `5s`.",
    )  # fmt: skip
    sliding: bool = _setting(False, RULE, "", "Keep a key again only after a whole window with no copy of it.")
    tolerance: Annotated[tuple[str, ...], BeforeValidator(values.tolerances), Field(max_length=1000)] = _setting(
        (), RULE, "[PATH=]X",
        "In mode `changes`, a number within X of the last kept one is unchanged. With a path, as in `temp=0.5`, it is "
        "for that field alone.",
    )  # fmt: skip

    on_duplicate: Annotated[Literal["drop", "tag", "token"], _CHOICE] = _setting(
        "drop",
        DUPLICATES,
        "",
        "Drop a duplicate, publish it tagged as one, or publish a small pointer to its original.",
    )
    on_conflict: Annotated[Literal["set-aside", "drop"] | None, _CHOICE] = _setting(
        None, DUPLICATES, "",
        "What to do with a conflict: a record with a kept record's key but other content. By default it is set aside "
        "in `firstseen.NAME.conflicts`, and a new pipeline refuses an input that is full of them.",
    )  # fmt: skip
    on_missing_key: Annotated[Literal["pass", "dead-letter", "stop"], _CHOICE] = _setting(
        "pass", DUPLICATES, "", "What to do with a record that has no usable key."
    )
    duplicates: Topic | None = _setting(
        None, DUPLICATES, "TOPIC", "Keep duplicates here, with headers that point to their originals."
    )
    conflicts: Topic | None = _setting(None, DUPLICATES, "TOPIC", "Set conflicts aside in this topic instead.")
    dead_letters: Topic | None = _setting(
        None,
        DUPLICATES,
        "TOPIC",
        "Keep here the records that the output would refuse. Without it, one stops the worker.",
    )

    start: Annotated[int | str | None, BeforeValidator(values.start)] = _setting(
        None, RUNNING, "WHEN",
        "Where a new pipeline begins: `earliest`, `latest`, a time, or `group:NAME` for where that consumer group "
        "stands. Needed when the output already holds records; otherwise `earliest`.",
    )  # fmt: skip
    warm_up: bool = _setting(
        False, RUNNING, "", "First learn the keys of the window before the start, without publishing it."
    )
    until_caught_up: bool = _setting(False, RUNNING, "", "Stop at the ends that the inputs had at the start.")
    workers: int = _setting(1, RUNNING, "N", "How many worker processes to run.", ge=1, le=256)
    instance_id: Annotated[str, AfterValidator(values.name)] | None = _setting(
        None, RUNNING, "ID",
        "Join the group as a static member, so that a quick restart moves no partitions. Each machine needs its own.",
    )  # fmt: skip

    store: Annotated[Literal["exact", "compact", "bloom"], _CHOICE] = _setting(
        "exact", STORE, "",
        "How Redis holds keys. `compact` keeps the same promise in less memory. `bloom` is smaller still, but can "
        "drop a unique record.",
    )  # fmt: skip
    grace: Annotated[int, BeforeValidator(values.grace)] = _setting(
        "2m", STORE, "DURATION", "How long keys outlive the window. Longer lag or downtime costs a restore."
    )
    redis_memory: Annotated[int | None, BeforeValidator(memory_size)] = _setting(
        None, STORE, "SIZE",
        "How much memory each Redis primary may use in all, such as `4gb`. Workers keep below this and `maxmemory`, "
        "or with neither, below 75% of the server's RAM.",
    )  # fmt: skip
    redis_never_evicts: bool = _setting(
        False, STORE, "",
        "Use a Redis that does not show its evictions, as where `INFO` is denied. Give it only if `maxmemory-policy` "
        "is `noeviction`, since an evicted key lets a duplicate through.",
    )  # fmt: skip
    expected_keys: int | None = _setting(
        None, STORE, "N", "For `bloom`: how many distinct keys one window holds.", ge=1, le=10**12
    )
    error_rate: float = _setting(
        1e-6, STORE, "RATE", "For `bloom`: the share of unique records that may be dropped.", ge=1e-15, le=0.5
    )

    brokers: Annotated[str, BeforeValidator(values.brokers)] = _setting(
        "localhost:9092", SERVERS, "HOST:PORT", "Kafka's bootstrap servers, with commas between."
    )
    redis: Annotated[SecretStr, AfterValidator(values.redis_url)] = _setting(
        "redis://localhost:6379", SERVERS, "URL",
        "A Redis server, or any node of a Cluster. `rediss://` is TLS, and `redis+sentinel://HOST:PORT,HOST:PORT/NAME` "
        "is Sentinel.",
    )  # fmt: skip
    schema_registry: Annotated[SecretStr, AfterValidator(values.http_url)] | None = _setting(
        None, SERVERS, "URL", "The Schema Registry, for the formats `avro`, `protobuf` and `json-schema`."
    )
    kafka: Annotated[dict[str, SecretStr], BeforeValidator(check_properties)] = _setting(
        {}, SERVERS, "NAME=VALUE", "A librdkafka property, as in kcat. One that would break the promise is refused."
    )
    oauth_callback: Annotated[str, AfterValidator(values.callback)] | None = _setting(
        None, SERVERS, "MODULE:FUNCTION", "The Python function that fetches OAUTHBEARER tokens."
    )

    metrics: Annotated[str, AfterValidator(values.listen_address)] | None = _setting(
        None, OUTPUT, "HOST:PORT", "Serve Prometheus metrics and health checks here."
    )
    log_format: Annotated[Literal["text", "json"], _CHOICE] = _setting(
        "text", OUTPUT, "", "Log for a person, or one JSON object a line."
    )
    verbose: bool = _setting(False, OUTPUT, "", "Log details too.")

    _later_outputs: tuple[str, ...] = ()
    _start_is_saved: bool = False

    @property
    def pipeline(self) -> str:
        """The pipeline's name: `name`, or one made from the output topic."""
        return self.name or re.sub(r"[^\w.-]", "", self.output or "", flags=re.ASCII).strip("._-") + "-dedup"

    @property
    def default_conflicts_topic(self) -> str:
        """Where conflicts are set aside unless a setting says otherwise."""
        return f"firstseen.{self.pipeline}.conflicts"

    @property
    def formats(self) -> list[str]:
        return self.format.split(",")

    @property
    def registry_formats(self) -> list[str]:
        """Those of the formats whose payloads begin with the id of a schema in the registry."""
        framed = ("avro", "json-schema") if self.proto else ("avro", "protobuf", "json-schema")
        return [form for form in framed if form in self.formats]

    @property
    def lacks_registry(self) -> bool:
        """Whether some payloads cannot be read for want of --schema-registry. JSON reads without its schema."""
        return not self.schema_registry and self.registry_formats not in ([], ["json-schema"])

    @property
    def keep_path(self) -> str | None:
        """The field that `keep` ranks copies by."""
        return self.keep.partition(":")[2] or None

    @property
    def copies_differ(self) -> bool:
        """Whether copies are expected to differ, as when the best of them is chosen. They are then no conflicts."""
        return self.sliding or self.keep != "first"

    @property
    def can_conflict(self) -> bool:
        """Mode `changes` keeps what differs, a Bloom filter knows no content, and equal payloads cannot differ."""
        return (
            self.mode.claims_keys
            and STORES[self.store].knows_originals
            and not ("record:value" in self.key or self.copies_differ)
        )

    @property
    def conflicts_topic(self) -> str | None:
        """The topic that conflicts are written to. None if they are dropped, stay in the output or cannot arise."""
        if self.conflicts or self.duplicates:
            return self.conflicts or self.duplicates
        if self.on_conflict == "drop" or self.on_duplicate == "tag" or not self.can_conflict:
            return None
        return self.default_conflicts_topic

    @property
    def expects_conflicts(self) -> bool:
        """Whether a setting says what becomes of conflicts, which is consent to having many."""
        return bool(self.on_conflict or self.conflicts or self.duplicates or self.on_duplicate == "tag")

    @property
    def start_is_saved(self) -> bool:
        """Whether `start` comes from a file or a variable, where it may have outlived its purpose."""
        return self._start_is_saved

    def with_saved_start(self) -> Self:
        copy = self.model_copy()
        copy._start_is_saved = self.start is not None
        return copy

    def output_for(self, topic: str) -> str:
        """The topic that records of this input topic are published to."""
        return output_name(self.output or "", self.input_regex, topic)

    def followed_by(self, outputs: Iterable[str]) -> Self:
        """These settings, in a file that goes on to list patterns with these outputs."""
        copy = self.model_copy()
        copy._later_outputs = tuple(outputs)
        return copy

    @property
    def unread_outputs(self) -> tuple[str, ...]:
        """The outputs that `input_regex` leaves out. Patterns that read each other's would make topics without end."""
        return (self.output or "", *self._later_outputs)
