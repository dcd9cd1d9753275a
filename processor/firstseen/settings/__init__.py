"""A pipeline's settings, and how they are read from flags, variables and files."""

from firstseen.settings.durations import FOREVER, format_duration, parse_duration
from firstseen.settings.model import Settings

__all__ = ["FOREVER", "Settings", "format_duration", "parse_duration"]
