"""Turning a caller's keyword arguments into settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from firstseen.errors import SettingsError
from firstseen.identity import KeyFunction

Key = str | Sequence[str] | KeyFunction
"""One part of a key as `--key` takes it, several, or a function."""


def split_arguments(key: Key | None, others: Mapping[str, Any]) -> tuple[dict[str, Any], KeyFunction | None]:
    """Return the settings that were given, and the key function if the key is one."""
    for name in ("window", "grace"):
        # Settings would read 60 as milliseconds, where most callers mean seconds.
        if isinstance(number := others.get(name), int | float):
            raise SettingsError(f'{name}={number} has no unit. Give text such as "{number}s", or a timedelta.')
    function = key if callable(key) else None
    given = {**others, "key": () if function else key}
    return {name: value for name, value in given.items() if value is not None}, function
