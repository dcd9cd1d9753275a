"""State that outlives a run: read from Redis as keys come up, and written only once the run has succeeded."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from firstseen.errors import SettingsError, Unavailable
from firstseen.protocol.claims import ORIGIN_BYTES, Candidates, Verdicts
from firstseen.settings import FOREVER, Settings
from firstseen.stores.link import Link
from firstseen.stores.memory import MemoryStore

_CALLS_AT_ONCE = 1000
_EARLIER_RUN = bytes(ORIGIN_BYTES)


class SavedState:
    """A memory store that starts from what earlier runs saved. Raises Unavailable when Redis is."""

    def __init__(self, settings: Settings, meaning: Mapping[str, Any], store: MemoryStore) -> None:
        self._settings, self._store = settings, store
        self._link = Link(settings.redis.get_secret_value())
        self._meaning = json.dumps(meaning, sort_keys=True).encode()
        self._meaning_key = f"{settings.pipeline}:pipe:settings".encode()
        # With the meaning in each name, claims of another meaning stay unseen even if the note of it is deleted.
        self._prefix = f"{settings.pipeline}:pipe:{hashlib.sha256(self._meaning).hexdigest()[:8]}:".encode()
        self._stored: dict[bytes, bytes] = {}
        self._fresh: dict[bytes, list[bytes]] = {}
        self._check(self._link.call_each([(self._meaning_key, ("GET", self._meaning_key))])[0])

    def judge(self, candidates: Candidates) -> Verdicts:
        unknown = [key for key in dict.fromkeys(candidates.keys) if key not in self._stored]
        for key, stored in zip(unknown, self._call([("GET", self._prefix + key) for key in unknown])):
            self._stored[key] = stored or b""
            if stored:
                self._store.load(key, stored)
        verdicts = self._store.judge(candidates)
        if self._settings.mode == "changes":
            self._fresh.update((key, [state]) for key, state in verdicts.states.items())
        else:
            for index, (key, row) in enumerate(zip(candidates.keys, candidates.rows)):
                if index not in verdicts.originals:
                    self._fresh.setdefault(key, []).append(row)
        return verdicts

    def save(self) -> None:
        """Write what this run kept. If it stops half way, the next run repeats the rest."""
        self._check(self._call([("SET", self._meaning_key, self._meaning, "NX", "GET")])[0])
        settings = self._settings
        # By the rows' own times a claim is never out of date: tomorrow's export may hold today's rows again.
        lasting = settings.window == FOREVER or (settings.time and "grace" not in settings.model_fields_set)
        expiry = () if lasting else ("PX", settings.window + settings.grace)
        keeps_all = settings.mode == "first" and settings.time
        commands = []
        for key, rows in self._fresh.items():
            saved = [_EARLIER_RUN + row[ORIGIN_BYTES:] for row in rows]
            value = self._stored[key] + b"".join(saved) if keeps_all else saved[-1]
            commands.append(("SET", self._prefix + key, value, *expiry))
            if len(commands) == _CALLS_AT_ONCE:
                self._call(commands)
                commands.clear()
        self._call(commands)

    def close(self) -> None:
        self._link.close()

    def _call(self, commands: list[Any]) -> list[Any]:
        replies = []
        for start in range(0, len(commands), _CALLS_AT_ONCE):
            calls = [(command[1], command) for command in commands[start : start + _CALLS_AT_ONCE]]
            try:
                replies += self._link.call_each(calls)
            except Unavailable:  # Redis closes a connection that idles while a scraper works. Repeating is harmless.
                self._link.close()
                replies += self._link.call_each(calls)
        return replies

    def _check(self, stored: bytes | None) -> None:
        if stored in (None, self._meaning):
            return
        before, now = json.loads(stored or "{}"), json.loads(self._meaning)
        changed = [f"{name} was {json.dumps(before.get(name))}" for name in now if before.get(name) != now[name]]
        raise SettingsError(
            f"The state of {self._settings.pipeline} was saved under other settings: {', '.join(changed)}. "
            "Put them back, or start afresh with another --name."
        )
