"""The errors that users see."""


class FirstseenError(Exception):
    """Something that a person must put right. The message names the cause and the remedy, and holds no secret."""


class SettingsError(FirstseenError):
    """A setting is missing, mistyped or in conflict with another."""


class Unavailable(FirstseenError):
    """A server gives no answer or refuses work for now. A worker waits; a one-off command reports it and exits."""
