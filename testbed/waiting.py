"""Waiting on a condition, in place of sleeping for a guessed time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_until(
    condition: Callable[[], T | None],
    timeout: float = 60,
    what: str = "the condition",
    *,
    ignoring: tuple[type[Exception], ...] = (),
) -> T:
    """Return the condition's first true result, or raise TimeoutError. Errors in `ignoring` mean "not yet"."""
    deadline = time.monotonic() + timeout
    pause_s = 0.005
    while True:
        ignored = None
        try:
            if result := condition():
                return result
        except ignoring as error:
            ignored = error
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Waited {timeout:g} s for {what}") from ignored
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.1)
