"""The settings as --help and the manual show them. `python -m firstseen.settings.reference` prints the tables."""

from enum import Enum
from typing import Any, Literal, NamedTuple, cast, get_args, get_origin

from firstseen.settings.model import Settings, flag_of
from firstseen.settings.properties import RESERVED


class Entry(NamedTuple):
    name: str
    flag: str
    metavar: str  # empty for a switch
    default: str
    description: str
    repeatable: bool


def groups() -> dict[str, list[Entry]]:
    """Every setting, under its heading."""
    grouped: dict[str, list[Entry]] = {}
    for name, field in Settings.model_fields.items():
        extra = cast(dict[str, str], field.json_schema_extra)
        metavar = extra["metavar"] or "|".join(_choices(field.annotation))
        is_list = get_origin(field.annotation) in (tuple, dict)
        repeatable, default = is_list or name == "format", "" if is_list else str(field.default or "")
        entry = Entry(name, flag_of(name), metavar, default, field.description or "", repeatable)
        grouped.setdefault(extra["group"], []).append(entry)
    return grouped


def markdown() -> str:
    """The tables of docs/settings.md."""
    lines = []
    for heading, entries in groups().items():
        lines += [f"### {heading}", "", "| Flag | In a file | Default | Meaning |", "|---|---|---|---|"]
        for entry in entries:
            usage = f"{entry.flag} {entry.metavar}".strip().replace("|", "\\|")
            description = entry.description.replace("|", "\\|") + (" Repeatable." if entry.repeatable else "")
            lines.append(f"| `{usage}` | `{entry.name}` | {entry.default and f'`{entry.default}`'} | {description} |")
        lines.append("")
    lines += ["### Kafka properties that are refused", "", "Each is also refused with `topic.` before it.", ""]
    lines += ["| Property | Unless it is | Reason |", "|---|---|---|"]
    for name, (ours, reason) in RESERVED.items():
        lines.append(f"| `{name}` | {f'`{ours[0]}`' if ours else ''} | {reason[0].upper()}{reason[1:]}. |")
    return "\n".join(lines)


def _choices(annotation: Any) -> list[str]:
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return [member.value for member in annotation]
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for member in get_args(annotation) for choice in _choices(member)]


if __name__ == "__main__":
    print(markdown())
