"""The fields in which records with one key differ, and what their owner can do about it."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from firstseen.identity.parts import parse_field
from firstseen.identity.paths import Path
from firstseen.identity.presets import preset_named
from firstseen.identity.values import MISSING, canonical
from firstseen.logs import printable
from firstseen.settings.model import Settings

SHOWN_FIELDS_MAX = 8
_NAME_CHARACTERS_MAX = 200

Steps = tuple[str | int, ...]


def differing_fields(settings: Settings, pairs: Iterable[tuple[Any, Any]]) -> list[str]:
    """Name the compared fields that differ within pairs of parsed payloads, the most frequent first.

    Payloads are as `Identity.documents` gives them, or rows as dicts. Names are spelled as --key takes them.
    """
    table = settings.format in ("csv", "tsv")
    preset = preset_named(settings.preset) if settings.preset else None
    ignored = [parse_field(text, "--ignore", table=table) for text in settings.ignore]
    compared = [parse_field(text, "--compare", table=table) for text in settings.compare]
    if preset:
        ignored += preset.ignore
        compared = compared or list(preset.compare)

    counts: Counter[Steps] = Counter()
    for one, other in pairs:
        for top in compared or [Path(())]:
            counts.update(steps for steps in _differences(top.get(one), top.get(other), top.steps) if steps)
    return [
        str(steps[0] if table else Path(steps))
        for steps, _ in counts.most_common()
        if not any(steps[: len(path.steps)] == path.steps for path in ignored)
    ]


def _differences(one: Any, other: Any, steps: Steps) -> Iterator[Steps]:
    """An array counts as one field: an index seldom means the same in the next record."""
    if type(one) is dict and type(other) is dict and all(type(name) is str for name in (*one, *other)):
        for name in one | other:
            yield from _differences(one.get(name, MISSING), other.get(name, MISSING), (*steps, name))
    elif canonical(one) != canonical(other):
        yield steps


def ways_on(settings: Settings, fields: Sequence[str]) -> str:
    """Say in whole sentences what differs, and give the flags for either answer to whether that matters.

    A flag replaces the setting in a file, so the flags repeat what is set already.
    """
    shown = [field for field in fields if len(field) <= _NAME_CHARACTERS_MAX][:SHOWN_FIELDS_MAX]
    if not shown:
        return "If they are different events, add to --key what tells them apart."
    more = f" and {len(fields) - len(shown):,} more" if len(fields) > len(shown) else ""
    if not settings.compare:
        copies = "use " + _flags("--ignore", [*settings.ignore, *shown])
    else:
        copies = "narrow --compare to the other fields"
    key = _flags("--key", [*settings.key, *shown])
    return printable(
        f"They differ in {', '.join(shown)}{more}. If they are copies of one event, {copies}. "
        f"If they are different events, add what tells them apart to the key: {key}"
    )


def _flags(flag: str, values: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(value)}" for value in dict.fromkeys(values))
