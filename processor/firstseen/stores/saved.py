"""Redis for the uses that have no Kafka transaction, and so write a claim only after its record is dealt with."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from firstseen.errors import SettingsError, Unavailable
from firstseen.settings import Settings
from firstseen.stores.link import Command, Link

CALLS_AT_ONCE = 1000


class SavedKeys:
    """The keys under `NAME:USE:`, which are tied to the settings that give them their meaning.

    It connects on first use, and raises Unavailable when Redis is.
    """

    def __init__(self, settings: Settings, use: str, key_settings: Mapping[str, Any]) -> None:
        self._name = settings.pipeline
        self._link = Link(settings.redis.get_secret_value())
        self._key_settings = json.dumps(key_settings, sort_keys=True).encode()
        self._settings_key = f"{self._name}:{use}:settings".encode()
        # With the meaning in each name, claims of another meaning stay unseen even if the note of it is deleted.
        self.prefix = f"{self._name}:{use}:{hashlib.sha256(self._key_settings).hexdigest()[:8]}:".encode()

    def check_key_settings(self, *, note: bool) -> None:
        """Refuse state that was saved under other settings. With `note`, record these where there are none."""
        key = self._settings_key
        [stored] = self.call([("SET", key, self._key_settings, "NX", "GET") if note else ("GET", key)])
        if stored in (None, self._key_settings):
            return
        before, now = json.loads(stored or "{}"), json.loads(self._key_settings)
        changed = [f"{name} was {json.dumps(before.get(name))}" for name in now if before.get(name) != now[name]]
        raise SettingsError(
            f"The state of {self._name} was saved under other settings: {', '.join(changed)}. "
            "Put them back, or start afresh with another --name."
        )

    def call(self, commands: Sequence[Command]) -> list[Any]:
        """Run commands that are harmless to repeat, each where its first key lives."""
        replies = []
        for start in range(0, len(commands), CALLS_AT_ONCE):
            calls = [(command[1], command) for command in commands[start : start + CALLS_AT_ONCE]]
            try:
                replies += self._link.call_each(calls)
            except Unavailable:  # Redis closes a connection that idles while its user works.
                self._link.close()
                replies += self._link.call_each(calls)
        return replies

    def close(self) -> None:
        self._link.close()
