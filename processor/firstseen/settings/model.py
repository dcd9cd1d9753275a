"""Every setting, once. The flags, the variables, the file's names and the reference page all come from here."""

import re
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

from firstseen.settings.durations import parse_duration

Milliseconds = Annotated[int, BeforeValidator(lambda value: parse_duration(str(value)))]


class Settings(BaseModel):
    """The settings of one pipeline."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, hide_input_in_errors=True)

    name: str | None = None
    brokers: str = "localhost:9092"
    redis: SecretStr = SecretStr("redis://localhost:6379")
    input: tuple[str, ...] = ()
    input_regex: str | None = None
    output: str | None = None

    key: tuple[str, ...] = ()
    preset: Literal["cloudevents", "debezium"] | None = None
    format: Literal["json", "msgpack", "raw", "avro", "protobuf", "json-schema", "csv", "tsv"] = "json"
    schema_registry: SecretStr | None = None
    time: str | None = None
    fold_case: bool = False
    hash_keys: bool = False

    mode: Literal["first", "changes"] = "first"
    window: Milliseconds = Field(default="1h")
    grace: Milliseconds = Field(default="2m")
    ignore: tuple[str, ...] = ()
    compare: tuple[str, ...] = ()
    tolerance: float = 0

    on_duplicate: Literal["drop", "tag", "token"] = "drop"
    on_missing_key: Literal["pass", "dead-letter", "stop"] = "pass"
    duplicates: str | None = None
    conflicts: str | None = None
    dead_letters: str | None = None

    start: Literal["earliest", "latest"] | int | None = None
    warm_up: bool = False
    until_caught_up: bool = False
    workers: int = 1
    instance_id: str | None = None

    store: Literal["exact", "compact", "bloom"] = "exact"
    expected_keys: int | None = None
    error_rate: float = 1e-6

    kafka: dict[str, SecretStr] = {}
    oauth_callback: str | None = None
    metrics: str | None = None
    log_format: Literal["text", "json"] = "text"
    verbose: bool = False

    @property
    def pipeline(self) -> str:
        """The pipeline's name: `name`, or one made from the output topic."""
        return self.name or re.sub(r"[^\w.-]", "", self.output or "", flags=re.ASCII).strip("._-") + "-dedup"

    def output_for(self, topic: str) -> str:
        """The topic that records of this input topic are published to."""
        return (self.output or "").replace("{topic}", topic)
