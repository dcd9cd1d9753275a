"""Durations as people write them: `500ms`, `90s`, `1d12h`, `forever`."""

import re
from fractions import Fraction

FOREVER = 2**60
"""The window that never ends, in milliseconds: further than any two times can be apart."""

_UNITS_MS = {"w": 604_800_000, "d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_TERM = r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(ms|[wdhms]) ?"
_LONGEST_MS = 36_500 * _UNITS_MS["d"]


def parse_duration(text: str) -> int:
    """Return the milliseconds in `text`, or raise ValueError."""
    spelled = text.strip().lower()
    if spelled == "forever":
        return FOREVER
    if not re.fullmatch(f"(?:{_TERM}){{1,6}}", spelled):
        raise ValueError(f"{text[:40]!r} is not a duration. Give a unit, as in 500ms, 90s, 1d12h, or say forever")
    if re.fullmatch(r"[0-9.]+ ?M", text.strip()):
        raise ValueError(f"{text!r} could be minutes or months. Write minutes as in 5m, and a month as 30d")
    total = sum(Fraction(number) * _UNITS_MS[unit] for number, unit in re.findall(_TERM, spelled))
    if not 1 <= total <= _LONGEST_MS:
        raise ValueError(f"{text!r} is not between 1ms and 100 years. For no limit, say forever")
    return int(total)


def format_duration(milliseconds: int) -> str:
    """Spell a duration the way `parse_duration` reads it."""
    if milliseconds >= FOREVER:
        return "forever"
    terms = []
    for unit in ("d", "h", "m", "s", "ms"):
        count, milliseconds = divmod(milliseconds, _UNITS_MS[unit])
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"
