"""Where saved claims are kept. A storage's note is a JSON object of the key settings that they were made under."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from firstseen.errors import SettingsError


class Storage(Protocol):
    """Values by key. Read the note before anything else. Raises FirstseenError, which for an outage is Unavailable."""

    name: str
    """For messages."""

    path: str | None
    """Its file, if it is one."""

    def check_writable(self) -> None:
        """Fail now, if it is plain that `write` would."""

    def note(self, proposed: bytes = b"", *, write: bool = False) -> bytes:
        """Return the stored note or, where there is none, the proposed one, which `write` then stores."""

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]: ...

    def write(self, changes: Iterable[Mapping[bytes, bytes]], life_ms: int | None = None) -> None:
        """Apply changes in order, each before the next is asked for. An empty value deletes its key."""

    def pages(self) -> Iterator[list[bytes]]:
        """Yield every key. One may come twice."""

    def everything(self, input_bytes: int) -> Iterator[list[tuple[bytes, bytes]]] | None:
        """Yield sorted pages of keys with their values. None if `get` is the quicker way for an input of this size."""

    def clear(self) -> None:
        """Delete every key, and then the note."""

    def close(self) -> None: ...


def refuse_other_settings(storage: Storage, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """Raise SettingsError if the stored note names other settings than the wanted ones."""
    if changed := [name for name in {**wanted, **stored} if stored.get(name) != wanted.get(name)]:
        were = ", ".join(f"{name} was {json.dumps(stored.get(name))}" for name in changed)
        raise SettingsError(
            f"The state of {storage.name} was saved under other settings: {were}. Put them back to go on. "
            "With another --name or --state file, all that was seen before passes again."
        )
