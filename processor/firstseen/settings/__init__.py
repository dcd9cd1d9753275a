"""A pipeline's settings, and how they are read from flags, variables and files."""

from firstseen.settings.durations import FOREVER, format_duration, parse_duration
from firstseen.settings.loader import load_pipelines, load_settings
from firstseen.settings.model import Settings

__all__ = ["FOREVER", "Settings", "format_duration", "load_pipelines", "load_settings", "parse_duration"]
