"""From a record to its key, its time and its content. docs/keys.md states the rules."""

from firstseen.identity.identity import Identity, settings_of
from firstseen.identity.key_function import KeyFunction, Record
from firstseen.identity.keys import describe_key
from firstseen.identity.oddities import ODDITIES
from firstseen.times import parse_time

__all__ = ["ODDITIES", "Identity", "KeyFunction", "Record", "describe_key", "parse_time", "settings_of"]
