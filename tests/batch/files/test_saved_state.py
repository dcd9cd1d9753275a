"""State from run to run, in Redis and in a file."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from firstseen.cli.saved_state import find_saved, forget_keys, reset_state
from firstseen.errors import FirstseenError, SettingsError
from firstseen.settings import Settings
from testbed.cluster import Cluster
from testbed.command import firstseen


@pytest.fixture(params=["redis", "file"])
def where(request, tmp_path):
    if request.param == "file":
        return {"state": tmp_path / "state.db"}
    return {"redis": request.getfixturevalue("redis").url, "name": "n"}


@pytest.fixture
def flags(where):
    return [f"--{name}={value}" for name, value in where.items()]


@pytest.fixture
def nightly(pipe, where):
    def run(rows, header="id,v", **options):
        table = "".join(f"{row}\n" for row in (header, *rows.split())).replace("_", " ")
        output, _ = pipe(table, **{"format": "csv", "key": "id"} | options | where)
        return " ".join(output.decode().replace(" ", "_").split()[1:])

    return run


def test_only_what_is_new(nightly):
    assert nightly("a,1 settings,1 a,2") == "a,1 settings,1"
    assert nightly("a,1 b,1 settings,1", dry_run=True) == "b,1"
    assert nightly("a,1 b,1 settings,1") == "b,1"
    assert nightly("b,1") == ""


def test_only_what_has_changed(nightly):
    options = {"mode": "changes", "keep": "last"}
    assert nightly("a,0 a,1 b,1", **options) == "a,1 b,1"
    assert nightly("a,0 a,1 b,2", **options) == "b,2"
    assert nightly("a,1 b,1", **options) == "b,1"


@pytest.mark.parametrize("options", [{}, {"time": "t"}, {"time": "t", "keep": "last", "compare": "v"}])
def test_after_an_older_export_the_newer_one_is_written_again(nightly, options):
    newer, older = "a,new,2026-03-02", "a,old,2026-03-01"
    written = [nightly(rows, "id,v,t", mode="changes", **options) for rows in (newer, older, newer, newer)]
    assert written == [newer, older, newer, ""]


def test_a_cells_spelling_is_a_change_and_the_headers_letter_case_is_none(nightly):
    assert nightly("1, 2,a 3,a", "id,Name", mode="changes") == "1, 2,a 3,a"
    assert nightly('1,"" 2,_a 3,a', "id,Name", mode="changes") == '1,"" 2,_a'
    assert nightly('1,"" 2,_a 3,a', "ID,NAME", mode="changes") == ""


def test_keep_with_state_writes_the_newer_row_or_is_refused(nightly):
    with pytest.raises(SettingsError, match="--mode changes"):
        nightly("a,1", keep="last", time="v")
    assert [nightly(row, keep="last", time="v", mode="changes") for row in ("a,1", "a,2")] == ["a,1", "a,2"]


def test_every_claim_of_a_key_is_saved(nightly):
    options = {"time": "v", "window": "10s"}
    assert nightly("a,100 a,0", **options) == "a,100 a,0"
    assert nightly("a,50 a,105 a,9", **options) == "a,50"
    assert nightly("a,1 a,55 a,91 a,10", **options) == "a,10"
    assert nightly("a,-15 a,29 a,69", time="v", window="20s") == ""


@pytest.mark.usefixtures("any_blocks")
def test_a_sliding_window_goes_on_from_run_to_run(nightly):
    options = {"time": "v", "window": "10s", "sliding": True}
    assert nightly("a,0 a,3 a,9 a,18", **options) == "a,0"
    assert nightly("a,27 a,-9 a,37", **options) == "a,37"
    with pytest.raises(SettingsError, match="sliding was true"):
        nightly("a,1", time="v", window="10s")


def test_in_redis_only_claims_made_by_the_clock_expire(pipe, redis):
    assert [pipe("a\n", window="1h", redis=redis.url, name="n").output for _ in range(2)] == [b"a\n", b""]
    pipe('{"t":1}\n', key="t", time="t", window="1h", redis=redis.url, name="timed")
    lives = {key: redis.client().pttl(key) for key in redis.client().keys("*")}
    [(key, life)] = [each for each in lives.items() if each[1] != -1]
    assert (len(lives), key[:7], 3_500_000 < life <= 3_720_000) == (4, b"n:pipe:", True)


def test_in_a_file_they_expire_too(pipe, tmp_path, monkeypatch):
    for now, rows, written, stored in [
        (0, "a\n", b"a\n", 1),
        (3_719_999, "a\n", b"", 1),
        (3_720_000, "b\n", b"b\n", 1),
    ]:
        monkeypatch.setattr("firstseen.batch.engine.in_sqlite._now_ms", lambda now=now: now)
        assert pipe(rows, window="1h", state=tmp_path / "s").output == written
        with closing(sqlite3.connect(tmp_path / "s")) as database:
            assert database.execute("SELECT count(*) FROM claims").fetchone() == (stored,)


def test_a_failed_run_saves_nothing(nightly, monkeypatch):
    monkeypatch.setattr("firstseen.batch.files.source.BLOCK_BYTES", 4)
    with pytest.raises(FirstseenError, match="quote"):
        nightly('a,1 b,"')
    assert nightly("a,1 b,1") == "a,1 b,1"


def test_a_save_to_a_file_that_fails_half_way_changes_nothing(pipe, tmp_path, monkeypatch):
    monkeypatch.setattr("firstseen.batch.files.source.BLOCK_BYTES", 2)
    pipe("x\n", format="raw", state=tmp_path / "s")
    with closing(sqlite3.connect(tmp_path / "s", isolation_level=None)) as database:
        full = "WHEN (SELECT count(*) FROM claims) = 3 BEGIN SELECT RAISE(FAIL, 'disk full'); END"
        database.execute(f"CREATE TRIGGER full BEFORE INSERT ON claims {full}")
        with pytest.raises(FirstseenError, match=r"disk full\. It is unchanged"):
            pipe("a\nb\nc\n", format="raw", state=tmp_path / "s")
        database.execute("DROP TRIGGER full")
    assert pipe("a\nb\nc\nx\n", format="raw", state=tmp_path / "s").output == b"a\nb\nc\n"


def test_a_changed_key_is_refused(nightly):
    nightly("a,1")
    with pytest.raises(SettingsError, match=r'key was \["id"\].*another --name'):
        nightly("a,1", key="v")


def test_a_file_that_is_no_state_is_left_alone(pipe, tmp_path):
    for name, statement in [("theirs", "CREATE TABLE claims (key)"), ("newer", "PRAGMA user_version = 2")]:
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    (tmp_path / "text").write_text("id,v\n" * 100)
    (tmp_path / "byte").write_text("a")
    for path in list(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(FirstseenError, match="newer firstseen" if path.name == "newer" else "a file of its own"):
            pipe("a\n", state=path)
        assert path.read_bytes() == before


def test_a_key_that_has_gone_is_reported_and_written_again_when_it_is_back(nightly, tmp_path):
    gone, long = tmp_path / "gone.csv", "x" * 80
    options = {"mode": "changes", "time": "v", "deleted": str(gone)}
    everything = f'1,0 2,0 5,0 6,0 3,0 "4,4",0 {long},0 N/A,0'
    assert (nightly(everything, **options), gone.read_text()) == (everything, "id\n")
    for dry_run in (True, False):
        assert nightly("1,0 2,0 5,0 6,", **options, dry_run=dry_run) == "6,"  # With no time it passes, but is there.
        assert gone.read_text().split() == ["id", "3", '"4,4"', long]
    assert (nightly("1,0 2,0 3,0 5,0 6,0", **options), gone.read_text()) == ("3,0", "id\n")


def test_deleted_keys_of_json_keep_their_types(pipe, where, tmp_path):
    keys = [{"a": 1, "b": "1"}, {"a": True, "b": 2.5}, {"a": [1], "b": "é"}]
    for rows in (keys, []):
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        summary = pipe(lines, key=["a", "b"], deleted=str(tmp_path / "gone"), confirmed=True, **where).summary
    assert sorted(map(json.loads, (tmp_path / "gone").read_text().splitlines()), key=str) == sorted(keys, key=str)
    assert summary.deleted == 3


@pytest.mark.parametrize(
    ("rows", "says"), [("a,1 d,1", "cut short"), ("a,1 b,1 d,1 c,1,1", "1 rows could not be read")]
)
def test_a_doubtful_export_deletes_nothing_unless_confirmed(nightly, tmp_path, rows, says):
    gone = tmp_path / "gone"
    nightly("a,1 b,1 c,1")
    with pytest.raises(FirstseenError, match=f"{says}.*--yes"):
        nightly(rows, deleted=str(gone))
    assert not gone.exists()
    assert nightly(rows, deleted=str(gone), confirmed=True).startswith("d,1")
    assert gone.read_text().endswith("c\n")


@pytest.mark.parametrize("cut", ["4,Di", "4,Di,Os", "4"])
@pytest.mark.parametrize("options", [{}, {"keep": "last"}, {"ignore": "town"}])
def test_an_export_that_was_cut_inside_its_last_row_is_refused(pipe, tmp_path, cut, options):
    start, gone = "id,name,town\n1,Ann,Rome\n2,Bo,Bern\n3,Cy,Kiev\n", tmp_path / "gone"
    options = options | {
        "suffix": ".csv",
        "key": "id",
        "mode": "changes",
        "state": tmp_path / "s",
        "deleted": str(gone),
    }
    pipe(whole := start + "4,Di,Oslo\n5,Ed,Riga\n", **options)
    with pytest.raises(FirstseenError, match=r"line 5 has no line ending.*--yes"):
        pipe(start + cut, **options)
    assert (pipe(whole, **options).summary.kept, gone.read_text()) == (0, "id\n")
    assert pipe(start + cut, confirmed=True, **options).summary.deleted == 1


def test_exports_that_never_end_their_last_row_are_read(pipe, where):
    exports = ("id,v\n1,a", "id,v\n1,a\n2,b", "id,v\n1,a\n2,c")
    assert [pipe(text, suffix=".csv", key="id", mode="changes", **where).summary.kept for text in exports] == [1, 1, 1]


def test_the_state_goes_on_when_a_new_column_is_ignored(nightly, tmp_path, caplog):
    options = {"mode": "changes", "deleted": str(tmp_path / "gone")}
    nightly("a,1 b,1 c,1", **options)
    assert nightly("a,1,mon b,2,mon", "id,v,exported", ignore="exported", **options) == "b,2,mon"
    assert (tmp_path / "gone").read_text() == "id\nc\n"
    assert nightly("a,1,tue b,2,tue", "id,v,exported", ignore="exported", **options) == ""
    assert caplog.text.count("--ignore has changed") == 1


def test_a_state_that_is_read_whole_half_way_keeps_what_the_run_has_changed(pipe, tmp_path, monkeypatch):
    options = {"format": "csv", "key": "id", "mode": "changes", "state": tmp_path / "s"}
    pipe("id,v\n" + "".join(f"{n},old\n" for n in range(5000)), **options)
    monkeypatch.setattr("firstseen.batch.files.source.BLOCK_BYTES", 1000)
    unchanged = "".join(f"{n},old\n" for n in range(1, 2000))
    assert pipe(f"id,v\n0,new\n{unchanged}0,new\n0,old\n", **options).output == b"id,v\n0,new\n0,old\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stream_that_is_stopped_remembers_what_it_wrote(flags, number):
    command = [sys.executable, "-m", "firstseen", "pipe", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            process.stdin.write(b"a\nb\nhalf")
            assert process.stdout.readline() + process.stdout.readline() == b"a\nb\n"
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
    assert firstseen("pipe", *flags, stdin="a\nb\nhalf\n").stdout == "half\n"


def test_keys_forget_and_reset_need_no_kafka(nightly, flags):
    assert nightly("Ann,1 Bo,1 Cy,1", fold_case=True, time="v", mode="changes") == "Ann,1 Bo,1 Cy,1"
    listing = json.loads(firstseen("keys", "[AB]*", "--json", *flags).stdout)
    assert listing["keys"] == [{"key": "ann", "time": 1000}, {"key": "bo", "time": 1000}]
    said = firstseen("forget", "ANN", "Di", *flags).stdout
    assert said.startswith("Forgot ANN.\nDi is not in the state")
    assert firstseen("reset", *flags).returncode == 2
    assert nightly("Ann,1 Bo,1", fold_case=True, time="v", mode="changes") == "Ann,1"
    assert json.loads(firstseen("reset", "--yes", "--json", *flags).stdout)["keys"] == 3
    assert nightly("Ann,1 Bo,2", key="v") == "Ann,1 Bo,2"


def test_forget_and_reset_take_the_keys_text_out_of_the_file(pipe, tmp_path):
    people, state = [f"person{number * 7919 % 1000:03}@example.com" for number in range(1000)], tmp_path / "s"
    pipe("".join(f'{{"id":"{person}"}}\n' for person in people), key="id", state=state)
    forget_keys(find_saved(Settings(), str(state)), [[person] for person in people[1:]], as_json=True)
    assert state.read_bytes().count(b"@example.com") == 1
    reset_state(find_saved(Settings(), str(state)), yes=True, as_json=True)
    assert b"@example.com" not in state.read_bytes()


def test_a_plain_line_is_forgotten_by_its_text(pipe, where, flags):
    pipe("a\nb\n", **where)
    assert firstseen("forget", "a", *flags).stdout == "Forgot a.\n"
    assert pipe("a\nb\n", **where).output == b"a\n"


def test_on_a_cluster(pipe, tmp_path):
    lines = [f'{{"id":{number}}}\n' for number in range(2500)]
    with Cluster() as cluster:
        options = {"key": "id", "redis": cluster.url, "name": "n", "deleted": str(tmp_path / "gone")}
        assert pipe("".join(lines[1:]), **options).summary.kept == 2499
        assert pipe("".join(lines[:-99]), **options).output.decode() == lines[0]
    assert (tmp_path / "gone").read_text() == "".join(lines[-99:])
