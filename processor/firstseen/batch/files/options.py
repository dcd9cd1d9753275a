"""What a user may state about how files are written, where the files alone leave it open."""

from typing import Literal, TypedDict

Quoting = Literal["standard", "none", "backslash"]


class ReadOptions(TypedDict, total=False):
    """Each is named after its flag. One that is absent or None is taken from the file."""

    each: str | None
    encoding: str | None
    delimiter: str | None
    quoting: Quoting | None
    header: bool | None
    skip_lines: int | None


def flags_of(options: ReadOptions) -> dict[str, str | bool]:
    """The flags that were given, each with its value, or True where it takes none."""
    flags: dict[str, str | bool] = {}
    for name, value in options.items():
        if isinstance(value, bool):
            flags[f"--{name}" if value else f"--no-{name}"] = True
        elif value is not None:
            flags["--" + name.replace("_", "-")] = "tab" if value == "\t" else str(value)
    return flags


def table_flags(options: ReadOptions) -> list[str]:
    """The given flags that apply only to a CSV or TSV file."""
    return [flag for flag in flags_of(options) if flag not in ("--each", "--encoding")]
