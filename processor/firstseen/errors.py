"""The errors that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class FirstseenError(Exception):
    """Something that a person must put right. The message names the cause and the remedy, and holds no secret."""


class SettingsError(FirstseenError):
    """A setting is missing, mistyped or in conflict with another."""


class Unavailable(FirstseenError):
    """A server gives no answer or refuses work for now. A worker waits; a one-off command reports it and exits."""


@contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Put this around the imports of a library that only an extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SettingsError(f"{feature} needs {error.name}. Run: pip install 'firstseen[{extra}]'") from None
