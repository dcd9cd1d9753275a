"""Reading one time, as ISO 8601, as an epoch number, or as --time-format spells it."""

import math
import re
from datetime import UTC, datetime, timedelta
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

TIME_MAX_MS = 2**52  # Lua's numbers hold the difference of two such times exactly.
NUMERIC_TEXT = re.compile(r"[+-]?(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Seconds reach the year 5138 below the first bound, and each finer unit starts in 1973.
SECONDS_BELOW, MILLISECONDS_BELOW = 10**11, 10**14
_NANOSECONDS_IN_UNIT = {SECONDS_BELOW: 10**9, MILLISECONDS_BELOW: 10**6, 10**17: 10**3, 10**22: 1}
_COMPACT_DATE = re.compile(r"((?:19|20)[0-9]{6})([0-9]{4}|[0-9]{6})?")
_DAY_OF_1970, _DAY_OF_2100 = 25_569, 73_051  # as spreadsheets count days
_NAIVE_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])
_YEAR_2001_MS, _YEAR_2040_MS = 978_307_200_000, 2_208_988_800_000
_ANY_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2,4}([ T][0-9]{1,2}:[0-9].*)?")


def parse_time(value: object, time_format: str | None = None) -> int | None:
    """Return milliseconds since 1970, or None if the value is unreadable."""
    nanoseconds = parse_nanoseconds(value, time_format)
    return None if nanoseconds is None else nanoseconds // 10**6


def parse_nanoseconds(value: object, time_format: str | None = None) -> int | None:
    """Return nanoseconds since 1970, or None. `time_format` is `epoch`, `days` or a pattern for `strptime`."""
    text = _text(value)
    if text is None:
        return None
    if time_format == "days" or (not time_format and may_be_days(text)):
        return _from_days(text.replace(",", "."))
    if time_format and time_format != "epoch":
        try:
            return _since_1970(datetime.strptime(text, time_format))
        except ValueError:
            return None
    if not NUMERIC_TEXT.fullmatch(text):
        return _from_iso(text.upper().removesuffix(" UTC"))
    date = None if time_format else _from_compact_date(text)
    return _from_epoch(text) if date is None else date


def may_be_days(value: object) -> bool:
    """Whether this is a spreadsheet's date, such as 46082.375, as well as a second on the first day of 1970."""
    text = _text(value)
    return bool(text and re.fullmatch(r"[0-9]{5}(\.[0-9]*)?", text) and _DAY_OF_1970 <= int(text[:5]) < _DAY_OF_2100)


def check_time_format(text: str) -> str:
    """Return a value of --time-format, or raise ValueError."""
    if text.strip().lower() in ("epoch", "days"):
        return text.strip().lower()
    moment = datetime(2026, 11, 23, 17, 45, 56, tzinfo=UTC)
    try:
        usable = len(text) <= 200 and "%" in text and datetime.strptime(moment.strftime(text), text)
    except (ValueError, re.error):
        usable = False
    if not usable:
        raise ValueError("must be epoch, days, or a pattern for Python's strptime, such as '%d/%m/%Y %H:%M'")
    return text.strip()


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, str):
        return value.strip()
    if type(value) is int:
        return str(value) if value.bit_length() < 128 else None
    return str(value) if isinstance(value, float | Decimal) else None  # 1.001 is 1,001 ms, though its double is less.


def _since_1970(moment: datetime) -> int:
    return (moment - (EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND * 1000


def _from_iso(text: str) -> int | None:
    try:
        return _since_1970(datetime.fromisoformat(text))
    except ValueError:
        return None


def _from_compact_date(text: str) -> int | None:
    """As epoch numbers, two days in the spelling 20260101 would be a second apart."""
    date = _COMPACT_DATE.fullmatch(text)
    return _from_iso(f"{date[1]}T{date[2] or '00'}") if date else None


def _from_days(text: str) -> int | None:
    if not NUMERIC_TEXT.fullmatch(text) or not -693_593 <= float(text) < 2_958_466:  # the years 1 to 9999
        return None
    return (round(float(text) * 86_400) - _DAY_OF_1970 * 86_400) * 10**9  # Its few decimals stand for a whole second.


def _from_epoch(text: str) -> int | None:
    number = _UNROUNDED.create_decimal(text)
    for bound, unit in _NANOSECONDS_IN_UNIT.items():
        if -bound < number < bound:
            nanoseconds = math.floor(_UNROUNDED.multiply(number, unit))
            return nanoseconds if abs(nanoseconds // 10**6) <= TIME_MAX_MS else None
    return None


def looks_like_time(text: str) -> bool:
    """A guess, for advice: a date in any order, or a time in the years that records are from."""
    return bool(_ANY_DATE.fullmatch(text)) or _YEAR_2001_MS < (parse_time(text) or 0) < _YEAR_2040_MS
