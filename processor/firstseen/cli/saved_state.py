"""`keys`, `forget` and `reset` on the state that `pipe` saves, which need no Kafka."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import click

from firstseen.batch.engine.in_redis import RedisStorage
from firstseen.batch.engine.in_sqlite import SqliteStorage
from firstseen.batch.engine.saved import forgetting, pages_of_keys
from firstseen.batch.engine.storage import Storage
from firstseen.cli.printing import format_time, print_json, safe, say, table
from firstseen.errors import SettingsError
from firstseen.identity import Identity, describe_key, settings_of
from firstseen.identity.keys import DIGEST
from firstseen.model.claims import claims_in, time_of
from firstseen.settings import Settings
from firstseen.stream.admin.patterns import Patterns

state_option = click.option("--state", metavar="FILE", help="Work on this state of `pipe`, and not on a pipeline.")


class Saved(NamedTuple):
    storage: Storage
    settings: Settings
    """The key settings that it was saved under."""


def find_saved(settings: Settings, path: str | None) -> Saved | None:
    """The state in this file or, where nothing points to Kafka, the one that `pipe` keeps under this name in Redis."""
    given = settings.model_fields_set
    storage: Storage
    if path is not None:
        storage = SqliteStorage(path)
    elif {"redis", "name"} <= given and not given & {"brokers", "input", "input_regex", "output"}:
        storage = RedisStorage(settings, "pipe")
    else:
        return None
    with closing(storage):
        note = storage.note()
    if note:
        return Saved(storage, Settings(**settings_of(json.loads(note))))
    if path is not None:
        raise SettingsError(f"{path} holds no state. `firstseen pipe --state {path}` saves one.")
    return None


def show_keys(saved: Saved, pattern: str, limit: int, as_json: bool) -> None:
    storage, settings = saved
    if settings.hash_keys and pattern != "*" and not pattern.startswith("#"):
        raise SettingsError("With --hash-keys only digests are stored, so no pattern can see a key's text. Use '*'.")
    patterns, digests = Patterns([pattern], fold_case=settings.fold_case), False
    found: set[bytes] = set()
    with closing(storage):
        for page in pages_of_keys(storage):
            found.update(patterns.keys(page))
            digests = digests or DIGEST in b"".join(page)
            if limit and len(found) > limit:
                break
        keys = sorted(found)[: limit or None]
        times = {
            key: time_of(value) if settings.mode.compares_readings else max(map(time_of, claims_in(value)))
            for key, value in zip(keys, storage.get(keys))
            if value
        }
    more = len(found) > len(keys)
    if as_json:
        listed = [{"key": describe_key(key), "time": at} for key, at in times.items()]
        print_json({"keys": listed, "more": more, "digests": digests})
        return
    rows = [(describe_key(key), format_time(at)) for key, at in times.items()]
    say(table(("Key", "Time"), rows) if rows else "No saved key matches.")
    if more:
        say("More keys match. Narrow the pattern, or raise --limit.", err=True)
    if digests and pattern != "*":
        say("Long keys are stored as digests, and match only as # and hex digits. `forget` takes them whole.", err=True)


def forget_keys(saved: Saved, typed: Sequence[Sequence[str]], as_json: bool) -> None:
    storage, identity = saved.storage, Identity(saved.settings)
    candidates = [identity.keys_for(parts) for parts in typed]
    with closing(storage):
        results = [("|".join(parts), any(storage.get(keys))) for parts, keys in zip(typed, candidates)]
        storage.write([forgetting([key for keys in candidates for key in keys])])
        if isinstance(storage, SqliteStorage):
            storage.erase_deleted()
    if as_json:
        print_json({"keys": [{"key": key, "was_live": live} for key, live in results]})
        return
    for key, live in results:
        absent = f"{safe(key)} is not in the state of {storage.name}, whose key is {identity.key_names}."
        say(f"Forgot {safe(key)}." if live else absent)


def reset_state(saved: Saved, yes: bool, as_json: bool) -> None:
    storage = saved.storage
    confirm(f"This empties the state that `pipe` saved in {storage.name}. Its next run writes every row again.", yes)
    with closing(storage):
        count = sum(map(len, pages_of_keys(storage)))
        storage.clear()
    if as_json:
        print_json({"state": storage.name, "keys": count})
    else:
        say(f"Emptied the state of {storage.name}, which had {count:,} keys.")


def confirm(warning: str, yes: bool) -> None:
    """Raise SettingsError unless the user agrees to a reset."""
    if not yes:
        say(warning, err=True)
        try:
            yes = click.confirm("Go on?", err=True)
        except click.Abort:
            say("" if sys.stdin.isatty() else "\nThere is no one to ask. To reset from a script, add --yes.", err=True)
    if not yes:
        raise SettingsError("Nothing was deleted.")
