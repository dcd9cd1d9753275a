"""Turning a topic's tokens back into values."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from firstseen.api.messages import to_records
from firstseen.settings import load_settings
from firstseen.stream.admin.expand import Expander


def expand(messages: Iterable[object], config: str | Path | None = None, **settings: Any) -> list[bytes | None]:
    """Return each message's value or, for a token, its original's. The settings are given as for `run`.

    Raises NoOriginal for a token whose original is gone, or is not in a topic of `input` or `input_regex`.
    """
    records = to_records(messages)
    with Expander(load_settings(config, settings)) as expander:
        expanded = expander.expand_all(zip(records.values, records.headers))
    for each in expanded:
        if each.error:
            raise each.error
    return [each.value for each in expanded]
