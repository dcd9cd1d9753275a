"""Whether a command should be killed, and whether it is doing its work. The two are separate questions."""

import time
from collections.abc import Sequence

from firstseen.running.supervisor import Post

HUNG_AFTER_S = 120
"""A worker reports between any two calls to a server, waiting or not. This is longer than their timeouts in a row."""


def silence_s(post: Post) -> float:
    """How long a worker's process has said nothing. A post with no process has nobody to speak."""
    return time.monotonic() - post.heard_at if post.process else 0


def why_not_alive(posts: Sequence[Post]) -> list[str]:
    """Only a hung worker counts. A restart would cure no outage, and would begin a restore or a warm-up again."""
    return [
        f"{_name(post)} has been silent for {silence:.0f} s."
        for post in posts
        if (silence := silence_s(post)) > HUNG_AFTER_S
    ]


def why_not_ready(posts: Sequence[Post]) -> list[str]:
    if not posts:
        return ["The pipelines are being prepared."]
    states = ((post, post.tally.state) for post in posts)
    idle = [f"{_name(post)} is {state}." for post, state in states if state not in ("running", "caught_up")]
    return why_not_alive(posts) or idle


def _name(post: Post) -> str:
    return f"Worker {post.number} of {post.settings.pipeline}"
