"""The modes of a pipeline. One is chosen at start-up, and the stream processor asks it wherever modes differ.

To add a mode, write one file here with a subclass of `Mode` or of the nearest mode, and choose it in `mode_of`.
The name that users give to --mode is in `firstseen.settings.modes`, which code outside the worker asks.
"""

from firstseen.identity import Identity
from firstseen.settings import Settings
from firstseen.stream.modes.base import Mode
from firstseen.stream.modes.changes import Changes
from firstseen.stream.modes.first import First
from firstseen.stream.modes.sliding import Sliding

__all__ = ["Mode", "mode_of"]


def mode_of(settings: Settings, identity: Identity) -> Mode:
    if settings.mode.compares_readings:
        return Changes(settings, identity)
    return (Sliding if settings.sliding else First)(settings, identity)
