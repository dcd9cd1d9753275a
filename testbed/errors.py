"""The testbed's one error."""


class SetupError(Exception):
    """A program is missing, or a server would not start. The message says what to do."""
