"""Putting the layers together: the file, then the variables, then the flags."""

import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firstseen.errors import SettingsError
from firstseen.settings.conflicts import unused
from firstseen.settings.environment import CONFIG_VARIABLE, read_environment
from firstseen.settings.model import Settings
from firstseen.settings.properties import read_properties
from firstseen.settings.values import shown

_ONE_PER_COMMAND = ("metrics", "log_format", "verbose")


def load_pipelines(
    config: str | Path | None = None,
    flags: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> list[Settings]:
    """Return every pipeline that the file lists, or the one that `name` picks. Raises SettingsError."""
    pipelines = _load(config, flags, environ)
    return pipelines if "start" in (flags or {}) else [settings.with_saved_start() for settings in pipelines]


def _load(config: str | Path | None, flags: Mapping[str, Any] | None, environ: Mapping[str, str]) -> list[Settings]:
    config = config or environ.get(CONFIG_VARIABLE)
    if not config:
        return [Settings(**_merge(read_environment(environ), flags or {}))]

    from firstseen.settings.config_file import ConfigFile  # here, so that a run with no file starts sooner

    file = ConfigFile(Path(config), environ)
    overrides = _merge(read_environment(environ, file.variables_used), flags or {})
    if not file.pipelines:
        return [Settings(**_merge(file.shared, overrides))]

    wanted = overrides.pop("name", None)
    listed = [_merge(file.shared, own) for own in file.pipelines]
    names = [_name(given) for given in listed]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SettingsError(f"{config} lists two pipelines called {shown(repeated[0])}. Give each its own name.")
    if wanted is not None and wanted not in names:
        raise SettingsError(f"{config} has no pipeline called {shown(wanted)}. It lists {', '.join(names)}.")
    pipelines = []
    merged = [_merge(given, overrides) for given in listed]
    for index, (name, given) in enumerate(zip(names, merged)):
        if wanted in (None, name):
            later = [str(each.get("output", "")) for each in merged[index + 1 :] if each.get("input_regex")]
            try:
                settings = Settings(**given)
                # What is set for all pipelines, such as a registry, may be meant for only some of them.
                if spare := unused(settings).keys() - file.pipelines[index].keys() if len(names) > 1 else None:
                    settings = Settings(**{setting: given[setting] for setting in given.keys() - spare})
                pipelines.append(settings.followed_by(later if given.get("input_regex") else ()))
            except SettingsError as error:
                raise SettingsError(f"{config}, pipeline {shown(name)}: {error}") from None
    if len({settings.pipeline for settings in pipelines}) < len(pipelines):
        raise SettingsError(f"With one --output, the pipelines of {config} would share a name. Give each its own.")
    for setting in _ONE_PER_COMMAND:
        if len({getattr(settings, setting) for settings in pipelines}) > 1:
            raise SettingsError(f"{config}: all pipelines of a command share `{setting}`. Set it at the top level.")
    return pipelines


def load_settings(
    config: str | Path | None = None,
    flags: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """Return the one pipeline that is meant. Raises SettingsError."""
    first, *others = load_pipelines(config, flags, environ)
    if others:
        names = ", ".join(settings.pipeline for settings in (first, *others))
        raise SettingsError(f"The file lists several pipelines. Pick one with --name: {names}.")
    return first


def _name(given: Mapping[str, Any]) -> str:
    name, output = (str(given.get(setting, "")) for setting in ("name", "output"))
    return Settings.model_construct(name=name, output=output).pipeline


def _merge(lower: Mapping[str, Any], upper: Mapping[str, Any]) -> dict[str, Any]:
    """A value replaces the one below it, lists too. Kafka properties add up, one by one."""
    merged = {**lower, **upper}
    if "kafka" in lower and "kafka" in upper:
        try:
            merged["kafka"] = read_properties(lower["kafka"]) | read_properties(upper["kafka"])
        except ValueError as error:
            raise SettingsError(f"-X: {error}.") from None
    return merged
