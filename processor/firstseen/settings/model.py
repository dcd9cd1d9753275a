"""Settings that make sense together, and the wording of what is wrong with those that do not."""

from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from firstseen.errors import SettingsError
from firstseen.settings import values
from firstseen.settings.conflicts import conflicts_in, missing_for_kafka
from firstseen.settings.fields import SettingFields

_OTHER_WORDS = {
    "redis_port": "redis",
    "redis_host": "redis",
    "bootstrap_servers": "brokers",
    "ttl": "window",
    "topic": "input",
    "source": "input",
    "sink": "output",
    "group": "name",
    "group_id": "name",
    "dlq": "dead_letters",
    "log_level": "verbose",
}


class Settings(SettingFields):
    """The settings of one pipeline. A wrong one raises SettingsError.

    Durations are given as text, a timedelta or milliseconds, and held as milliseconds.
    """

    def __init__(self, **given: Any) -> None:
        if given.get("proto"):
            given.setdefault("format", "protobuf")
        try:
            super().__init__(**given)
        except ValidationError as error:
            # One fault a setting: a list with a bad item is also reported as too short, and a union once a member.
            faults = {fault["loc"][0]: fault for fault in reversed(error.errors())}
            raise SettingsError("\n".join(map(_explain, reversed(faults.values())))) from None
        _refuse(conflicts_in(self))

    def require_pipeline(self, needs_key: bool = True) -> None:
        """Raise SettingsError unless these settings describe a whole Kafka pipeline."""
        _refuse(missing_for_kafka(self, needs_key))


def flag_of(name: str) -> str:
    """The command-line flag of a setting."""
    return "-X" if name == "kafka" else "--" + name.replace("_", "-")


def meant_by(word: str) -> str | None:
    """The setting that an unknown word probably stands for."""
    word = word.lower().replace("-", "_").replace(".", "_")
    longer = (name for name in Settings.model_fields if word.startswith(name + "_"))
    return _OTHER_WORDS.get(word) or values.closest(word, [*Settings.model_fields, "pipelines"]) or next(longer, None)


def _refuse(problems: Iterable[str]) -> None:
    if message := "\n".join(problems):
        raise SettingsError(message)


def _explain(fault: ErrorDetails) -> str:
    name = str(fault["loc"][0])
    if fault["type"] == "extra_forbidden":
        meant = meant_by(name)
        return f"There is no setting {values.shown(name)}." + (f" Did you mean {meant}?" if meant else "")
    if fault["type"] == "value_error":
        return f"{flag_of(name)}: {fault['ctx']['error']}."
    if fault["type"] == "tuple_type":
        return f"{flag_of(name)}: must be text, or a list of texts."
    if name in ("redis", "schema_registry") or not isinstance(fault["input"], str | int | float):
        return f"{flag_of(name)}: {fault['msg'].replace('Input should', 'must')}."
    problem = "must be true or false" if fault["type"] == "bool_parsing" else fault["msg"].split(", unable")[0]
    return f"{flag_of(name)}: {problem.replace('Input should', 'must')}, not {values.shown(fault['input'])}."
