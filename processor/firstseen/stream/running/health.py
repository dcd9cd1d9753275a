"""The liveness and readiness checks. Each returns the reasons why it fails, and an empty list if it passes."""

import time
from collections.abc import Sequence

from firstseen.stream.running.supervisor import Slot

HUNG_AFTER_S = 120
"""A worker reports to its supervisor between calls to servers. This allows for several such calls that time out."""


def silence_s(slot: Slot) -> float:
    """Return the seconds since a worker process last reported, or 0 if the slot has no process at present."""
    return time.monotonic() - slot.heard_at if slot.process else 0


def why_not_alive(slots: Sequence[Slot]) -> list[str]:
    """Only a hung worker fails this. Restarting would not cure an outage, and would begin a restore all over again."""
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
