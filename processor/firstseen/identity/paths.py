"""Paths into a payload, such as `a.b[0]`."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity.columns import Columns
from firstseen.identity.oddities import DEPTH_MAX
from firstseen.identity.structs import Structs
from firstseen.identity.values import MISSING

_BARE = r'[^\s.\[\]",*](?:[^.\[\]",*]*[^\s.\[\]",*])?'
_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_STEP = re.compile(rf"\.(?P<bare>{_BARE})|\.({_QUOTED})|\[({_QUOTED}|0|[1-9][0-9]{{0,8}})\]")
_UNQUOTED = re.compile(r"[\w@-]+")


@dataclass(frozen=True, slots=True)
class Path:
    """Member names and array indexes, from the top of a document down."""

    steps: tuple[str | int, ...]

    def __str__(self) -> str:
        return "".join(map(_spell, self.steps)).removeprefix(".")

    def overlaps(self, other: "Path") -> bool:
        """Whether one path is the other, or lies below it."""
        return all(mine == theirs for mine, theirs in zip(self.steps, other.steps))

    def inside(self, other: "Path") -> "Path | None":
        """Return the way from the other path down to this one, or None unless this one lies below it."""
        return Path(self.steps[len(other.steps) :]) if self.overlaps(other) and self.steps[len(other.steps) :] else None

    def get(self, document: Any) -> Any:
        """Return the value at this path, or MISSING."""
        for step in self.steps:
            if type(document) is dict:
                document = document.get(step, MISSING)
            elif type(document) is list and isinstance(step, int) and step < len(document):
                document = document[step]
            else:
                return MISSING
        return document

    def get_all(self, documents: list[Any]) -> list[Any]:
        """Return the value at this path in each document."""
        if isinstance(documents, Structs):
            return Path(self.steps[1:]).get_all(documents.member(self.steps[0]))
        values = documents
        try:
            for step in self.steps:
                values = list(map(dict.get, values, repeat(step), repeat(MISSING)))
        except TypeError:  # Something on the way is not an object.
            if all(type(step) is str for step in self.steps):
                values = documents
                for step in self.steps:
                    values = [each.get(step, MISSING) if type(each) is dict else MISSING for each in values]
                return values
            return list(map(self.get, documents))
        return values

    def remove_all(self, documents: list[Any]) -> None:
        """Take the value at this path out of each document, in place. An array's other items keep their indexes."""
        last = self.steps[-1]
        if isinstance(documents, Structs) and len(self.steps) == 1:
            documents.remove(last)
            return
        for parent in Path(self.steps[:-1]).get_all(documents):
            if type(parent) is dict:
                parent.pop(last, None)
            elif type(parent) is list and isinstance(last, int) and last < len(parent):
                parent[last] = MISSING

    def change_all(self, documents: list[Any], change: Callable[[Any], Any]) -> None:
        """Replace the value at this path in each document that has one, in place. It takes no JSON `Structs`."""
        last = self.steps[-1]
        if isinstance(documents, Columns):
            documents.change(last, change)
            return
        for parent, value in zip(Path(self.steps[:-1]).get_all(documents), self.get_all(documents)):
            if value is not MISSING:
                parent[last] = change(value)


def _spell(step: str | int) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return "." + (step if _UNQUOTED.fullmatch(step) else json.dumps(step))


def parse_path(text: str, flag: str) -> Path:
    """Read a path that was given to this flag. It may start with `$.` as in JSONPath, or with `.` as in jq."""
    rest = text[1:] if text.startswith(("$.", "$[", ".[")) else text
    rest = rest if rest.startswith((".", "[")) else "." + rest
    steps: list[str | int] = []
    at = 0
    while at < len(rest):
        step = _STEP.match(rest, at)
        if not step:
            raise SettingsError(
                f"{flag} {text[:200]!r} is not a path. Write one like a.b[0], put a name that holds . [ ] , or * in "
                f"double quotes, and repeat {flag} for several fields."
            )
        if len(steps) == DEPTH_MAX:
            raise SettingsError(f"{flag} has a path of over {DEPTH_MAX} steps, which no payload can match.")
        steps.append(step["bare"] or json.loads(step[2] or step[3]))
        at = step.end()
    return Path(tuple(steps))
