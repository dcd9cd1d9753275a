"""How each kind of value is read and checked. A fault is a ValueError whose text completes "--flag: ..."."""

import difflib
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from os import PathLike

from pydantic import SecretStr

from firstseen.settings.durations import FOREVER, parse_duration
from firstseen.times import parse_time

NIL_UUID = "00000000-0000-0000-0000-000000000000"
PLACEHOLDERS = ("N/A", "#N/A", "NULL", "None", "undefined", "unknown", "\\N", "-", NIL_UUID)
LONGEST_TOPIC = 249
LONGEST_HOLD_MS = 5000
FORMATS = ("json", "msgpack", "raw", "avro", "protobuf", "json-schema", "csv", "tsv")
LONGEST_NAME = 200  # leaves room for what the internal topics' names add
_KAFKA_NAME = re.compile(r"[A-Za-z0-9._-]+")
_REDIS_SCHEMES = ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel")


def without_credentials(text: str) -> str:
    """Blank the credentials of any URL in `text`: a URL typed in the wrong place is still a secret."""
    return re.sub(r"(?i)(password=)\S+", r"\1***", re.sub(r"://\S*@", "://***@", text))


def shown(value: object) -> str:
    """Quote a user's value for a message."""
    text = without_credentials(str(value)[:2000])
    return repr(text if len(text) <= 60 else text[:60] + "...")


def closest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is probably a slip for."""
    return next(iter(difflib.get_close_matches(word[:100], list(choices), n=1)), None)


def duration(value: object) -> int:
    """Read text or a timedelta. An int is what the setting holds already: milliseconds."""
    if isinstance(value, timedelta):
        value = value // timedelta(milliseconds=1)
    if type(value) is int:
        return FOREVER if value == FOREVER else parse_duration(f"{value}ms")
    return parse_duration(without_credentials(str(value)[:2000]))


def grace(value: object) -> int:
    milliseconds = duration(value)
    if not 1000 <= milliseconds < FOREVER:
        raise ValueError("must be at least 1s, and cannot be forever")
    return milliseconds


def hold(value: object) -> int | None:
    if value is None:
        return None
    with suppress(ValueError):
        if (milliseconds := duration(value)) <= LONGEST_HOLD_MS:
            return milliseconds
    raise ValueError(
        f"must be a duration such as 200ms, and at most {LONGEST_HOLD_MS // 1000}s, since every record waits that "
        "long. To choose among copies that lie further apart, export them and use `firstseen pipe --keep`"
    )


def start(value: object) -> object:
    if isinstance(value, datetime):
        value = round(value.replace(tzinfo=value.tzinfo or UTC).timestamp() * 1000)
    if value is None or (word := str(value).strip().lower()) in ("earliest", "latest"):
        return value and word
    if word.startswith("group:"):
        group = str(value).strip()[len("group:") :]
        if not (0 < len(group) < 256 and group.isprintable()):
            raise ValueError("needs a consumer group's name after `group:`, as in group:billing")
        return f"group:{group}"

    time = value if type(value) is int else parse_time(str(value))
    if time is None or time < 0:
        raise ValueError(f"{shown(value)} is not earliest, latest, group:NAME or a time, such as 2026-03-01T09:00:00Z")
    # Kafka answers a future time with the present end, and records from before that time would come out.
    if time > datetime.now(UTC).timestamp() * 1000 + 60_000:
        raise ValueError("is in the future. A time is UTC unless it has an offset. To begin from now, give latest")
    return time


def keep(value: object) -> str:
    rule, colon, field = str(value).strip().partition(":")
    rule = rule.lower()
    if rule in ("max", "min") and field:
        return f"{rule}:{path(field)}"
    if rule not in ("first", "last") or colon:
        raise ValueError(f"must be first, last, max:PATH or min:PATH, not {shown(value)}")
    return rule


def choice(value: object) -> object:
    """Forgive the letter case of a choice, and an underscore for its dash."""
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def formats(value: object) -> str:
    """Return one format, or several in alphabetical order with commas between."""
    given = value if isinstance(value, list | tuple) else [value]
    names = sorted({str(choice(name)) for each in given for name in str(each).split(",")})
    if unknown := [name for name in names or [""] if name not in FORMATS]:
        raise ValueError(f"must be {', '.join(FORMATS[:-1])} or {FORMATS[-1]}, not {shown(unknown[0])}")
    if len(names) > 1 and (alone := [name for name in names if name in ("raw", "csv", "tsv")]):
        raise ValueError(f"{alone[0]} cannot be told from another format. Give it alone")
    return ",".join(names)


def several(value: object) -> object:
    """Let one value stand where a list is allowed."""
    return (value,) if isinstance(value, str) else value


def placeholders(value: object) -> object:
    """An empty text adds none, so `--placeholder ''` empties the list."""
    given = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str | int | float) and len(str(each)) <= 200 for each in given):
        raise ValueError("must be texts of at most 200 characters")
    return tuple(dict.fromkeys(filter(None, map(str, given))))


def tolerances(value: object) -> tuple[str, ...]:
    """Read X or PATH=X, a list of those, or a mapping from paths to numbers. A general tolerance of zero is none."""
    items = value if isinstance(value, list | tuple) else [value]
    texts = []
    for item in items[:1001]:
        texts += [f"{name}={number}" for name, number in item.items()] if isinstance(item, Mapping) else [str(item)]
    found: dict[str, float] = {}
    for text in texts:
        field, equals, spelled = text.rpartition("=")
        try:
            number = float(spelled)
        except ValueError:
            number = math.nan
        if not 0 <= number < math.inf or (equals and not field):
            raise ValueError(f"must be a finite number of 0 or more, or PATH=NUMBER as in temp=0.5, not {shown(text)}")
        if found.setdefault(field, number) != number:
            which = f"for {shown(field)}" if field else "for all fields"
            raise ValueError(f"has two values {which}. Keep one, or give each field its own, as in temp=0.5")
    return tuple(f"{field}={number}" if field else str(number) for field, number in found.items() if field or number)


def file(value: object) -> str:
    if not isinstance(value, str | PathLike) or not str(value) or "\0" in str(value):
        raise ValueError("must be a file's name")
    return str(value)


def path(text: str) -> str:
    if not text.strip():
        raise ValueError("is empty. Name a field, such as event_id")
    return text


def _kafka_name(text: str, longest: int, stand_in: str) -> str:
    if not _KAFKA_NAME.fullmatch(stand_in) or stand_in in (".", "..") or len(stand_in) > longest:
        raise ValueError(f"{shown(text)} is not a name that Kafka allows. Use 1 to {longest} of a-z A-Z 0-9 . _ -")
    return text


def name(text: str) -> str:
    return _kafka_name(text, LONGEST_NAME, text)


def topic(text: str) -> str:
    return _kafka_name(text, LONGEST_TOPIC, text)


def output_topic(text: str) -> str:
    return _kafka_name(text, LONGEST_TOPIC, text.replace("{topic}", "t"))


def topics(given: tuple[str, ...]) -> tuple[str, ...]:
    """No topic has a comma in its name, so one can only separate two topics."""
    return tuple(dict.fromkeys(topic(part.strip()) for text in given for part in text.split(",")))


def regex(text: str) -> str:
    if not 0 < len(text) <= 2000:
        raise ValueError("must have 1 to 2,000 characters")
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"{shown(text)} is not a regular expression ({error}). For any text, write .*") from None
    return text


def brokers(value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    addresses = text.replace(",", " ").split()
    for address in addresses or [""]:
        match = re.fullmatch(r"(?i)(?:(?:sasl_)?(?:plaintext|ssl)://)?(?:[\w.-]+|\[[\w:.%]+])(?::(\d{1,5}))?", address)
        if not match or int(match[1] or 0) > 65535:
            raise ValueError("must be HOST:PORT, or several with commas between. Credentials go in -X properties")
    return ",".join(addresses)


def redis_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    if re.fullmatch(r"[\w.-]+:[0-9]{1,5}", text):
        text = f"redis://{text}"
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in _REDIS_SCHEMES or not rest:
        raise ValueError(
            "must be a URL such as redis://HOST:6379, rediss:// for TLS, or redis+sentinel://HOST:PORT/NAME"
        )
    return SecretStr(f"{scheme.lower()}://{rest}")


def http_url(url: SecretStr) -> SecretStr:
    text = url.get_secret_value().strip()
    if not re.fullmatch(r"https?://\S+", text):
        raise ValueError("must be a URL such as http://HOST:8081 or https://USER:PASSWORD@HOST")
    return SecretStr(text)


def listen_address(text: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\w:.%]+]):([0-9]{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise ValueError(f"{shown(text)} is not HOST:PORT. Give 127.0.0.1:9464, or 0.0.0.0:9464 for every interface")
    return text


def callback(text: str) -> str:
    module, _, function = text.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))):
        raise ValueError("must be MODULE:FUNCTION, such as my_auth:fetch_token")
    return text
