"""What a check found."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from firstseen.errors import FirstseenError

Outcome = Literal["ok", "warning", "failed", "skipped"]
Result = tuple[Outcome, str]

_MOST_FAULTS = 8


@dataclass(frozen=True)
class Finding:
    check: str
    outcome: Outcome
    detail: str
    """What was seen and, unless all is well, the remedy. It has a line for each fault."""


def attempt(name: str, check: Callable[[], Result], lacking: str = "") -> Finding:
    """Run a check, unless something that it needs is `lacking`. An error fails this check and no other."""
    if lacking:
        return Finding(name, "skipped", f"Needs {lacking}.")
    try:
        return Finding(name, *check())
    except FirstseenError as error:
        return Finding(name, "failed", str(error))


def first_lines(faults: Sequence[str]) -> list[str]:
    """On an event bus, one fault may be found in hundreds of topics."""
    more = len(faults) - _MOST_FAULTS
    return [*faults[:_MOST_FAULTS], *[f"There are {more:,} more."] * (more > 0)]


def worst(failures: Sequence[str], warnings: Sequence[str], otherwise: str) -> Result:
    if failures or warnings:
        return "failed" if failures else "warning", "\n".join([*first_lines(failures), *first_lines(warnings)])
    return "ok", otherwise
