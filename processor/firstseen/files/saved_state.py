"""State that outlives a run: read from Redis as keys come up, and written only once the run has succeeded."""

from collections.abc import Mapping
from typing import Any

from firstseen.model.claims import POSITION_BYTES, Candidates, Verdicts
from firstseen.settings import FOREVER, Settings
from firstseen.stores.memory import MemoryStore
from firstseen.stores.saved import CALLS_AT_ONCE, SavedKeys

_EARLIER_RUN = bytes(POSITION_BYTES)


class SavedState:
    """A memory store that starts from what earlier runs saved. Raises Unavailable when Redis is."""

    def __init__(self, settings: Settings, key_settings: Mapping[str, Any], store: MemoryStore) -> None:
        self._settings, self._store = settings, store
        self._redis = SavedKeys(settings, "pipe", key_settings)
        self._stored: dict[bytes, bytes] = {}
        self._fresh: dict[bytes, list[bytes]] = {}
        self._redis.check_key_settings(note=False)

    def judge(self, candidates: Candidates) -> Verdicts:
        unknown = [key for key in dict.fromkeys(candidates.keys) if key not in self._stored]
        for key, stored in zip(unknown, self._redis.call([("GET", self._redis.prefix + key) for key in unknown])):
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
        self._redis.check_key_settings(note=True)
        settings = self._settings
        # By the rows' own times a claim is never out of date: tomorrow's export may hold today's rows again.
        lasting = settings.window == FOREVER or (settings.time and "grace" not in settings.model_fields_set)
        expiry = () if lasting else ("PX", settings.window + settings.grace)
        keeps_all = settings.mode == "first" and settings.time
        commands = []
        for key, rows in self._fresh.items():
            saved = [_EARLIER_RUN + row[POSITION_BYTES:] for row in rows]
            value = self._stored[key] + b"".join(saved) if keeps_all else saved[-1]
            commands.append(("SET", self._redis.prefix + key, value, *expiry))
            if len(commands) == CALLS_AT_ONCE:
                self._redis.call(commands)
                commands.clear()
        self._redis.call(commands)

    def close(self) -> None:
        self._redis.close()
