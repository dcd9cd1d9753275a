"""The librdkafka properties that users pass with -X, and those that they may not."""

import re
from collections.abc import Mapping

from pydantic import SecretStr

_TRUE, _FALSE = ("true", "t", "1"), ("false", "f", "0")
_COMMITS = "offsets are committed in the transaction that publishes their records, or a crash would lose them"
_ACKS = "a record that not every in-sync replica holds can be lost"
_BROKERS = "every client must reach the same cluster. Use --brokers"

RESERVED: dict[str, tuple[tuple[str, ...], str]] = {
    "isolation.level": (
        ("read_committed",),
        "an aborted record would count as the first of its key, and the real one be dropped",
    ),
    "enable.auto.commit": (_FALSE, _COMMITS),
    "auto.commit.enable": (_FALSE, _COMMITS),
    "enable.auto.offset.store": (_FALSE, _COMMITS),
    "auto.offset.reset": (("error",), "records could be skipped unnoticed. Use --start"),
    "group.id": ((), "the group is named after the pipeline. Use --name"),
    "group.instance.id": ((), "each worker needs its own. Use --instance-id"),
    "transactional.id": ((), "each worker needs its own, or they would fence each other. Use --name"),
    "enable.idempotence": (_TRUE, "a retried request would repeat its records"),
    "acks": (("all", "-1"), _ACKS),
    "request.required.acks": (("all", "-1"), _ACKS),
    "partitioner": (("murmur2_random",), "keys must land where a Java producer puts them, to keep their order"),
    "enable.partition.eof": (_FALSE, "that event also comes before an open transaction. Use --until-caught-up"),
    "allow.auto.create.topics": (_FALSE, "a topic made with the broker's defaults could expire or refuse records"),
    "delivery.report.only.error": (_TRUE, "the worker chooses which delivery reports it needs"),
    "bootstrap.servers": ((), _BROKERS),
    "metadata.broker.list": ((), _BROKERS),
    "default.topic.config": ((), "give each topic property by its own name"),
    "test.mock.num.brokers": ((), "the mock cluster keeps nothing and has no real transactions"),
}
"""For each property that the promise rests on: the spellings of the value that firstseen sets, and the reason."""


def read_properties(given: object) -> dict[str, object]:
    """Read a mapping, or NAME=VALUE texts. No message repeats what was typed, since it may be a password."""
    if given is None or isinstance(given, str):
        given = [line for line in (given or "").splitlines() if line.strip()]
    if isinstance(given, list | tuple):
        if not all(isinstance(item, str) and "=" in item for item in given):
            raise ValueError("each property must be NAME=VALUE, such as security.protocol=SASL_SSL")
        given = dict(item.split("=", 1) for item in given)
    if not isinstance(given, Mapping):
        raise ValueError("must map property names to values")
    properties = {str(name).strip().lower(): value for name, value in given.items()}
    if not all(re.fullmatch(r"[a-z][a-z0-9._-]{0,99}", name) for name in properties):
        raise ValueError("a property's name must be words with dots between, such as security.protocol")
    return properties


def check_properties(given: object) -> dict[str, SecretStr]:
    """Refuse what would break the promise, and leave out what firstseen sets to the same value anyway."""
    allowed = {}
    for name, value in read_properties(given).items():
        if isinstance(value, SecretStr):
            value = value.get_secret_value()
        if not isinstance(value, str | int | float):
            raise ValueError(f"{name} needs one value. Write a property's whole name with dots, as in sasl.username")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        # librdkafka reads `topic.acks` as `acks`.
        if reserved := RESERVED.get(name.removeprefix("topic.")):
            ours, reason = reserved
            if text.strip().lower() not in ours:
                raise ValueError(f"{name} {f'must stay {ours[0]}' if ours else 'cannot be set'}: {reason}")
        else:
            allowed[name] = SecretStr(text)
    return allowed
