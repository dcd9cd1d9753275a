"""The fields in which records with one key differ, and what their owner can do about it."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from firstseen.identity.parts import parse_field, parse_part
from firstseen.identity.paths import Path
from firstseen.identity.presets import preset_named
from firstseen.identity.values import MISSING, TYPE_NAME, UNKNOWN_FIELDS, canonical
from firstseen.logs import printable
from firstseen.settings.model import Settings
from firstseen.times import looks_like_time

SHOWN_FIELDS_MAX = 8
_NAME_CHARACTERS_MAX = 200

Steps = tuple[str | int, ...]


class Differing(NamedTuple):
    names: Sequence[str] = ()
    key_parts: Sequence[str] = ()
    """Those that could join the key. A time is not among them, since it may be when the record was sent."""


def differing_fields(settings: Settings, pairs: Iterable[tuple[Any, Any]]) -> Differing:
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
    if compared and not table:
        compared.append(Path((TYPE_NAME,)))
    if settings.fold_case:
        ignored += [field for text in settings.key for field in parse_part(text, "--key", table=table).fields]

    counts: Counter[Steps] = Counter()
    unfit: set[Steps] = set()
    for pair in pairs:
        for top in compared or [Path(())]:
            for steps, one, other in _differences(top.get(pair[0]), top.get(pair[1]), top.steps):
                counts[steps] += 1
                if UNKNOWN_FIELDS in steps or _is_time(one) or _is_time(other):
                    unfit.add(steps)
    names = {
        steps: str(steps[0] if table else Path(steps))
        for steps, _ in counts.most_common()
        if steps and not any(steps[: len(path.steps)] == path.steps for path in ignored)
    }
    return Differing([*names.values()], [name for steps, name in names.items() if steps not in unfit])


def _differences(one: Any, other: Any, steps: Steps) -> Iterator[tuple[Steps, Any, Any]]:
    """An array counts as one field: an index seldom means the same in the next record."""
    if type(one) is dict and type(other) is dict and all(type(name) is str for name in (*one, *other)):
        for name in one | other:
            yield from _differences(one.get(name, MISSING), other.get(name, MISSING), (*steps, name))
    elif canonical(one) != canonical(other):
        yield steps, one, other


def _is_time(value: Any) -> bool:
    return not isinstance(value, list | dict | bytes) and looks_like_time(str(value))


def ways_on(settings: Settings, differing: Differing) -> str:
    """Say in whole sentences what differs, and give the flags for either answer to whether that matters.

    A key with a field that a resend changes lets every copy through, and values seldom show which fields those are.
    So the key is spelled out only where there is one field to choose. A flag replaces the setting in a file, so the
    flags repeat what is set already.
    """
    fields = differing.names
    shown = [field for field in fields if len(field) <= _NAME_CHARACTERS_MAX][:SHOWN_FIELDS_MAX]
    events = "If they are different events, add a field that tells them apart, and that a resend leaves as it is,"
    if not shown:
        return f"{events} to --key."
    more = f" and {len(fields) - len(shown):,} more" if len(fields) > len(shown) else ""
    if not settings.compare:
        copies = "use " + _flags("--ignore", [*settings.ignore, *shown])
    else:
        copies = "narrow --compare to the other fields"
    if len(shown) > 1:
        copies += ". Go on comparing any field that can tell two events apart, or the second is dropped for good"
    choices = differing.key_parts
    key = _flags("--key", [*settings.key, choices[0] if len(choices) == 1 and choices[0] in shown else "FIELD"])
    return printable(
        f"They differ in {', '.join(shown)}{more}. If they are copies of one event, {copies}. "
        f"{events} to the key: {key}"
    )


def _flags(flag: str, values: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(value)}" for value in dict.fromkeys(values))
