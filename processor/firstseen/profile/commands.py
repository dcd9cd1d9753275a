"""Commands made from what the user typed, spelled for a shell and without secrets."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import SecretStr

from firstseen.settings import Settings
from firstseen.settings.model import flag_of

# Only what is known to hold no secret is repeated: a few Kafka properties, and a URL with no user or query.
_PUBLIC = re.compile(r"(security\.protocol|sasl\.mechanisms?|ssl\.\w+\.location)=.*|[\w+]+://[^@?#]*")


def quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A report spells control characters out, which would change their meaning inside plain quotes.
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(word)) + "'"


@dataclass(slots=True)
class Step:
    purpose: str
    command: str


@dataclass(slots=True)
class Typed:
    """What `profile` was given on the command line."""

    settings: Settings
    flags: dict[str, Any]
    files: tuple[str, ...]
    options: dict[str, str | bool | None]
    """Those that are not settings, by their flags. True is for a flag that takes no value."""

    def step(self, purpose: str, name: str, more: str = "", without: tuple[str, ...] = ()) -> Step:
        words = ["firstseen", name, *(f"./{it}" if it.startswith("-") and it != "-" else it for it in self.files)]
        words += [
            word for flag, value in self.options.items() if value for word in (flag, value) if isinstance(word, str)
        ]
        for setting, value in self._values():
            if setting not in without and not self._is_secret(setting, value):
                flag = flag_of(setting)
                words += [flag if value else f"--no-{flag[2:]}"] if type(value) is bool else [flag, value]
        withheld = sorted({flag_of(setting) for setting, value in self._values() if self._is_secret(setting, value)})
        remark = f", adding your {' and '.join(withheld)}, which may hold a secret" * bool(withheld)
        return Step(f"{purpose}{remark}:", f"{' '.join(map(quote, words))} {more}".rstrip())

    def _values(self) -> Iterator[tuple[str, Any]]:
        for setting, given in self.flags.items():
            yield from ((setting, value) for value in (given if type(given) is tuple else [given]))

    def _is_secret(self, setting: str, value: Any) -> bool:
        return isinstance(getattr(self.settings, setting), SecretStr | dict) and not _PUBLIC.fullmatch(value)
