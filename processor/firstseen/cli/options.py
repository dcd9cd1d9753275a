"""Decorators that give a command the settings of `run`. They go below `@click.command()`, and set the logs up too."""

import functools
from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from firstseen import logs
from firstseen.errors import SettingsError
from firstseen.settings import Settings, load_pipelines, load_settings
from firstseen.settings.properties import read_properties
from firstseen.settings.reference import Entry, groups

Command = Callable[..., Any]

_PREFIX = "setting_"  # keeps a setting apart from a command's own parameter, such as explain's KEY

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON for a program to read.")


LOGS = ("log_format", "verbose")
IN_KAFKA = ("name", "output", "brokers", "kafka", "oauth_callback", *LOGS)
"""The settings that find a pipeline. A command that looks into one reads the others from it."""
IN_REDIS = (*IN_KAFKA, "redis")
DECODING = ("schema_registry", "proto", "message")
EVERY = tuple(Settings.model_fields)


def all_but(*unused: str) -> list[str]:
    """The settings that describe a pipeline, as opposed to one run of it, less these."""
    return [name for name in EVERY if name not in ("until_caught_up", "workers", "instance_id", "metrics", *unused)]


def settings_options(*used: str) -> Callable[[Command], Command]:
    """Pass `settings: Settings`: the one pipeline that the file, the variables and the flags describe.

    Only the `used` settings are listed in --help. All are accepted, so that one command line serves every command.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(*args: Any, config: str | None, flags: dict[str, Any], **own: Any) -> Any:
            return command(*args, settings=start_logs(load_settings(config, flags)), **own)

        return flag_options(showing_only({name: {} for name in used}))(with_settings)

    return decorate


def pipelines_options(*used: str) -> Callable[[Command], Command]:
    """The same, passing `pipelines: list[Settings]`: all that the file lists, unless --name picks one."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_pipelines(*args: Any, config: str | None, flags: dict[str, Any], **own: Any) -> Any:
            pipelines = load_pipelines(config, flags)
            start_logs(pipelines[0])
            return command(*args, pipelines=pipelines, **own)

        return flag_options(showing_only({name: {} for name in used}))(with_pipelines)

    return decorate


def start_logs(settings: Settings) -> Settings:
    logs.configure(settings.log_format, settings.verbose)
    return settings


def showing_only(changes: dict[str, dict[str, Any]]) -> Callable[[Entry], Entry | None]:
    """For `flag_options`: list just these settings in --help, each with its changes."""
    return lambda entry: entry._replace(**changes[entry.name]) if entry.name in changes else None


def flag_options(reword: Callable[[Entry], Entry | None]) -> Callable[[Command], Command]:
    """Pass `config` and `flags` as typed, for a command that loads its settings itself.

    `reword` changes what --help says of a setting, or hides it by returning None.
    """

    def show_help(context: click.Context, _: click.Parameter, wanted: bool) -> None:
        if wanted and not context.resilient_parsing:
            click.echo(_help(context, reword))
            context.exit()

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(*args: Any, **parameters: Any) -> Any:
            source = click.get_current_context().get_parameter_source
            given = {name: parameters.pop(_PREFIX + name) for name in Settings.model_fields}
            flags = {name: given[name] for name in given if source(_PREFIX + name) is ParameterSource.COMMANDLINE}
            return command(*args, flags=flags, **parameters)

        options = [
            click.option("--config", metavar="FILE", help="Read settings from this YAML file."),
            *(_option(entry) for entries in groups().values() for entry in entries),
        ]
        decorated: Command = click.option(
            "-h", "--help", is_flag=True, is_eager=True, expose_value=False, callback=show_help, help="Show this help."
        )(with_flags)
        for option in options:
            decorated = option(decorated)
        return decorated

    return decorate


class _SettingOption(click.Option):
    """An option that is listed under its group's heading instead of among the command's own."""

    def get_help_record(self, ctx: click.Context) -> None:
        return None


def _option(entry: Entry) -> Callable[[Command], Command]:
    name = _PREFIX + entry.name
    if not entry.metavar:
        short = ["-v"] if entry.name == "verbose" else []
        return click.option(f"{entry.flag}/--no-{entry.flag[2:]}", *short, name, cls=_SettingOption)
    check = _check_properties if entry.name == "kafka" else None
    return click.option(entry.flag, name, cls=_SettingOption, multiple=entry.repeatable, callback=check)


def _check_properties(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    """Refuse `-X sasl.password SECRET` here, before click quotes the secret as an unexpected argument."""
    try:
        read_properties(given)
    except ValueError as error:
        raise SettingsError(f"-X: {error}.") from None
    return given


def _help(context: click.Context, reword: Callable[[Entry], Entry | None]) -> str:
    formatter = context.make_formatter()
    context.command.format_help(context, formatter)
    for heading, entries in groups().items():
        if rows := [_help_row(entry) for entry in map(reword, entries) if entry]:
            with formatter.section(heading):
                formatter.write_dl(rows, col_max=26)
    formatter.write_paragraph()
    formatter.write_text("Flags override variables, such as FIRSTSEEN_NAME, which override the --config file.")
    return formatter.getvalue().rstrip("\n")


def _help_row(entry: Entry) -> tuple[str, str]:
    notes = " Repeatable." * entry.repeatable + (entry.default and f" [default: {entry.default}]")
    return f"{entry.flag} {entry.metavar}".strip(), entry.description + notes
