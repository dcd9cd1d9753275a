"""The `firstseen` command. A subcommand's module is imported only when it runs, so --help and `pipe` start quickly."""

import difflib
import gc
import importlib
import logging
import os
import re
from typing import Any

import click

from firstseen import logs
from firstseen.cli.printing import print_json, say
from firstseen.cli.repeats import refuse_repeated_flags
from firstseen.errors import FirstseenError, SettingsError

COMMANDS = {
    "Deduplicate": {
        "run": "Publish the unique records of Kafka topics, exactly once.",
        "pipe": "Deduplicate files or standard input, with no server.",
        "expand": "Turn tokens, or a normalized table, back into records.",
    },
    "Batch jobs": {
        "table": "Move the duplicate rows out of a table in SQLite or PostgreSQL.",
        "normalize": "Move the repeated cells of a table to a lookup table.",
        "archive": "Keep many versions of a file in little more space than one.",
    },
    "Before a rollout": {
        "profile": "Measure the duplicates in a topic or a file, and suggest settings.",
        "check": "Try the connections, permissions and settings of a pipeline.",
        "plan": "Print the topics, ACLs and Redis permissions that a pipeline needs.",
    },
    "In production": {
        "status": "Show the workers, lag, rates and state of Redis.",
        "verify": "Compare input and output for lost, repeated and altered records.",
        "explain": "Say whether a record was kept or dropped, and why.",
        "keys": "List the live keys.",
        "forget": "Let some keys through again.",
        "purge": "Forget every key that matches a pattern.",
        "rekey": "Preview a change of settings, or make it on a stopped pipeline.",
        "recover": "Publish the conflicts and dead letters that the output lacks.",
        "reset": "Clear the state of a stopped pipeline.",
    },
}
_PRINT_RECORDS = ("pipe", "expand")  # an error must not land among their records


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for commands in COMMANDS.values() for name in commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name in names:
            return _load(cmd_name)
        if not ctx.resilient_parsing and (meant := difflib.get_close_matches(cmd_name, names, n=1)):
            ctx.fail(f"No such command {cmd_name!r}. Did you mean {meant[0]}?")
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        ctx.meta["firstseen.json"] = "--json" in args
        # A wrong flag or setting is reported before the settings can say how to log.
        formats = [os.environ.get("FIRSTSEEN_LOG_FORMAT", ""), *re.findall(r"--log-format[= ](\S+)", " ".join(args))]
        if formats[-1].lower() == "json":
            logs.configure("json")
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            ctx.invoked_subcommand = name  # for the report of an error
            refuse_repeated_flags(command, rest)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, commands in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(9), summary) for name, summary in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FirstseenError as error:
            _report(ctx, str(error))
            ctx.exit(2 if isinstance(error, SettingsError) else 1)
        except KeyboardInterrupt:
            _report(ctx, "Interrupted before the command had finished.")
            ctx.exit(130)
        except click.UsageError as error:
            from firstseen.settings.values import without_credentials

            path = (error.ctx or ctx).command_path
            _report(ctx, f"{without_credentials(error.format_message())}\nSee `{path} --help`.")
            ctx.exit(2)


def _load(name: str) -> click.Command:
    """Import a subcommand. For a small file, that is nearly all the time that `pipe` takes."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Else importing numpy starts a busy thread for each core.
    gc.disable()  # Modules are not garbage, so looking through them, now or at the exit, finds none.
    try:
        command: click.Command = importlib.import_module(f"firstseen.cli.{name}").command
    finally:
        gc.freeze()
        gc.enable()
    return command


def _report(context: click.Context, message: str) -> None:
    as_json = context.meta.get("firstseen.json")
    if as_json and (context.invoked_subcommand in _PRINT_RECORDS or context.meta.get("firstseen.prints_records")):
        print_json({"error": message}, err=True)
        return
    if as_json:
        print_json({"error": message})
    if logs.as_json():
        logging.getLogger("firstseen").error("%s", message)
    else:
        say(f"Error: {message}", err=True)


@click.group(
    "firstseen", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="firstseen", message="firstseen %(version)s")
def main() -> None:
    """Deduplicate Kafka topics through Redis: nothing lost, nothing repeated inside the window."""
