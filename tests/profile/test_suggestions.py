import json
import random
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from firstseen.cli.main import main
from tests.batch.files.test_messages import framed, schema, uplink  # noqa: F401
from tests.profile import streams

EVENTS = [{"specversion": "1.0", "source": f"/{n % 2}", "id": n // 2, "data": {"n": n}} for n in range(200)]
CHANGES = [{"op": "c", "after": {"id": n}, "source": {"lsn": 1 + n // 10}, "ts_ms": 1} for n in range(200)]


def rows_of(stream):
    return [row for _, row in stream(random.Random(0))]


@pytest.fixture
def pasted(capfd):
    def run(command):
        result = CliRunner().invoke(main, shlex.split(command)[1:], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout + capfd.readouterr().out

    return run


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stream", streams.STREAMS)
def test_the_last_line_keeps_every_event_once_whatever_the_fields_are_called(invoke, pasted, lines, stream, seed):
    events, rows = zip(*stream(random.Random(seed)))
    rows = streams.disguised(rows, seed)
    firsts = {}
    for event, row in zip(events, rows):
        firsts.setdefault(event, row)
    report = invoke(lines(rows)).stdout
    assert list(map(json.loads, pasted(report.splitlines()[-1]).splitlines())) == list(firsts.values()), report


@pytest.mark.parametrize(
    ("stream", "flags"),
    [
        (streams.exact, "--key id"),
        (streams.outbox, "--key id --ignore meta.published_at --ignore meta.relay"),
        (streams.export, "--key id --ignore exported_at"),
        (streams.delivery_ids, "--key id --ignore delivery"),
        (streams.event_types, "--key id"),
        (streams.event_types_without_ids, "--key order --key type"),
        (streams.readings, "--key at --key device --ignore sent"),
        (streams.no_id, "--key record:value --ignore sent"),
    ],
)
def test_the_plainest_key_comes_first(profile, lines, stream, flags):
    found = profile(lines(rows_of(stream)))
    assert (found["candidates"][0]["flags"], found["candidates"][0]["verdict"]) == (flags, "good")
    assert (found["recommended"], found["alternative"]) == (found["candidates"][0], None)


@pytest.mark.parametrize(
    ("rows", "flags"),
    [
        (EVENTS + EVENTS[::5], "--preset cloudevents"),
        (CHANGES + [row | {"ts_ms": 2} for row in CHANGES[::5]], "--preset debezium"),
        ([f"line {n % 200}" for n in range(240)], "--format raw --key record:value"),
    ],
)
def test_envelopes_and_plain_lines(profile, pasted, lines, rows, flags):
    found = profile(lines(rows))
    assert (found["recommended"]["flags"], found["recommended"]["repeats"]) == (flags, 40)
    assert len(pasted(found["steps"][-1]["command"]).splitlines()) == 200


def test_the_differing_fields_are_named_and_a_pair_is_shown(invoke, profile, lines):
    rows = rows_of(streams.outbox)
    path = lines(rows)
    for flags in ((), ("--key", "id")):
        example = profile(path, *flags)["example"]
        one, other = (rows[int(place.removeprefix("events.jsonl:")) - 1] for place in example["places"])
        assert one["id"] == other["id"] == example["same"]["id"]
        assert example["different"] == {
            f"meta.{name}": [one["meta"][name], other["meta"][name]] for name in one["meta"]
        }
        text = " ".join(invoke(path, *flags).stdout.split())
        assert "differ in meta.published_at" in text
        assert other["meta"]["published_at"] in text
    assert one["id"] not in invoke(path, "--hash-keys").stdout


def test_where_the_records_cannot_tell_both_commands_are_given(profile, pasted, lines):
    chance = random.Random(0)
    pairs = streams.retried(chance, streams.payments(chance), lambda copy, place: {"n": 1 + copy})
    found = profile(lines(row for _, row in pairs))
    assert (found["alternative"]["flags"], found["alternative"]["verdict"]) == ("--key id --ignore n", "unsure")
    assert found["example"]["different"] == {"n": ["1", "2"]}
    assert [len(pasted(step["command"]).splitlines()) for step in found["steps"]] == [streams.COUNT, len(pairs)]


def test_a_key_with_conflicts_leads_to_no_command_that_drops(profile, lines):
    path = lines(rows_of(streams.event_types))
    found = profile(path, "--key", "order")
    assert set(found["differing"]) == {"id", "type", "at"}
    assert [step["command"] for step in found["steps"]] == [f"firstseen profile {path}"]


def test_fields_that_the_schema_lacks_are_no_key(invoke, schema, tmp_path):  # noqa: F811
    messages = [uplink(b"same", 1) + b"\xc2\x0c" + framed(b"id-%d" % n) for n in [*range(300), *range(30)]]
    (file := tmp_path / "uplinks.bin").write_bytes(framed(*messages))
    result = invoke(str(file), "--proto", schema["proto"], "--message", schema["message"])
    assert "--key record:value" in result.output
    assert "[unknown]" not in result.output


def test_without_repeats_nothing_is_called_good(invoke, profile, lines):
    path = lines({"price": n / 7, "time": streams.T0 + n, "ref": f"e{n}"} for n in range(50))
    candidates = profile(path)["candidates"]
    assert candidates[0]["flags"] == "--key ref"
    assert {it["verdict"] for it in candidates} == {"no repeats"}
    assert "No duplicates were seen" in invoke(path).stdout


@pytest.mark.parametrize("column", ["Customer's $(e-mail)", "e\x1bmail"])
def test_the_command_survives_a_shell(invoke, lines, tmp_path, column):
    rows = [f"{column};Town", *(f"{n % 30}@example.com;{n % 3}" for n in range(40))]
    command = invoke(lines(rows, "my $export.csv"), "--html", tmp_path / "page.html").stdout.splitlines()[-1]
    assert "record:value" not in command
    done = subprocess.run(
        ["bash", "-c", f"{shlex.quote(sys.executable)} -m {command}"], capture_output=True, check=True
    )
    assert done.stdout.decode().splitlines() == rows[:31]
    assert "<code>firstseen pipe" in (tmp_path / "page.html").read_text()


def test_emails_that_differ_in_letter_case_call_for_fold_case(invoke, pasted, lines):
    contacts = [{"email": f"user{n}@example.com", "name": f"User {n % 70}", "plan": "ab"[n % 2]} for n in range(200)]
    path = lines([*contacts, *(each | {"email": each["email"].title()} for each in contacts[:20])])
    report = invoke(path).stdout
    assert report.splitlines()[-1].endswith("--key email --fold-case")
    assert list(map(json.loads, pasted(report.splitlines()[-1]).splitlines())) == contacts
    assert "20 keys differ from another only in letter case" in invoke(path, "--key", "email").stdout
    assert "letter case" not in invoke(path, "--key", "email", "--fold-case").stdout
