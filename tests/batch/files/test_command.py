"""`firstseen pipe` as a process between other processes."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from testbed.command import firstseen

PIPE = [sys.executable, "-m", "firstseen", "pipe"]


@contextmanager
def started(*args, **streams):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    with subprocess.Popen([*PIPE, *map(str, args)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def ask(process, text):
    process.stdin.write(text)
    process.stdin.flush()
    return process.stdout.readline()


def test_standard_input_to_standard_output():
    result = firstseen("pipe", stdin="a\nb\na\n")
    assert (result.returncode, result.stdout, result.stderr) == (0, "a\nb\n", "3 read: 2 kept, 1 dropped.\n")


def test_a_start_loads_no_library_that_the_run_has_no_use_for(tmp_path):
    arguments = ["-X", "importtime", *PIPE[1:], "--key", "id", "--state", tmp_path / "s"]
    result = subprocess.run([sys.executable, *arguments], input='{"id":1}', capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert loaded & {"click", "asyncio", "confluent_kafka", "dateutil", "pyarrow", "redis", "rich", "yaml"} == {"click"}


def test_the_window_is_forever_unless_given(tmp_path):
    args = ["--key", "id", "--time", "t", "--json", "--ignore", "t", "--duplicates", tmp_path / "d"]
    result = firstseen("pipe", *args, stdin='{"id":1,"t":0}\n{"id":1,"t":999999}\n')
    assert (json.loads(result.stderr)["duplicates"], (tmp_path / "d").read_text()) == (1, '{"id":1,"t":999999}\n')


@pytest.mark.parametrize("args", [[], ["--format", "json", "--window", "1h"], ["--format", "csv", "--key", "1"]])
def test_rows_come_out_while_the_input_stays_open(args):
    with started(*args) as process:
        assert ask(process, b"1\n2\n") == b"1\n"
        assert process.stdout.readline() == b"2\n"
        assert ask(process, b"2\n3\n") == b"3\n"


def test_ctrl_c_prints_the_summary():
    with started(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        ask(process, b"a\na\n")
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"2 read: 1 kept, 1 dropped.\n")


def test_a_closed_output_ends_it_quietly():
    with started() as process:
        ask(process, b"a\n")
        process.stdout.close()
        assert (process.communicate(b"b\n")[1], process.returncode) == (b"", 0)


def test_a_run_that_is_killed_or_cut_off_loses_nothing(redis):
    args = ["--redis", redis.url, "--name", "n"]
    with started(*args) as process:
        assert ask(process, b"a\nb\n") == b"a\n"
    with started(*args) as process:  # Every write succeeds, and the reader leaves with one row unread.
        process.stdin.write(b"a\nb\n")
        process.stdin.close()
        assert os.read(process.stdout.fileno(), 2) == b"a\n"
        process.stdout.close()
        assert process.wait() == 1
        assert b"no state was saved" in process.stderr.read()
    with started(*args) as process:
        assert process.communicate(b"a\nb\n")[0] == b"a\nb\n"
    assert firstseen("pipe", *args, stdin="a\nb\nc\n").stdout == "c\n"


def test_a_kafka_pipelines_file_leaves_its_redis_alone(redis, tmp_path):
    (tmp_path / "c").write_text(f"name: n\ninput: a\noutput: b\nkey: id\nduplicates: d\nredis: {redis.url}")
    assert firstseen("pipe", "--config", "c", stdin='{"id":1}\n' * 2, cwd=tmp_path).stdout == '{"id":1}\n'
    assert (redis.call("DBSIZE"), os.listdir(tmp_path)) == (0, ["c"])


@pytest.mark.parametrize(
    ("args", "says"),
    [
        (["absent"], "Cannot read absent"),
        (["f", "--duplicates", "./f"], "would overwrite f"),
        (["f", "--output", "g"], "reads no topics"),
        (["f", "--redis", "redis://localhost"], "--name"),
        (["f", "--store", "compact"], "--store is for topics"),
        (["f", "--hash-keys"], "none without --state"),
        (["f", "--grace", "1h"], "has no effect"),
        (["f", "--sliding"], "--window 10m"),
        (["f", "--state", "g", "--dry-run", "-o", "./f"], "would replace"),
        (["f", "--state", "g", "-o", "./f"], "would replace"),
        (["f", "--dry-run"], "Add --state"),
        (["f", "--key", "a", "--on-conflict", "set-aside"], "needs --conflicts FILE"),
        (["f", "--mode", "changes", "--conflicts", "g"], "--conflicts is for --mode first"),
        (["f", "--state", "f"], "would overwrite f"),
        (["f", "--state", "g", "--duplicates", "g"], "a file of their own"),
        (["f", "--state", "absent/g"], "folder is missing"),
        (["f", "--state", "g", "--key", "a", "--deleted", "h", "--window", "1d"], "--window forever"),
    ],
)
def test_mistakes(tmp_path, args, says):
    (tmp_path / "f").write_text("a\na\n")
    result = firstseen("pipe", *args, cwd=tmp_path)
    assert result.returncode
    assert says in result.stderr
    assert (result.stdout, (tmp_path / "f").read_text()) == ("", "a\na\n")


def test_a_setting_for_topics_is_refused_unless_run_shares_it(tmp_path):
    (tmp_path / "c").write_text("store: compact")
    assert "--store is for topics" in firstseen("pipe", "--config", "c", cwd=tmp_path).stderr
    result = firstseen("pipe", env={"FIRSTSEEN_STORE": "compact"}, stdin="a\na\n")
    assert (result.stdout, "no use for these settings: store." in result.stderr) == ("a\n", True)


def test_a_large_file_shows_a_bar_on_a_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    (tmp_path / "f").write_bytes((b"x" * 999 + b"\n") * 11_000)
    screen, terminal = pty.openpty()
    shown = b""
    with started(tmp_path / "f", stderr=terminal) as process, open(screen, "rb", buffering=0) as file:
        os.close(terminal)
        with suppress(OSError):  # Linux's way to say that the terminal has closed
            while chunk := file.read(4096):
                shown += chunk
        assert len(process.stdout.read()) == 1000
    assert b"11.0 MB" in shown


def test_a_name_without_redis_is_refused_since_nothing_would_be_saved(tmp_path):
    (tmp_path / "rows").write_text("a\n")
    result = firstseen("pipe", tmp_path / "rows", "--name", "nightly")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Add --redis" in result.stderr
