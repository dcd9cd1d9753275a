import json
import logging
import subprocess
import sys
import types

import click
import pytest
from click.testing import CliRunner

from firstseen import logs
from firstseen.cli import printing
from firstseen.cli.main import COMMANDS, main
from firstseen.cli.options import json_option, settings_options
from firstseen.errors import Unavailable
from firstseen.settings import Settings
from firstseen.settings.model import flag_of


@pytest.fixture(autouse=True)
def own_logger(monkeypatch):
    logger = logging.getLogger("firstseen")
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level
    yield
    logger.setLevel(level)


@pytest.fixture
def explain(monkeypatch):
    """Run the real group and decorators around a command that only shows what it was given."""

    @click.command()
    @click.argument("key")
    @settings_options("name")
    @json_option
    def command(key, settings, as_json):
        if key == "down":
            raise Unavailable("Redis is \x1b[31mdown.")
        printing.print_json([key, settings.key, settings.fold_case, as_json])

    monkeypatch.setitem(sys.modules, "firstseen.cli.explain", types.SimpleNamespace(command=command))
    return lambda *args, **env: CliRunner().invoke(main, ["explain", *args], env=env)


def test_only_flags_that_were_typed_override_variables(explain):
    assert json.loads(explain("k", "--key", "a", "--key", "b", FIRSTSEEN_FOLD_CASE="1").stdout) == [
        "k",
        ["a", "b"],
        True,
        False,
    ]
    assert json.loads(explain("k", "--no-fold-case", "--json", FIRSTSEEN_FOLD_CASE="1").stdout) == [
        "k",
        [],
        False,
        True,
    ]


def listed_by(command):
    shown = CliRunner().invoke(main, [command, "--help"]).stdout
    return {name for name in Settings.model_fields if f"\n  {flag_of(name)} " in shown}


def test_help_names_the_settings_that_a_command_uses():
    assert listed_by("run") == set(Settings.model_fields)
    assert listed_by("status") == {
        "name",
        "output",
        "brokers",
        "kafka",
        "oauth_callback",
        "redis",
        "log_format",
        "verbose",
    }
    for command in {name for commands in COMMANDS.values() for name in commands} - {"run"}:
        assert listed_by(command).isdisjoint({"workers", "metrics", "instance_id", "until_caught_up"}), command


def test_an_error_is_one_harmless_message(explain):
    result = explain("down")
    assert (result.exit_code, result.stdout, result.stderr) == (1, "", "Error: Redis is \\x1b[31mdown.\n")
    assert json.loads(explain("down", "--json").stdout) == {"error": "Redis is \x1b[31mdown."}
    assert json.loads(explain("down", "--log-format", "json").stderr)["level"] == "error"
    assert "--window" in json.loads(explain("k", "--json", "--windw", "1h").stdout)["error"]


@pytest.mark.parametrize("args", [["-X", "sasl.password", "hunter2"], ["redis://:hunter2@h"], ["--redis", "hunter2"]])
def test_a_misplaced_secret_is_not_repeated(explain, args):
    result = explain("k", *args)
    assert result.exit_code == 2
    assert "hunter2" not in result.output


def test_top_level():
    assert "Did you mean status?" in CliRunner().invoke(main, ["stats"]).stderr
    assert CliRunner().invoke(main, ["--version"]).stdout.startswith("firstseen 0.")
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "firstseen", "-h"], capture_output=True, text=True)
    assert "purge" in run.stdout
    assert [heavy for heavy in ("confluent_kafka", "redis", "rich") if f" {heavy}\n" in run.stderr] == []


def test_logs(capsys):
    log = logging.getLogger("firstseen.test")
    logs.configure("text", verbose=False)
    log.debug("unseen")
    log.warning("key %s", "a\nb\u202e", extra={"pipeline": "orders", "worker": 0})
    assert capsys.readouterr().err[9:] == "[orders/0] warning: key a\\nb\\u202e\n"
    logs.configure("json", verbose=True)
    log.debug("a\nb", extra={"worker": 0})
    event = json.loads(capsys.readouterr().err)
    assert event == {"time": event["time"], "level": "debug", "message": "a\nb", "worker": 0}


def test_printing():
    assert printing.table(["key", "n"], [[b"\xff\x1b", 1234], ["日本", None]]).split("\n") == [
        "key           n",
        "\\xff\\x1b  1,234",
        "日本          -",
    ]
    assert [printing.format_bytes(n) for n in (512, 999_999, 1_500_000_000)] == ["512 B", "1.0 MB", "1.5 GB"]
    assert [printing.format_time(n) for n in (1000, 2**52)] == ["1970-01-01T00:00:01Z", f"{2**52} ms"]
