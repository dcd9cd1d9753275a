"""Which settings `pipe` has a use for, and where its state is."""

import logging
import os
from typing import Any

from firstseen.batch.engine.storage import Storage
from firstseen.cli.options import start_logs
from firstseen.errors import SettingsError
from firstseen.settings import FOREVER, Settings, load_settings
from firstseen.settings.environment import CONFIG_VARIABLE, read_environment
from firstseen.settings.model import flag_of

SIDE_FILES = ("duplicates", "conflicts", "dead_letters")
_AS_FOR_RUN = (
    *("preset", "time_format", "placeholder", "ignore", "compare", "fold_case", "mode", "keep", "sliding"),
    *("only", "tolerance", "on_duplicate", "on_missing_key", "log_format", "verbose"),
)
HELP: dict[str, dict[str, Any]] = {
    "key": {"description": "A part of the key: a path such as `a.b[0]`, a column's name, or `jmespath:EXPR`."},
    "format": {
        "metavar": "raw|json|csv|tsv",
        "default": "",
        "description": "By default a table for .csv and .tsv files, JSON Lines if a field is named, or plain lines.",
    },
    "proto": {"description": "Read length-delimited Protobuf messages, by this `.proto` file or descriptor set."},
    "message": {},
    "time": {"description": "Take the time from this field or column instead of the clock."},
    "window": {"default": "forever"},
    "duplicates": {"metavar": "FILE", "description": "Write duplicates here."},
    "conflicts": {
        "metavar": "FILE",
        "description": "Write here, not beside -o, the duplicates whose content differs.",
    },
    "on_conflict": {"metavar": "drop", "description": "Drop those, with no warning and no file."},
    "dead_letters": {"metavar": "FILE", "description": "With --on-missing-key dead-letter, write those rows here."},
    "name": {"description": "With --redis, the name that the state is saved under."},
    "redis": {"default": "", "description": "Keep the state here from run to run. Needs --name."},
    "hash_keys": {"description": "Save only digests of keys in the state."},
    "grace": {"description": "How long keys are remembered past the window, in a stream or in saved state."},
    **{name: {} for name in _AS_FOR_RUN},
}
"""Every setting that `pipe` uses, with what its --help says differently from `run`'s."""

_ADDRESSES = {"input", "input_regex", "output", "brokers", "kafka", "oauth_callback", "schema_registry", "metrics"}


def load(
    config: str | None, flags: dict[str, Any], state: str | None, *, to_file: bool
) -> tuple[Settings, Storage | None]:
    """Return the settings, and the storage of the state if one is named."""
    if flags.keys() & {"input", "input_regex", "output"}:
        raise SettingsError("pipe reads no topics. Name files after the command, and the output with -o FILE.")
    # A side file's path need not be a valid topic's name, so its use stands in for it.
    settings = start_logs(load_settings(config, flags | {use: f"file.{use}" for use in SIDE_FILES if use in flags}))
    if "window" not in settings.model_fields_set:
        if settings.sliding:
            raise SettingsError("--sliding waits for a window of silence. Say how long that is, as in --window 10m.")
        settings = settings.model_copy(update={"window": FOREVER})
    if settings.on_missing_key == "dead-letter" and "dead_letters" not in flags:
        raise SettingsError("--on-missing-key dead-letter needs somewhere to put those rows. Add --dead-letters FILE.")
    if "dead_letters" in flags and settings.on_missing_key != "dead-letter":
        raise SettingsError(
            "--dead-letters is for rows with no key. Add --on-missing-key dead-letter, or leave it out."
        )
    storage = _storage(settings, flags, state, from_file=bool(config or os.environ.get(CONFIG_VARIABLE)))
    return _without_unused(settings, flags, saves=bool(storage), to_file=to_file), storage


def _storage(settings: Settings, flags: dict[str, Any], state: str | None, *, from_file: bool) -> Storage | None:
    # Trying a Kafka pipeline's file on a sample must not write to that pipeline's Redis.
    configured = "redis" in settings.model_fields_set and not settings.input and not settings.input_regex
    in_redis = "redis" in flags or (configured and bool(settings.name))
    if state is not None:
        if in_redis or ("name" in flags and not from_file):
            raise SettingsError("--state keeps the state in a file, and --redis with --name in Redis. Choose one.")
        from firstseen.batch.engine.in_sqlite import SqliteStorage

        return SqliteStorage(state)
    if "redis" in flags and not settings.name:
        raise SettingsError("--redis keeps the state under a name. Add one, as in --name nightly-export.")
    if "name" in flags and not in_redis and not from_file:  # where --name may pick a pipeline
        raise SettingsError("--name alone would save nothing. Add --redis URL, or use --state FILE instead.")
    if not in_redis:
        return None
    from firstseen.batch.engine.in_redis import RedisStorage

    return RedisStorage(settings, "pipe")


def _without_unused(settings: Settings, flags: dict[str, Any], *, saves: bool, to_file: bool) -> Settings:
    """Refuse what would be ignored. Only variables and a Kafka pipeline's file may hold such, for `run`."""
    given = settings.model_fields_set
    unused = dict.fromkeys(sorted(given - HELP.keys() - _ADDRESSES), "is for topics, and pipe has no use for it")
    unused |= dict.fromkeys(given & {*SIDE_FILES} - {*flags}, "names a topic, unless it is given as a flag")
    if settings.hash_keys and not saves:
        unused["hash_keys"] = "hides the keys in saved state, and there is none without --state or --redis"
    if "grace" in given and (settings.window == FOREVER or not (saves or settings.time)):
        unused["grace"] = "remembers keys past a finite --window, with --time or in saved state, and here has no effect"
    if settings.on_conflict == "set-aside" and not (to_file or flags.keys() & {"conflicts", "duplicates"}):
        unused["on_conflict"] = "set-aside needs --conflicts FILE or -o FILE, and does nothing without one"
    shared = given if settings.input or settings.input_regex else read_environment(os.environ, os.environ).keys()
    for name, reason in unused.items():
        if name in flags or name not in shared:
            raise SettingsError(f"{flag_of(name)} {reason}. Leave it out.")
    if unused:
        logging.getLogger("firstseen").info("pipe has no use for these settings: %s.", ", ".join(unused))
    return settings.model_copy(update={"on_conflict": None}) if "on_conflict" in unused else settings
