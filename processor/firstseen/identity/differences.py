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
_SHOWN_KINDS_MAX = 3
_NAME_CHARACTERS_MAX = 200

Steps = tuple[str | int, ...]


class Differing(NamedTuple):
    names: Sequence[str] = ()
    key_parts: Sequence[str] = ()
    """Those that could join the key. A time is not among them, since it may be when the record was sent."""

    kinds: Sequence[tuple[Sequence[str], int]] = ()
    """Each set of fields in which some pairs differ, with the number of those pairs. The commonest is first."""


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
    of_pairs: list[set[Steps]] = []
    for pair in pairs:
        of_pairs.append(set())
        for top in compared or [Path(())]:
            for steps, one, other in _differences(top.get(pair[0]), top.get(pair[1]), top.steps):
                counts[steps] += 1
                of_pairs[-1].add(steps)
                if UNKNOWN_FIELDS in steps or _is_time(one) or _is_time(other):
                    unfit.add(steps)
    names = {
        steps: str(steps[0] if table else Path(steps))
        for steps, _ in counts.most_common()
        if steps and not any(steps[: len(path.steps)] == path.steps for path in ignored)
    }
    kinds = Counter(tuple(name for steps, name in names.items() if steps in own) for own in of_pairs)
    key_parts = [name for steps, name in names.items() if steps not in unfit]
    return Differing([*names.values()], key_parts, [kind for kind in kinds.most_common() if kind[0]])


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
    choices = differing.key_parts
    key = _flags("--key", [*settings.key, choices[0] if len(choices) == 1 and choices[0] in shown else "FIELD"])
    return printable(
        f"They differ in {', '.join(shown)}{more}. {' '.join(_as_copies(settings, differing, shown))} "
        f"A field in the key lets through every record that differs in it, copy or not. {events} to the key: {key}"
    )


def _as_copies(settings: Settings, differing: Differing, shown: list[str]) -> Iterator[str]:
    """Conflicts that differ in other fields may have other causes, so each kind gets advice of its own."""
    if settings.compare:
        yield "If they are copies of one event, narrow --compare to the other fields."
    elif len(kinds := [kind for kind in differing.kinds if set(kind[0]) <= set(shown)]) > 1:
        total = sum(count for _, count in differing.kinds)
        for names, count in kinds[:_SHOWN_KINDS_MAX]:
            yield (
                f"{count:,} of {total:,} differ in just {' and '.join(names)}: if those are copies, drop them with "
                f"{_flags('--ignore', [*settings.ignore, *names])}."
            )
    else:
        yield f"If they are copies of one event, use {_flags('--ignore', [*settings.ignore, *shown])}."
    yield "A record that differs only in fields that are not compared is dropped for good, even if it is another event."


def _flags(flag: str, values: Sequence[str]) -> str:
    return " ".join(f"{flag} {shlex.quote(value)}" for value in dict.fromkeys(values))
