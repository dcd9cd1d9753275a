"""Whether an instance should be killed, and whether it is doing its work. The two are separate questions."""

import time
from collections.abc import Sequence

from firstseen.stream.running.supervisor import Slot

HUNG_AFTER_S = 120
"""A worker reports between any two calls to a server, waiting or not. This is longer than their timeouts in a row."""


def silence_s(slot: Slot) -> float:
    """How long a worker's process has said nothing. A slot with no process has nobody to speak."""
    return time.monotonic() - slot.heard_at if slot.process else 0


def why_not_alive(slots: Sequence[Slot]) -> list[str]:
    """Only a hung worker counts. A restart would cure no outage, and would begin a restore or a warm-up again."""
    return [
        f"{_name(slot)} has been silent for {silence:.0f} s."
        for slot in slots
        if (silence := silence_s(slot)) > HUNG_AFTER_S
    ]


def why_not_ready(slots: Sequence[Slot]) -> list[str]:
    if not slots:
        return ["The pipelines are being prepared."]
    states = ((slot, slot.stats.state) for slot in slots)
    idle = [
        f"{_name(slot)} is {state}." for slot, state in states if state not in ("running", "standing_by", "caught_up")
    ]
    dying = [
        f"{_name(slot)} keeps dying at {slot.stuck_at[0]}." for slot in slots if slot.crashes > 1 and slot.stuck_at
    ]
    return why_not_alive(slots) or dying or idle


def _name(slot: Slot) -> str:
    return f"Worker {slot.number} of {slot.settings.pipeline}"
